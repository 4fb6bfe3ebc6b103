import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from samples import get_voxels


@pytest.fixture(scope="module")
def slices(study):
    """A 2D template and subject, and the transform between them."""
    volume = sitk.ReadImage(study / "template.nii.gz", sitk.sitkFloat32)
    template = sitk.Expand(sitk.GetImageFromArray(get_voxels(volume)[volume.GetDepth() // 2]), [2, 2])
    true_transform = sitk.Euler2DTransform(np.divide(template.GetSize(), 4), 0.15, (1.5, -1))
    return template, sitk.Resample(template, true_transform.GetInverse()), true_transform


@pytest.fixture(scope="module")
def planar_result(slices):
    return isareg.register(*slices[:2], preset="fast")


def test_2d_images_give_a_2d_transform_that_reproduces_the_2d_output(slices, planar_result):
    template, subject, true_transform = slices
    centre = true_transform.GetCenter()
    assert planar_result.transform.TransformPoint(centre) == pytest.approx(
        true_transform.TransformPoint(centre), abs=0.25
    )
    assert planar_result.inverse.TransformPoint(true_transform.TransformPoint(centre)) == pytest.approx(
        centre, abs=0.25
    )
    expected = sitk.Resample(subject, template, planar_result.transform)
    np.testing.assert_allclose(get_voxels(planar_result.registered), get_voxels(expected), atol=0.01)
    assert planar_result.report.folded_share == 0
    assert {
        image.GetDimension()
        for image in (planar_result.jacobian, planar_result.mismatch, planar_result.uncropped)
    } == {2}


def test_2d_registration_is_defined_outside_the_template(planar_result):
    expected = (*planar_result.transform.TransformPoint((-900, 800)), 5)
    actual = isareg.apply_to_points([(-900, 800, 5)], planar_result.transform, reverse=True)
    np.testing.assert_allclose(actual, [expected])


@pytest.mark.parametrize("name", ["a.h5", "a.nrrd"])
def test_saved_2d_transform_is_applied_in_both_directions(slices, planar_result, tmp_path, name):
    template, subject, _ = slices
    planar_result.save(transform=tmp_path / name)
    applied = isareg.apply(subject, tmp_path / name, template)
    np.testing.assert_allclose(get_voxels(applied), get_voxels(planar_result.registered), atol=0.01)
    reversed_image = isareg.apply(template, tmp_path / name, subject, reverse=True)
    assert np.corrcoef(get_voxels(reversed_image).ravel(), get_voxels(subject).ravel())[0, 1] > 0.98


@pytest.mark.parametrize("reverse", [False, True])
def test_2d_field_acts_on_every_slice(reverse):
    y, x = np.indices((30, 40))
    vectors = np.stack([2 * np.sin(y / 5), np.cos(x / 6)], axis=-1)
    field = sitk.DisplacementFieldTransform(sitk.GetImageFromArray(vectors, isVector=True))
    image = sitk.GetImageFromArray(np.random.default_rng(0).random((30, 40)))
    stack = sitk.JoinSeries([image] * 3, -250.0, 120.0)
    expected = get_voxels(isareg.apply(image, field, image, reverse=reverse, fill=0))
    assert np.abs(expected - get_voxels(image)).mean() > 0.1
    actual = get_voxels(isareg.apply(stack, field, stack, reverse=reverse, fill=0))
    np.testing.assert_allclose(actual, [expected] * 3, atol=5e-3)

    points = isareg.apply_to_points([(20, 15, 0), (20, 15, -731.5)], field, reverse=reverse)
    np.testing.assert_allclose(points[1], (*points[0, :2], -731.5), atol=2e-3)
