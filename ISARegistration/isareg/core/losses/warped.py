"""The moving volume, warped onto one level, with its features."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from isareg.core.losses.feature import SampledFeatures, estimate_noise_energy
from isareg.core.ops.displacement import Deformation
from isareg.core.pyramid.level import Level
from isareg.core.pyramid.pyramid import Pyramid
from isareg.data.grid import Array


@dataclass(frozen=True, eq=False)
class LayerFeatures:
    """One layer of one contrast: the fixed volume's samples, and the moving one's (k, j, i, filters)."""

    fixed: SampledFeatures
    moving: Tensor
    noise_energy: Tensor


@dataclass(frozen=True, eq=False)
class WarpedPair:
    level: Level
    warped_moving: Tensor  # (contrasts, k, j, i)
    weights: Tensor  # (samples,)
    layers: list[list[LayerFeatures]]  # by contrast, then by layer
    polarities: list[int]


def warp_pair(
    pyramid: Pyramid, level: Level, matrix: Array, deformation: Deformation | None = None
) -> WarpedPair:
    """Warps the moving volume by `matrix` after `deformation`, and extracts its features at every voxel."""
    warped_moving, weights = level.warp_volume(pyramid.moving, matrix, deformation)
    layers = [
        [
            LayerFeatures(
                target, responses, estimate_noise_energy(level.gather_voxels(responses), level.config.loss)
            )
            for target, responses in zip(
                level.targets[contrast], level.extract_features(contrast, values), strict=True
            )
        ]
        for contrast, values in enumerate(warped_moving)
    ]
    return WarpedPair(level, warped_moving, weights, layers, pyramid.polarities)
