"""The regularization terms."""

import numpy as np
import pytest
import torch

from isareg.core.losses.regularization import (
    LocalSmoothnessPenalty,
    LogJacobianPenalty,
    compute_local_weights,
)
from isareg.core.ops.dct import DctBasis
from isareg.core.ops.displacement import Deformation
from phantoms import create_brain_volume, create_noise_tensor, create_pyramid


def assert_gradient_matches_finite_differences(penalty, displacement, direction):
    gradient = torch.zeros_like(displacement)
    penalty.compute_value_and_gradient(displacement, gradient)
    forward_value, backward_value = (
        penalty.compute_value_and_gradient(displacement + step * direction, gradient.clone())
        for step in (1, -1)
    )
    assert float((gradient * direction).sum()) == pytest.approx(
        float(forward_value - backward_value) / 2, rel=0.01
    )


def test_the_log_jacobian_gradient_matches_finite_differences():
    volume = create_brain_volume(8)
    level = create_pyramid(volume, volume).get_level(volume.scale)
    field, displacement, direction = (
        0.2 * create_noise_tensor(3, *level.control.grid.shape, seed=seed) for seed in range(3)
    )
    penalty = LogJacobianPenalty(level, Deformation(field, field, level.control), 0.5)
    assert_gradient_matches_finite_differences(penalty, displacement, direction)


def test_the_local_smoothness_gradient_matches_finite_differences():
    basis = DctBasis((8, 9, 10), np.ones(3), 3, torch.device("cpu"))
    stiffness = basis.compute_laplacian_spectrum(np.ones(3))
    accumulated, displacement, direction = (
        create_noise_tensor(3, *stiffness.shape, seed=seed) for seed in range(3)
    )
    penalty = LocalSmoothnessPenalty(stiffness, accumulated, create_noise_tensor(8, 9, 10).abs())
    assert_gradient_matches_finite_differences(penalty, displacement, direction)


def test_the_local_weights_are_low_at_a_sliding_interface_and_high_on_either_side():
    volume = create_brain_volume(4)
    level = create_pyramid(volume, volume).get_level(volume.scale, "dense")
    field, middle = torch.zeros(3, *level.control.grid.shape), level.control.grid.shape[1] // 2
    field[0, :, middle:] = 4
    weights = compute_local_weights(level, Deformation(field, field, level.control))
    assert weights[:, middle].max() < 0.5
    assert weights[:, [0, -1]].min() > 3
