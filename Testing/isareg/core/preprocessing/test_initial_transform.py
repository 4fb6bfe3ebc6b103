"""The user's initial transform."""

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.data.grid import Grid, transform_points
from phantoms import (
    VOXEL_SIZE,
    align_pair,
    apply_mapping,
    compute_mean_distance,
    create_known_case,
    create_smooth_warp,
    load_brain,
)
from samples import get_voxels

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()


@pytest.mark.parametrize("is_nonlinear", [False, True])
def test_an_initial_transform_is_used_and_included(is_nonlinear):
    shift = np.eye(4)
    shift[:3, 3] = (300, -200, 50)
    subject = Grid.from_image(load_brain()).apply_matrix(shift).to_image(get_voxels(load_brain()))
    initial = sitk.CompositeTransform([sitk.TranslationTransform(3, (302, -199, 48))])
    if is_nonlinear:
        initial.AddTransform(create_smooth_warp(TEMPLATE, 2, 30))
    actual = align_pair(TEMPLATE, subject, initial, stages=("deformable",))
    assert (
        compute_mean_distance(apply_mapping(actual.mapping, POINTS), transform_points(shift, EXPECTED_POINTS))
        < VOXEL_SIZE / 3
    )
    assert (
        compute_mean_distance(
            apply_mapping(actual.compute_inverse(), apply_mapping(actual.mapping, POINTS)), POINTS
        )
        < 0.05 * VOXEL_SIZE
    )
