import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError
from isareg.data.grid import Grid
from isareg.spatial.composition import compute_displacement_field, get_grid_points, map_points
from isareg.spatial.domain import map_defined_points, map_points_in_domain, restrict_to_domain
from isareg.spatial.inversion import find_preimages, invert_transform
from samples import (
    apply_transform,
    create_block_labels,
    create_sinusoidal_transform,
    get_voxels,
    sample_interior_points,
)

IMAGE = create_block_labels()
GRID = Grid.from_image(IMAGE)
RIGID = sitk.Euler3DTransform(GRID.centre, 0.2, -0.3, 0.4, (9, -12, 6))
OUTSIDE_POINTS = GRID.to_points([(-3, 5, 5), (10, 60, 20)])


def convert_to_field(transform):
    field = compute_displacement_field(transform, GRID)
    return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))


def create_b_spline():
    transform = sitk.BSplineTransformInitializer(IMAGE, [3, 4, 5])
    transform.SetParameters(np.random.default_rng(0).normal(0, 1.5, len(transform.GetParameters())))
    return transform


def create_skew_transform():
    """ITK has no inverse for this class."""
    return sitk.ScaleSkewVersor3DTransform((1, 1.2, 0.9), (0.1, 0, 0, 0.2, 0, 0), (0, 0, 1), 2, (300, 0, -5))


@pytest.mark.parametrize(
    "transform",
    [
        create_sinusoidal_transform(IMAGE),
        create_b_spline(),
        convert_to_field(create_sinusoidal_transform(IMAGE, angle=3.0)),
        create_skew_transform(),
    ],
    ids=["composite", "B-spline", "field with a large rotation", "skew"],
)
def test_mapping_matches_itk_and_is_inverted(transform):
    points = sample_interior_points(IMAGE, count=150)
    mapped_points = map_defined_points(transform, points)
    np.testing.assert_allclose(mapped_points, apply_transform(transform, points), atol=1e-6)
    np.testing.assert_allclose(find_preimages(transform, mapped_points), points, atol=5e-3)


@pytest.mark.parametrize("transform", [convert_to_field(RIGID), create_b_spline()], ids=["field", "B-spline"])
def test_domain_is_where_itk_displaces_points(transform):
    points = get_grid_points(GRID.pad(4)) + 0.123
    mapped_points, is_defined = map_points_in_domain(transform, points)
    np.testing.assert_array_equal(is_defined, np.linalg.norm(mapped_points - points, axis=1) > 1e-9)
    restricted_points = map_points(restrict_to_domain(transform), points)
    np.testing.assert_allclose(restricted_points[is_defined], mapped_points[is_defined], atol=1e-6)
    assert restricted_points[~is_defined].min() > 1e6


def test_point_outside_a_field_is_rejected_in_both_directions():
    field = convert_to_field(RIGID)
    with pytest.raises(IsaregError, match=r"Point 1 lies outside .*\.h5"):
        isareg.apply_to_points(OUTSIDE_POINTS, field, reverse=True)
    for point in apply_transform(RIGID, OUTSIDE_POINTS):
        with pytest.raises(IsaregError, match=r"Point 1 has no counterpart.*\.h5"):
            isareg.apply_to_points([point], field)


def test_field_that_tapers_to_zero_is_defined_everywhere():
    vectors = np.pad(np.full((18, 28, 38, 3), 0.3), [(1, 1)] * 3 + [(0, 0)])
    transform = sitk.CompositeTransform([RIGID, sitk.DisplacementFieldTransform(GRID.to_image(vectors))])
    expected = apply_transform(RIGID, OUTSIDE_POINTS)
    np.testing.assert_allclose(map_defined_points(transform, OUTSIDE_POINTS), expected)
    np.testing.assert_allclose(find_preimages(transform, expected), OUTSIDE_POINTS, atol=5e-3)


def test_voxels_without_a_preimage_get_the_fill_value():
    labels = GRID.to_image(np.indices(GRID.shape, np.uint8)[0] // 4 + 1)
    reference = GRID.pad(6).to_image(np.zeros(GRID.pad(6).shape, np.uint8))
    expected, actual = (
        get_voxels(isareg.apply(labels, transform, reference, reverse=True))
        for transform in (RIGID, convert_to_field(RIGID))
    )
    assert 0.1 < np.mean(expected > 0) < 0.5
    assert np.mean(actual != expected) < 1e-4


def test_voxels_outside_a_field_get_the_fill_value():
    mask = GRID.pad(30).to_image(np.ones(GRID.pad(30).shape, np.uint8))
    assert get_voxels(isareg.apply(mask, convert_to_field(RIGID), mask)).sum() == GRID.voxel_count


def test_extrapolated_inverse_continues_beyond_the_domain():
    field = convert_to_field(sitk.TranslationTransform(3, (4, 0, 0)))
    inverse, points = invert_transform(field, GRID.pad(3), extrapolate=True), GRID.pad(3).corners
    np.testing.assert_allclose(map_points(inverse, points), points - (4, 0, 0), atol=1e-3)


def test_collapsed_field_has_no_inverse():
    field = convert_to_field(sitk.AffineTransform([0] * 9, (0, 0, 0)))
    with pytest.raises(IsaregError, match="no inverse"):
        invert_transform(field, GRID)


@pytest.mark.parametrize("output", ["transform", "inverse"])
def test_saved_registration_is_defined_everywhere_only_as_hdf5(result, tmp_path, output):
    points = Grid.from_image(result.registered).pad(40).corners
    expected = apply_transform(getattr(result, output), points)
    for name in ("a.h5", "a.nii.gz"):
        result.save(**{output: tmp_path / name})
    np.testing.assert_allclose(isareg.apply_to_points(points, tmp_path / "a.h5", reverse=True), expected)
    np.testing.assert_allclose(isareg.apply_to_points(expected, tmp_path / "a.h5"), points, atol=0.01)
    with pytest.raises(IsaregError, match="outside the transform's domain"):
        isareg.apply_to_points(points, tmp_path / "a.nii.gz", reverse=True)
