"""The pose search and the linear fit."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import distance_transform_edt

from isareg.core.stages import linear
from isareg.data.grid import Grid, transform_points
from isareg.errors import IsaregError
from isareg.spatial.composition import map_points
from phantoms import (
    VOXEL_SIZE,
    align_pair,
    apply_mapping,
    compute_error,
    compute_mean_distance,
    create_known_case,
    create_rigid_matrix,
    load_brain,
    map_voxels,
    move_image,
    sample_tissue_points,
)
from samples import get_voxels

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()


def add_skull_and_scalp(image):
    """The brain inside a dark skull and a bright scalp."""
    padded = sitk.ConstantPad(image, [4] * 3, [4] * 3)
    depth = distance_transform_edt(get_voxels(padded) < 100) * VOXEL_SIZE
    return map_voxels(
        padded, lambda v: v + 60 * ((depth > 0) & (depth <= 8)) + 1500 * ((depth > 8) & (depth < 16))
    )


@pytest.mark.parametrize("stages", [("rigid",), ("rigid", "affine")])
def test_linear_stages_recover_a_linear_motion_and_no_more(stages):
    motion = sitk.AffineTransform(sitk.Euler3DTransform((0, 0, 0), 0.2, -0.1, 0.3).GetMatrix(), (6, -9, 4))
    motion.SetCenter(Grid.from_image(load_brain()).centre)
    if "affine" in stages:
        motion.Scale((1.1, 0.92, 1.05))
    template = sitk.Resample(load_brain(), motion)
    actual, points = align_pair(template, load_brain(), stages=stages).mapping, sample_tissue_points(template)
    assert actual.field is None
    assert compute_mean_distance(apply_mapping(actual, points), map_points(motion, points)) < 0.1 * VOXEL_SIZE
    assert np.allclose(np.linalg.svd(actual.matrix[:3, :3])[1], 1, atol=1e-5) == ("affine" not in stages)


@pytest.mark.parametrize("vector", [(180, 0, 0), (0, 0, 180), (0, 40, 0), (60, -90, 70), (-100, 100, 100)])
def test_any_initial_rotation_and_translation_is_recovered(vector):
    matrix = create_rigid_matrix(vector, (400, -900, 150))
    assert compute_error(TEMPLATE, move_image(load_brain(), matrix), matrix=matrix) < 0.3


@pytest.mark.parametrize(
    ("slab_is_template", "vector"), [(True, (0, 10, 0)), (False, (0, 0, 8)), (True, (0, 0, 130))]
)
def test_a_slab_is_located_in_a_whole_volume(slab_is_template, vector):
    matrix, slab = create_rigid_matrix(vector, (80, 30, -120)), np.s_[:, :, 21:33]
    template, subject = (TEMPLATE[slab], load_brain()) if slab_is_template else (TEMPLATE, load_brain()[slab])
    assert (
        compute_error(
            template, move_image(subject, matrix), sample_tissue_points(TEMPLATE[:, :, 23:31]), matrix
        )
        < 0.5
    )


@pytest.mark.parametrize("head_is_template", [True, False])
def test_a_head_registers_with_a_stripped_brain(head_is_template):
    matrix = create_rigid_matrix((5, 0, 10), (10, 25, -15))
    template, subject = (
        (add_skull_and_scalp(TEMPLATE), load_brain())
        if head_is_template
        else (TEMPLATE, add_skull_and_scalp(load_brain()))
    )
    assert compute_error(template, move_image(subject, matrix), matrix=matrix) < 0.5


def test_a_slice_is_located_in_a_volume_but_cannot_be_its_subject():
    section, matrix = load_brain()[:, :, 24:25], create_rigid_matrix((0, 0, 10), (20, -30, 44))
    points, volume = sample_tissue_points(section), move_image(load_brain(), matrix)
    assert (
        compute_mean_distance(
            apply_mapping(align_pair(section, volume).mapping, points), transform_points(matrix, points)
        )
        < VOXEL_SIZE
    )
    with pytest.raises(IsaregError, match="single slice"):
        align_pair(volume, section)


def test_a_chance_match_of_the_exhaustive_search_loses_to_the_descriptor_search(monkeypatch):
    chance_match = linear._Pose("exhaustive search", create_rigid_matrix((0, 110, 0), (90, 0, 60)), 0.25, 20)
    monkeypatch.setattr(linear.LinearStage, "_fit_pose", lambda *_: chance_match)
    monkeypatch.setattr(linear.LinearStage, "_fit_interior", lambda *_: None)
    actual = align_pair(TEMPLATE, load_brain(), stages=("rigid",))
    assert actual.decisions["pose"] == "descriptor search"
    assert compute_mean_distance(apply_mapping(actual.mapping, POINTS), EXPECTED_POINTS) < 2 * VOXEL_SIZE


def test_a_much_smaller_brain_is_found_by_its_size():
    template = sitk.Image(load_brain())
    template.SetSpacing([0.65 * step for step in template.GetSpacing()])
    actual = align_pair(template, load_brain(), stages=("rigid", "affine"))
    assert actual.decisions["pose"] == "centroids and sizes"
    assert actual.mapping.matrix[:3, :3] == pytest.approx(np.eye(3) / 0.65, abs=0.03)
