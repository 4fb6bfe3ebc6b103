"""The learner is independent subspace analysis."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from isareg.core.config import (
    DEFAULT_CONFIG,
)
from isareg.core.isa.algorithm import compute_whitening, fit_subspaces, pool_subspaces
from isareg.core.isa.patches import sample_patches
from isareg.core.runtime.tensors import to_tensor
from phantoms import CPU, create_brain_volume, create_noise_tensor

TRAINING = DEFAULT_CONFIG.training


def create_rotation(size, seed):
    return to_tensor(np.linalg.qr(np.random.default_rng(seed).standard_normal((size, size)))[0], CPU)


@pytest.fixture(scope="module")
def planted():
    """Six subspaces of two sources each, which share one random amplitude, mixed by a rotation."""
    random = np.random.default_rng(0)
    sources = (random.standard_normal((8000, 6, 2)) * random.exponential(size=(8000, 6, 1))).reshape(-1, 12)
    mixing = create_rotation(12, 1)
    samples = to_tensor(sources / sources.std(), CPU) @ mixing
    return mixing, *fit_subspaces(samples, create_rotation(12, 2), 2, replace(TRAINING, iteration_count=150))


def test_planted_subspaces_are_recovered(planted):
    mixing, weights, _ = planted
    fractions = (weights @ mixing.T).square().view(6, 2, 6, 2).sum((1, 3)) / 2
    assert fractions.amax(1).min() > 0.98
    assert sorted(fractions.argmax(1).tolist()) == list(range(6))


def test_the_weights_stay_orthonormal_while_the_objective_falls(planted):
    _, weights, losses = planted
    torch.testing.assert_close(weights @ weights.T, torch.eye(12), atol=1e-5, rtol=0)
    assert losses[-1] < 0.9 * losses[0]


def test_whitening_gives_unit_variance_along_the_leading_axes():
    axes = create_rotation(6, 0)
    covariance = axes.T @ torch.diag(torch.tensor([1.0, 9, 4, 0.1, 2, 0.2])) @ axes
    whitening = compute_whitening(covariance, 3, TRAINING.variance_floor)
    torch.testing.assert_close(whitening @ covariance @ whitening.T, torch.eye(3), atol=0.01, rtol=0)
    assert (whitening @ axes.T).abs().argmax(1).tolist() == [1, 2, 4]


def test_the_objective_beats_pca_on_unseen_patches():
    volume = create_brain_volume(2)
    patches = sample_patches(volume, 0, 5, 8000, TRAINING).flatten(1)
    patches = patches - patches.mean(1, keepdim=True)
    training, held_out = patches[::2], patches[1::2]
    whitening = compute_whitening(training.T @ training / len(training), 12, TRAINING.variance_floor)
    weights, _ = fit_subspaces(training @ whitening.T, create_rotation(12, 0), 2, TRAINING)
    learned, pca = (pool_subspaces(held_out @ whitening.T @ w.T, 2).mean() for w in (weights, torch.eye(12)))
    assert learned < 0.97 * pca


def test_zero_iterations_leave_the_principal_components():
    config = replace(TRAINING, iteration_count=0)
    weights, _ = fit_subspaces(create_noise_tensor(100, 12), create_rotation(12, 0), 2, config)
    torch.testing.assert_close(weights, torch.eye(12))
