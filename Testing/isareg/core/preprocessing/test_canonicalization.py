"""The result does not depend on a volume's storage order, voxel size or padding."""

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid, transform_points
from isareg.errors import IsaregError
from isareg.spatial.composition import map_points
from phantoms import (
    VOXEL_SIZE,
    align_pair,
    apply_mapping,
    compute_error,
    compute_mean_distance,
    create_field_transform,
    create_known_case,
    create_rigid_matrix,
    create_scan,
    create_smooth_warp,
    load_brain,
    move_image,
    sample_tissue_points,
)
from samples import get_voxels

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()
SHAPE = Grid.from_image(TEMPLATE).shape


@pytest.mark.parametrize("seed", range(3))
def test_the_storage_order_does_not_change_the_mapping(clean_points, seed):
    def reorder_axes(image, generator):
        flipped = sitk.Flip(image, (generator.random(3) < 0.5).tolist())
        return sitk.PermuteAxes(flipped, generator.permutation(3).tolist())

    actual = align_pair(
        reorder_axes(TEMPLATE, np.random.default_rng(seed)),
        reorder_axes(load_brain(), np.random.default_rng(seed + 10)),
    )
    assert compute_mean_distance(apply_mapping(actual.mapping, POINTS), clean_points) < 0.02 * VOXEL_SIZE


@pytest.mark.parametrize("voxel_size", [0.02, 10])
def test_the_size_of_a_voxel_does_not_matter(clean_points, voxel_size):
    matrix = create_rigid_matrix((20, -15, 10), (5000, -3000, 800)) @ np.diag(
        [voxel_size / VOXEL_SIZE] * 3 + [1]
    )
    actual = apply_mapping(
        align_pair(move_image(TEMPLATE, matrix), move_image(load_brain(), matrix)).mapping,
        transform_points(matrix, POINTS),
    )
    assert (
        compute_mean_distance(transform_points(np.linalg.inv(matrix), actual), clean_points)
        < 0.1 * VOXEL_SIZE
    )


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_wrong_spacing_unit_is_rejected_by_name(factor):
    subject = create_scan(move_image(load_brain(), np.diag([factor] * 3 + [1])), name="microscope.nrrd")
    with pytest.raises(IsaregError, match=r"microscope\.nrrd is .* mm long.*unit of the spacing"):
        align_pair(TEMPLATE, subject)


def test_thick_slices_register_with_thin_ones():
    template = sitk.BinShrink(TEMPLATE, [1, 1, 3])
    actual, grid = (
        apply_mapping(align_pair(template, sitk.BinShrink(load_brain(), [2, 1, 1])).mapping, POINTS),
        Grid.from_image(template),
    )
    assert compute_mean_distance(grid.to_indices(actual), grid.to_indices(EXPECTED_POINTS)) < 0.5


@pytest.mark.parametrize("slices", [np.s_[35:65:5], np.s_[48:49]], ids=["six slices", "one slice"])
def test_a_few_slices_register_within_their_planes(slices):
    subject = load_brain(2)[:, :, slices]
    true_transform = create_field_transform(
        subject, get_voxels(create_smooth_warp(subject).GetDisplacementField()) * (1, 1, 0)
    )
    template = sitk.Resample(subject, true_transform)
    points, matrix = sample_tissue_points(template), create_rigid_matrix((0, 0, 25), (12, -8, 3))
    actual = apply_mapping(align_pair(template, move_image(subject, matrix)).mapping, points)
    assert compute_mean_distance(actual, transform_points(matrix, map_points(true_transform, points))) < 1


@pytest.mark.parametrize("in_template", [True, False])
def test_a_mask_excludes_a_lesion(in_template):
    """The lesion is tissue from nearby, so it attracts false correspondences."""
    image, region = TEMPLATE if in_template else load_brain(), np.s_[18:30, 22:36, 10:22]
    voxels, healthy = get_voxels(image), np.ones(SHAPE, np.uint8)
    voxels[region], healthy[region] = np.roll(voxels, 2, 1)[region], 0
    lesioned, mask = (Grid.from_image(image).to_image(array) for array in (voxels, healthy))
    points = Grid.from_image(image).to_points(np.argwhere(healthy == 0))
    pairs = [
        (side, load_brain()) if in_template else (TEMPLATE, side)
        for side in (create_scan(lesioned, mask), lesioned)
    ]
    masked, unmasked = (compute_error(*pair, points) for pair in pairs)
    assert masked < 0.6 * unmasked


def test_a_mask_of_all_ones_changes_nothing(clean_points):
    ones = TEMPLATE > -1
    assert (
        compute_mean_distance(
            apply_mapping(
                align_pair(create_scan(TEMPLATE, ones), create_scan(load_brain(), ones)).mapping, POINTS
            ),
            clean_points,
        )
        < 1e-6
    )


def test_a_small_object_in_a_large_empty_volume_is_not_blank():
    template, subject = (
        sitk.ConstantPad(image, [10, 250, 20], [240, 0, 200]) for image in (TEMPLATE, load_brain())
    )
    assert compute_error(template, subject) < 0.3


def test_a_mask_outside_the_volume_is_rejected_by_name():
    with pytest.raises(IsaregError, match=r"t\.nii: its mask is empty"):
        align_pair(
            create_scan(
                TEMPLATE, move_image(TEMPLATE > 0, create_rigid_matrix((0, 0, 0), (900, 0, 0))), "t.nii"
            ),
            load_brain(),
        )


@pytest.mark.parametrize("shape", [(2, 2, 2), (3, 9, 4), (1, 5, 6), (40, 3, 3)])
def test_tiny_volumes_give_a_finite_mapping(shape):
    template, subject = (sitk.GetImageFromArray(np.random.default_rng(seed).random(shape)) for seed in (0, 1))
    actual = align_pair(template, subject)
    assert np.isfinite(
        apply_mapping(
            actual.compute_inverse(), apply_mapping(actual.mapping, Grid.from_image(template).corners)
        )
    ).all()
