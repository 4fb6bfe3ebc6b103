"""The correction of a mapping by guides, without images."""

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.guidance.config import GuidanceConfig
from isareg.core.guidance.conversion import convert_to_mapping
from isareg.core.guidance.correction import follow_guides
from isareg.core.guidance.guides import Guides, extract_regions
from isareg.core.guidance.pose import PoseFitter
from isareg.data.grid import Grid, transform_points
from isareg.errors import IsaregError
from isareg.spatial.composition import compute_displacement_field, get_grid_points, map_points
from phantoms import apply_mapping, compute_jacobians, create_rigid_matrix
from samples import create_oblique_image, create_sinusoidal_transform, get_voxels, sample_interior_points

CONFIG = GuidanceConfig()
IMAGE = create_oblique_image(np.zeros((30, 48, 56), np.uint8), (2, 2, 3))
GRID = Grid.from_image(IMAGE)
SLICE = GRID.get_sublattice((15, 0, 0), 1, (1, 48, 56))
W, V, U = (GRID.matrix[:3, :3] / GRID.spacing).T  # unit vectors along the axes k, j and i
IDENTITY = sitk.AffineTransform(3)


def correct_transform(transform, guides, grid=GRID):
    """Returns the corrected mapping, which must not fold, and the notes."""
    mapping = convert_to_mapping(transform, grid, DEFAULT_CONFIG, CONFIG)
    mapping, notes = follow_guides(mapping, guides, grid, DEFAULT_CONFIG, CONFIG)
    assert compute_jacobians(mapping, GRID.pad(3)).min() > 0
    return mapping, notes


def create_landmark_guides(points, targets):
    return Guides(np.stack([points, targets], 1), tuple(map(str, range(len(points)))))


def create_balls(grid, *balls):
    """Returns a label map on `grid` with the value n in the nth of `balls`, each an offset and a radius."""
    points, voxels = get_grid_points(grid) - GRID.centre, np.zeros(grid.voxel_count, np.uint8)
    for value, (offset, radius) in enumerate(balls, 1):
        voxels[np.linalg.norm(points - offset, axis=1) < radius] = value
    return grid.to_image(voxels.reshape(grid.shape))


def create_label_guides(template, subject, values=(1,)):
    first, second = (
        extract_regions(m, values, Grid.from_image(m), CONFIG.labels) for m in (template, subject)
    )
    return Guides(regions=tuple((first[v], second[v]) for v in values), region_names=tuple(map(str, values)))


def compute_dice(template, subject, mapping, value=1):
    warped = sitk.Resample(subject, template, mapping.to_transform(), sitk.sitkNearestNeighbor)
    first, second = get_voxels(template) == value, get_voxels(warped) == value
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def create_bspline():
    transform = sitk.BSplineTransformInitializer(IMAGE, [3, 3, 3])
    transform.SetParameters(np.random.default_rng(0).normal(0, 3, transform.GetNumberOfParameters()).tolist())
    return transform


def create_field(grid):
    field = compute_displacement_field(create_sinusoidal_transform(IMAGE), grid)
    return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))


@pytest.mark.parametrize(
    "transform",
    [
        sitk.Euler3DTransform(GRID.centre, 0.3, 0, 2, (40, 0, 5)),
        sitk.ScaleTransform(3, (-1, 1, 1)),
        create_sinusoidal_transform(IMAGE),
        create_bspline(),
        create_field(GRID),
        create_field(GRID.pad(-2)),
    ],
    ids=["rigid", "mirror", "composite", "B-spline", "field", "cropped field"],
)
def test_a_landmark_is_met_and_distant_points_stay(transform):
    point, others = GRID.centre[None], sample_interior_points(IMAGE, 400)
    target = map_points(transform, point) + 6 * U
    mapping = convert_to_mapping(transform, GRID, DEFAULT_CONFIG, CONFIG)
    mapping, notes = follow_guides(
        mapping, create_landmark_guides(point, target), GRID, DEFAULT_CONFIG, CONFIG
    )
    assert np.linalg.norm(apply_mapping(mapping, point) - target) < 0.1
    assert not notes
    distant = others[np.linalg.norm(others - point, axis=1) > 36]
    assert len(distant) > 20
    np.testing.assert_allclose(apply_mapping(mapping, distant), map_points(transform, distant), atol=0.1)


def test_a_field_that_misses_the_template_is_rejected():
    with pytest.raises(IsaregError, match="outside the initial transform's domain"):
        convert_to_mapping(create_field(GRID.get_sublattice(500, 1, (4, 4, 4))), GRID, DEFAULT_CONFIG, CONFIG)


