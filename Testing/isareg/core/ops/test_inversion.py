"""The inverse of a displacement field."""

import numpy as np
import pytest
import torch

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.ops.displacement import finalize_transform
from isareg.core.ops.filtering import blur_volume
from isareg.core.ops.inversion import invert_mapping
from isareg.data.grid import Grid
from phantoms import CPU, apply_mapping, compute_mean_distance, create_noise_tensor, create_rough_field
from samples import create_noise_image


@pytest.mark.parametrize("seed", range(4))
def test_forward_then_inverse_returns_a_point(seed):
    random, grid, matrix = (
        np.random.default_rng(seed),
        Grid.from_image(create_noise_image((20, 24, 22))),
        np.eye(4),
    )
    matrix[:3] += random.normal(0, (0.15, 0.15, 0.15, 20), (3, 4))
    mapping = finalize_transform(matrix, create_rough_field(seed, 0.7), grid, DEFAULT_CONFIG)
    indices = random.uniform(-3, np.array(grid.shape) + 2, (2000, 3))
    round_trip = apply_mapping(
        invert_mapping(mapping, CPU, DEFAULT_CONFIG), apply_mapping(mapping, grid.to_points(indices))
    )
    assert compute_mean_distance(grid.to_indices(round_trip), indices) < 0.02


def test_the_inverse_is_refined_along_the_axis_of_highest_curvature():
    field = blur_volume(create_noise_tensor(3, 20, 24, 22), np.array([0.7, 5, 5])) * torch.tensor(
        [0, 12, 12]
    ).view(3, 1, 1, 1)
    mapping = finalize_transform(
        np.eye(4), field, Grid.from_image(create_noise_image((20, 24, 22))), DEFAULT_CONFIG
    )
    fine = invert_mapping(mapping, CPU, DEFAULT_CONFIG).field.grid
    across, *within = mapping.field.grid.spacing / fine.spacing
    assert across > 1.3 * max(within)
    assert 1.8 < fine.voxel_count / mapping.field.grid.voxel_count <= 2
