"""The separable resampler gives ITK's results."""

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.spatial import resampling, warping
from isareg.spatial.warping import warp_voxels
from samples import create_noise_image, get_voxels


def create_transform(grid, axis_order=(0, 1, 2)):
    """An affine transform after a random field that covers part of `grid`, with its axes in `axis_order`."""
    lattice = grid.get_sublattice((0.3, 19.6, 1.2), (2.1, -3.3, 2.7), (4, 6, 7))
    lattice = Grid(tuple(np.take(lattice.shape, axis_order)), lattice.matrix[:, [*axis_order, 3]])
    field = lattice.to_image(np.random.default_rng(0).normal(0, 1.5, (*lattice.shape, 3)))
    linear = sitk.Euler3DTransform(grid.centre, 0.1, -0.2, 0.1, (1, -2, 0.5))
    shift = sitk.TranslationTransform(3, (0.21, 0.13, -0.37))
    return sitk.CompositeTransform([linear, sitk.DisplacementFieldTransform(field), shift])


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32, np.float64])
@pytest.mark.parametrize("axis_order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("shape", [(10, 12, 14), (1, 12, 14), (10, 12, 1)])
def test_the_result_equals_that_of_itk(dtype, axis_order, shape, monkeypatch):
    monkeypatch.setattr(warping, "_TILE_SHAPE", (4, 5, 6))
    image, reference = create_noise_image(shape, dtype), create_noise_image((13, 21, 19))
    grid = Grid.from_image(reference)
    transform = create_transform(grid, axis_order)
    for is_nearest, interpolator in ((False, sitk.sitkLinear), (True, sitk.sitkNearestNeighbor)):
        expected = get_voxels(sitk.Resample(image, reference, transform, interpolator, 200, sitk.sitkFloat64))
        actual = warp_voxels(image, grid, transform, is_nearest, 200)
        assert actual.dtype == dtype
        assert 0.005 < np.mean(expected != 200) < 0.9
        np.testing.assert_allclose(actual, expected, atol=0.001 + 0.5 * (actual.dtype.kind != "f"))


def test_constant_regions_keep_their_value_and_the_fill_beyond_the_image(monkeypatch):
    monkeypatch.setattr(warping, "_TILE_SHAPE", (3, 3, 3))
    image, reference = create_noise_image((10, 12, 14), np.float32), create_noise_image((13, 21, 19))
    image[4:, :, :] = 7
    grid = Grid.from_image(reference)
    transform = create_transform(grid)
    expected = get_voxels(sitk.Resample(image, reference, transform, sitk.sitkLinear, 200))
    np.testing.assert_allclose(warp_voxels(image, grid, transform, False, 200), expected, atol=0.001)


def test_a_registration_is_resampled_separably(result, monkeypatch):
    subject, grid = result.subject.images[0], Grid.from_image(result.template.images[0])
    expected = get_voxels(resampling.resample_image(subject, grid, result.transform))
    monkeypatch.setattr(resampling, "_MIN_SEPARABLE_WARP_VOXELS", 0)
    monkeypatch.delattr(resampling, "_run_resample_filter")
    differences = get_voxels(resampling.resample_image(subject, grid, result.transform)) - expected
    assert np.abs(differences).max() <= 1
    assert np.mean(differences != 0) < 0.001
