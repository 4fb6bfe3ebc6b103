"""The data term."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from isareg.core.config import DEFAULT_CONFIG, ChunkConfig, Config, PyramidConfig
from isareg.core.losses.image import ImageLoss
from isareg.core.losses.warped import warp_pair
from isareg.core.ops.displacement import Deformation
from isareg.core.ops.filtering import blur_volume
from phantoms import create_brain_volume, create_noise_tensor, create_pyramid

POLARITIES = pytest.mark.parametrize("polarities", [[1], [-1], [0], []], ids=str)


def create_loss(polarities, matrix, config=DEFAULT_CONFIG):
    """The brain against itself under `matrix`, with an inverted contrast if `polarities` says so."""
    fixed = moving = create_brain_volume(6)
    if polarities == [-1]:
        moving = replace(fixed, values=1 - fixed.values, background=1 - fixed.background, _downsampled={})
    pyramid = create_pyramid(fixed, moving, config)
    pyramid.polarities = polarities
    return ImageLoss(warp_pair(pyramid, pyramid.get_level(fixed.scale), matrix))


def test_chunks_give_the_result_of_a_single_pass():
    """A GPU always makes a single pass."""
    volume, results = create_brain_volume(4), []
    for chunks in (ChunkConfig(), ChunkConfig(resampling_voxels=7000, convolution_voxels=7000)):
        pyramid = create_pyramid(
            volume, volume, Config(pyramid=PyramidConfig(control_point_budget=1000), chunks=chunks)
        )
        level = pyramid.get_level(volume.scale)
        field = blur_volume(create_noise_tensor(3, *level.control.grid.shape), np.ones(3)) * 5
        pair = warp_pair(
            pyramid, level, np.diag([1.05, 1, 0.95, 1]), Deformation(field, field, level.control)
        )
        loss, displacements = ImageLoss(pair), create_noise_tensor(*level.indices.shape)
        loss.linearize(displacements)
        results.append(loss.compute_at_samples(displacements))
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-3)


@POLARITIES
def test_the_gradient_matches_finite_differences(polarities):
    loss = create_loss(polarities, np.diag([1.05, 1, 0.95, 1]))
    origin, step = (0.3 * create_noise_tensor(*loss.level.indices.shape, seed=seed) for seed in range(2))
    loss.linearize(origin)
    gradient = loss.compute_at_samples(origin + step)[1]
    for direction in (gradient.sign(), gradient.sign() * torch.tensor([[1], [0], [0]])):
        high, low = (loss.compute_at_samples(origin + step + h * direction)[0] for h in (0.002, -0.002))
        assert float((gradient * direction).sum()) == pytest.approx(float(high - low) / 0.004, rel=0.02)


@POLARITIES
def test_equal_volumes_have_a_far_lower_loss_than_displaced_ones(polarities):
    loss = create_loss(polarities, np.eye(4))
    zeros = torch.zeros_like(loss.level.indices)
    assert loss.compute_mean(zeros) < 0.05 * loss.compute_mean(zeros + 1)


@POLARITIES
def test_the_model_has_its_minimum_near_the_match(polarities):
    config = replace(DEFAULT_CONFIG, loss=replace(DEFAULT_CONFIG.loss, damping=0))
    loss = create_loss(polarities, np.eye(4), config)
    offset = torch.zeros_like(loss.level.indices)
    offset[1] = 0.4
    loss.linearize(offset)
    values = [loss.compute_at_samples(factor * offset)[0] for factor in (1, 0.5, 0, -1)]
    assert np.argmin(values) == 2
