import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.spatial.resampling import estimate_background_value, resample_image, select_interpolation
from samples import (
    assert_same_volume,
    create_block_labels,
    create_noise_image,
    create_oblique_image,
    create_sinusoidal_transform,
    get_voxels,
)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, np.int64, np.float32, np.float64])
def test_values_keep_their_type_and_are_rounded_not_truncated(dtype):
    image = create_noise_image(dtype=dtype)
    transform = create_sinusoidal_transform(image)
    resampled = get_voxels(resample_image(image, Grid.from_image(image), transform))
    exact = get_voxels(sitk.Resample(image, transform, sitk.sitkLinear, 0, sitk.sitkFloat64))
    assert resampled.dtype == dtype
    np.testing.assert_allclose(resampled, exact, atol=0.501 if resampled.dtype.kind != "f" else 1e-4)
    if resampled.dtype.kind != "f":
        assert_same_volume(resample_image(image, Grid.from_image(image)), image)


def test_cubic_overshoot_does_not_wrap_around():
    voxels = np.zeros((8, 8, 16), np.uint8)
    voxels[..., 8:] = 255
    image = sitk.GetImageFromArray(voxels)
    resampled = resample_image(
        image, Grid.from_image(image), sitk.TranslationTransform(3, (0.4, 0, 0)), "cubic"
    )
    assert (resampled[6, 4, 4], resampled[8, 4, 4]) == (0, 255)


@pytest.mark.parametrize(
    ("level", "deviation", "expected"),
    [(0, 0, 0), (-3024, 0, -3024), (255, 0, 255), (-1000, 10, -1013), (300, 40, 0), (np.nan, 0, 0)],
    ids=["stripped", "padded", "inverted", "air", "cropped in tissue", "not a number"],
)
def test_the_background_is_estimated_from_the_border(level, deviation, expected):
    voxels = np.random.default_rng(0).normal(level, deviation, (12, 12, 12))
    voxels[2:-2, 2:-2, 2:-2] = 100
    assert estimate_background_value(create_oblique_image(voxels)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_voxel_affects_only_its_nearest_output_voxel(interpolation, value):
    voxels = 100 + np.indices((12, 12, 12)).sum(axis=0).astype(np.float32)
    image, shift = sitk.GetImageFromArray(voxels), sitk.TranslationTransform(3, (0.3, -0.4, 0.2))
    expected = get_voxels(resample_image(image, Grid.from_image(image), shift, interpolation))
    image[5, 6, 7] = expected[7, 6, 5] = value
    actual = get_voxels(resample_image(image, Grid.from_image(image), shift, interpolation))
    # The neighbors lose one sample, which changes them by less than the gradient of 1 per voxel.
    np.testing.assert_allclose(actual, expected, atol=1)


def test_auto_interpolation_depends_on_the_content():
    for image, expected in ((create_block_labels(), "nearest"), (create_noise_image(), "linear")):
        arguments = (image, Grid.from_image(image), create_sinusoidal_transform(image))
        assert select_interpolation(image) == expected
        assert_same_volume(resample_image(*arguments, "auto"), resample_image(*arguments, expected))
