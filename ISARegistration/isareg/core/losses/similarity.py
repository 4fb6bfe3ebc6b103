"""Measures of how well a warped pair agrees. None of them is optimized."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from isareg.core.diagnostics import log_decision
from isareg.core.ops.displacement import Deformation
from isareg.core.ops.filtering import blur_volume
from isareg.core.pyramid.level import Level
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.runtime.tensors import sum_channels
from isareg.data.grid import Array


@dataclass(frozen=True)
class Similarity:
    value: float  # 0 by chance, 1 for equal volumes
    overlap: float  # the number of samples that it rests on

    @property
    def score(self) -> float:
        """Grows with the value and with the overlap, for comparing poses."""
        return self.value * math.sqrt(self.overlap)


class SampledPair:
    """The responses of both volumes at the samples of `level`, under `matrix` after `deformation`."""

    def __init__(
        self, pyramid: Pyramid, level: Level, matrix: Array, deformation: Deformation | None = None
    ) -> None:
        self.level = level
        self.warped_moving, self.weights = level.warp_volume(pyramid.moving, matrix, deformation)

    def extract_responses(self, layer_count: int = 2, noise_factor: float = 1) -> list[tuple[Tensor, Tensor]]:
        """Returns the normalized fixed and moving responses (samples, filters) of each contrast's layers."""
        return [
            (fixed.normalize_responses(noise_factor), moving.normalize_responses(noise_factor))
            for contrast, values in enumerate(self.warped_moving)
            for fixed, moving in zip(
                self.level.targets[contrast],
                self.level.sample_features(contrast, values, layer_count),
                strict=False,
            )
        ]


def compute_similarity(pair: SampledPair) -> Similarity:
    """Returns the squared correlation of the responses, averaged over the layers and corrected for chance."""
    values, overlaps = [], []
    for responses in pair.extract_responses():
        fixed, moving = (side * pair.weights.sqrt()[:, None] for side in responses)
        overlaps.append(sum_channels(fixed.square()) @ sum_channels(moving.square()) + 1e-6)
        moments = [side.T @ side / (side.square().sum() + 1e-6) for side in (fixed, moving)]
        chance = (moments[0] * moments[1]).sum()
        agreement = sum_channels(fixed * moving).square().sum() / overlaps[-1]
        values.append((agreement - chance) / (1 - chance).clamp(min=0.05))
    return Similarity(max(0.0, float(torch.stack(values).mean())), float(overlaps[0]))


def score_candidate(pyramid: Pyramid, matrix: Array, deformation: Deformation | None = None) -> Similarity:
    """Returns the similarity on the selection level.

    Coarser levels resolve little but outlines, which also agree in wrong poses.
    """
    level = pyramid.get_level(pyramid.coarse_scales[-1], "sparse")
    return compute_similarity(SampledPair(pyramid, level, matrix, deformation))


def estimate_polarities(pyramid: Pyramid, matrix: Array, deformation: Deformation | None = None) -> list[int]:
    """Returns each contrast's polarity, by a vote of the samples where layer 1 agrees best."""
    config = pyramid.config.polarity
    if config.override is not None:
        return [config.override] * len(pyramid.fixed.values)
    level, polarities = pyramid.get_level(pyramid.polarity_scale), []
    pair = SampledPair(pyramid, level, matrix, deformation)
    noise_factor = (config.noise_floor / pyramid.config.loss.noise_floor) ** 2
    for contrast, responses in enumerate(pair.extract_responses(1, noise_factor)):
        votes = sum_channels(torch.mul(*responses)) ** config.vote_exponent * pair.weights
        # Any two objects on a dark background agree at their outlines, so the interior votes again alone.
        fixed = (level.volume.values[contrast] - level.volume.background[contrast]).abs()
        moving = (pair.warped_moving[contrast] - pyramid.moving.background[contrast]).abs()
        foreground = (fixed.minimum(moving) > config.foreground_contrast).float()
        density = blur_volume(foreground, config.interior_sigma * level.volume.tap_spacing)
        is_interior = level.gather_voxels(density[..., None])[:, 0] > config.interior_threshold
        overall, interior = (
            float(v.sum() / (v.abs().sum() + 1e-9)) for v in (votes, votes * (is_interior + 1e-3))
        )
        majority = np.median([0, overall, interior])
        polarities.append(int(np.sign(majority)) if abs(majority) > config.majority else 0)
        log_decision("polarity", str(polarities[-1]), overall_vote=overall, interior_vote=interior)
    return polarities


def compute_mismatch(pair: SampledPair) -> Tensor:
    """Returns a map on the control grid: 0 where features agree or are absent, 1 where they are unrelated."""
    level, distances = pair.level, []
    for fixed, moving in pair.extract_responses():
        norms = sum_channels(fixed.square()).square() + sum_channels(moving.square()).square()
        distances.append(norms / 2 - sum_channels(fixed * moving).square())
    mismatch = level.scatter_samples((torch.stack(distances).mean(0) * pair.weights)[None])[0]
    return blur_volume(mismatch, level.config.loss.mismatch_sigma * (level.volume.tap_spacing > 0.5)).clamp(
        0, 1
    )