@pytest.mark.parametrize(
    ("offsets", "displacements"),
    [
        ([0 * U], [45 * U]),
        ([0 * U, 0 * U], [8 * V, 8 * V]),
        ([-10 * U, 0 * U, 10 * U], [9 * V, 0 * V, -9 * V]),
        ([GRID.corners[0] - GRID.centre], [-12 * U]),
        ([0 * U], [0 * U]),
    ],
    ids=["long", "duplicated", "collinear shear", "at a corner", "already met"],
)
def test_landmarks_are_met_without_folds(offsets, displacements):
    points = GRID.centre + offsets
    mapping, notes = correct_transform(IDENTITY, create_landmark_guides(points, points + displacements))
    np.testing.assert_allclose(apply_mapping(mapping, points), points + displacements, atol=0.3)
    assert not notes


def test_landmarks_that_exchange_positions_cause_no_folds():
    points = GRID.centre + np.array([-4 * U, 4 * U])
    mapping, notes = correct_transform(IDENTITY, create_landmark_guides(points, points[::-1]))
    assert bool(notes) == (np.abs(apply_mapping(mapping, points) - points[::-1]).max() > 1)


@pytest.mark.parametrize("grid", [GRID, SLICE], ids=["volume", "slice"])
@pytest.mark.parametrize(("distance", "tolerance"), [(8, 3), (32, 12)], ids=["overlapping", "disjoint"])
def test_a_displaced_region_moves_as_a_whole(grid, distance, tolerance):
    centre = grid.centre - GRID.centre - distance / 2 * U
    template, subject = create_balls(grid, (centre, 14)), create_balls(grid, (centre + distance * U, 14))
    mapping, notes = correct_transform(IDENTITY, create_label_guides(template, subject), grid)
    assert compute_dice(template, subject, mapping) > 0.93
    point = GRID.centre + centre[None]
    assert np.linalg.norm(apply_mapping(mapping, point) - point - distance * U) < tolerance
    assert not notes


def test_a_region_leaves_its_neighbour_and_distant_points_in_place():
    neighbour = 19 * V, 14
    template, subject = (create_balls(GRID, (x * U - 14 * V, 14), neighbour) for x in (-6, 6))
    mapping, _ = correct_transform(IDENTITY, create_label_guides(template, subject))
    assert compute_dice(template, subject, mapping) > 0.93
    assert compute_dice(template, subject, mapping, 2) > 0.98
    np.testing.assert_array_equal(apply_mapping(mapping, GRID.corners), map_points(IDENTITY, GRID.corners))


@pytest.mark.parametrize("truncated_side", [0, 1])
def test_a_truncated_region_is_not_stretched_over_the_whole_one(truncated_side):
    grids = [GRID, GRID]
    grids[truncated_side] = GRID.get_sublattice(0, 1, (16, 48, 56))
    template, subject = create_balls(grids[0], (0 * U, 24)), create_balls(grids[1], (6 * U, 24))
    mapping, notes = correct_transform(IDENTITY, create_label_guides(template, subject), grids[0])
    point = GRID.centre[None] - 6 * W
    assert np.linalg.norm(apply_mapping(mapping, point) - point - 6 * U) < 2.5
    assert not notes


def test_stray_voxels_are_not_part_of_a_region():
    regions = extract_regions(create_balls(GRID, (0 * U, 14), (40 * U, 2.2)) > 0, [1], GRID, CONFIG.labels)
    assert regions[1].mask.sum() == get_voxels(create_balls(GRID, (0 * U, 14))).sum()


def test_a_region_that_cannot_be_reached_is_noted():
    template = create_balls(GRID, (0 * U, 14))
    far = sitk.TranslationTransform(3, (500, 0, 0))
    assert "1 (Dice 0.00)" in correct_transform(far, create_label_guides(template, template))[1][0]


@pytest.mark.parametrize("is_rigid", [True, False])
def test_the_pose_fit_keeps_what_collinear_guides_leave_undetermined(is_rigid):
    expected = create_rigid_matrix((70, 0, 0), (5, -30, 12))
    points = np.outer([-40, 0, 30], [1, 0, 0])
    fitter = PoseFitter(
        create_landmark_guides(points, transform_points(expected, points)), GRID, False, CONFIG.pose
    )
    np.testing.assert_allclose(
        fitter.fit_pose(create_rigid_matrix((70, 0, 0)), is_rigid), expected, atol=1e-6
    )
    assert fitter.compute_error(np.eye(4)) == pytest.approx(np.linalg.norm(expected[:3, 3]))


def test_the_pose_fit_of_a_slice_never_mirrors_it():
    points = SLICE.centre + np.array([30 * U, -30 * U + 20 * V, -25 * V])
    mirrored = points - 2 * np.outer((points - SLICE.centre) @ U, U)
    matrix = PoseFitter(create_landmark_guides(points, mirrored), SLICE, True, CONFIG.pose).fit_pose(
        np.eye(4), False
    )
    np.testing.assert_allclose(matrix[:3, :3] @ W, W, atol=1e-6)
    assert np.linalg.det(matrix) > 0
