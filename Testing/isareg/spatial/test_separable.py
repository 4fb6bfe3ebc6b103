import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.spatial.composition import compute_displacement_field
from isareg.spatial.label_warping import resample_labels
from isareg.spatial.separable import SeparableTransform
from samples import create_noise_image, get_voxels

IMAGE = create_noise_image((20, 30, 40))
GRID = Grid.from_image(IMAGE)
NODES = GRID.with_spacing([4, 3.5, 3]).pad(2)
ROTATION = sitk.Euler3DTransform(GRID.centre, 0.1, 0, 0.2, (1, -2, 0.5))


def create_warp(nodes, orientation="LPS"):
    field = nodes.to_image(np.random.default_rng(0).uniform(-1, 1, (*nodes.shape, 3)))
    return sitk.DisplacementFieldTransform(sitk.DICOMOrient(field, orientation))


@pytest.mark.parametrize("nodes", [NODES, NODES.pad(-3), GRID], ids=["larger", "smaller", "the grid itself"])
@pytest.mark.parametrize("orientation", ["LPS", "RAS", "IRP"])
def test_interpolation_reproduces_itk_for_any_order_and_direction_of_the_axes(orientation, nodes):
    shift = sitk.TranslationTransform(3, (1.03, 0.51, -0.97))
    transform = sitk.CompositeTransform([ROTATION, create_warp(nodes, orientation), shift])
    separable = SeparableTransform.from_transform(transform, GRID)
    actual = np.moveaxis(separable.compute_displacements(slice(0, 20)), 0, -1)
    np.testing.assert_allclose(actual, get_voxels(compute_displacement_field(transform, GRID)), atol=1e-4)
    expected = get_voxels(sitk.Resample(IMAGE, transform, sitk.sitkNearestNeighbor))
    assert (expected == 0).any()
    assert np.mean(resample_labels(GRID, IMAGE, transform) != expected) < 1e-4


@pytest.mark.parametrize("nodes", [NODES, NODES.pad(-3)], ids=["larger", "smaller"])
@pytest.mark.parametrize("start", [0, 8, 16])
def test_the_bounds_of_a_tile_enclose_its_points_within_the_range_of_the_field(nodes, start):
    # A field without zeros, so that its nodes alone do not bound the points beyond it.
    field = nodes.to_image(np.random.default_rng(0).uniform(2, 3, (*nodes.shape, 3)))
    transform = sitk.CompositeTransform([ROTATION, sitk.DisplacementFieldTransform(field)])
    separable, tile = SeparableTransform.from_transform(transform, GRID), (slice(start, start + 8),) * 3
    points = separable.map_tile(tile, np.eye(4), np.float64).reshape(3, -1)
    low, high = separable.compute_bounds(tile, np.eye(4))
    margins_mm = np.array([points.min(axis=1) - low, high - points.max(axis=1)])
    assert -1e-9 < margins_mm.min() <= margins_mm.max() < 4


@pytest.mark.parametrize(
    "parts",
    [
        [ROTATION],
        [create_warp(NODES), ROTATION],
        [create_warp(NODES), create_warp(NODES)],
        [create_warp(NODES), sitk.Euler3DTransform(GRID.centre, 0, 0, 0.001)],
    ],
    ids=["linear", "oblique cells", "two fields", "slightly oblique cells"],
)
def test_other_transforms_are_left_to_itk(parts):
    assert SeparableTransform.from_transform(sitk.CompositeTransform(parts), GRID) is None
