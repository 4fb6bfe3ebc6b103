"""Exchanging the template and the subject gives the inverse."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from isareg.core.config import DEFAULT_CONFIG
from isareg.data.grid import Grid
from phantoms import (
    align_pair,
    apply_mapping,
    compute_mean_distance,
    create_rigid_matrix,
    create_smooth_warp,
    load_brain,
    map_voxels,
    move_image,
    sample_tissue_points,
)

VOXEL_SIZE = 6


@pytest.fixture(scope="module")
def pair():
    """Two noisy brains that differ in shape, pose and field of view."""
    brain = load_brain(VOXEL_SIZE)
    random, shape = np.random.default_rng(0), Grid.from_image(brain).shape
    first, second = (
        map_voxels(image, lambda v: v + (v > 0) * random.normal(0, 60, shape))
        for image in (sitk.Resample(brain, create_smooth_warp(brain, 3, 15)), brain)
    )
    return first, move_image(second[:, :, 4:], create_rigid_matrix((4, 0, 9), (12, -7, 5)))


def compute_round_trip_error(first, second, **arguments):
    points = sample_tissue_points(first[:, :, 8:])
    forward, backward = (align_pair(*p, **arguments).mapping for p in ((first, second), (second, first)))
    return compute_mean_distance(apply_mapping(backward, apply_mapping(forward, points)), points)


def test_the_two_directions_are_inverse_to_each_other(pair):
    one_way = replace(DEFAULT_CONFIG, deformable=replace(DEFAULT_CONFIG.deformable, is_symmetric=False))
    error = compute_round_trip_error(*pair)
    assert error < 0.05 * VOXEL_SIZE
    assert error < 0.4 * compute_round_trip_error(*pair, config=one_way)


def test_a_linear_result_is_exactly_inverted(pair):
    assert compute_round_trip_error(*pair, stages=("rigid", "affine")) < 1e-6
