"""The interface between the optimizer and the features that drive it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from isareg.core.config import Config, DescriptorConfig
from isareg.core.isa.algorithm import pool_subspaces
from isareg.core.runtime.tensors import sum_channels
from isareg.data.grid import Array
from isareg.data.model import Network

type Strides = tuple[int, ...]  # along k, j and i
UNIT_STRIDES: Strides = (1, 1, 1)


class FeatureExtractor(Protocol):
    """Computes per-voxel features on one pyramid level."""

    @property
    def subspace_sizes(self) -> Sequence[int]:
        """For each layer, how many consecutive channels are pooled into one activation."""

    def extract_features(
        self,
        values: Tensor,
        layer_count: int = 2,
        dtype: torch.dtype = torch.float32,
        strides: Strides = UNIT_STRIDES,
    ) -> list[Tensor]:
        """Returns the responses (k, j, i, channels) of up to `layer_count` layers to `values` (k, j, i).

        They are given at every `strides` voxels, starting with the first.
        """


# Its arguments: the learned network, the voxels (3,) between taps, the device, the most layers, the config.
type ExtractorFactory = Callable[[Network, Array, torch.device, int, Config], FeatureExtractor]


def compute_descriptors(
    layers: Sequence[Tensor], subspace_size: int, config: DescriptorConfig, polarity: float = 0.0
) -> Tensor:
    """Concatenates the responses of `layers` (..., channels) into unit vectors.

    They include layer 1's signed responses, times `polarity`, only if that is not 0.
    """

    def normalize_channels(values: Tensor) -> Tensor:
        return values * sum_channels(values.square()).add_(1e-9).rsqrt_()[..., None]

    pooled = pool_subspaces(layers[0], subspace_size)
    centred = pooled - sum_channels(pooled)[..., None] / pooled.shape[-1]
    parts = [normalize_channels(centred).mul_(config.pooled_weight), *map(normalize_channels, layers[1:])]
    if polarity:
        parts.append(normalize_channels(layers[0]).mul_(polarity))
    return normalize_channels(torch.cat(parts, -1))
