"""The ISA network's two layers as convolutions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import Config
from isareg.core.isa.algorithm import pool_subspaces
from isareg.core.isa.extractor import UNIT_STRIDES, Strides
from isareg.core.ops.filtering import apply_separable, create_interpolation_matrix
from isareg.core.runtime.tensors import split_into_chunks, to_tensor
from isareg.data.grid import Array
from isareg.data.model import Layer, Network


class IsaExtractor:
    """The `FeatureExtractor` of the first `layer_count` layers of `network`."""

    def __init__(
        self, network: Network, tap_spacing: Array, device: torch.device, layer_count: int, config: Config
    ) -> None:
        self._layers = layers = (network.layer1, network.layer2)[:layer_count]
        self._get_convolution = cache(
            lambda index, strides: _Convolution(layers[index], tap_spacing, strides, device)
        )
        self._chunk_size = config.chunks.convolution_voxels
        self.subspace_sizes = [layer.subspace_size for layer in self._layers]

    def extract_features(
        self,
        values: Tensor,
        layer_count: int = 2,
        dtype: torch.dtype = torch.float32,
        strides: Strides = UNIT_STRIDES,
    ) -> list[Tensor]:
        *earlier_layers, last_layer = self._layers[:layer_count]
        inputs, outputs = values[..., None], []
        k, j, i = (slice(None, None, stride) for stride in strides)
        for index, layer in enumerate(earlier_layers):  # the next layer reads every voxel of these
            responses = values.new_empty(*values.shape, len(layer.filters), dtype=dtype)
            activations = values.new_empty(*values.shape, layer.subspace_count)
            for slab, part in self._get_convolution(index, UNIT_STRIDES).convolve_slabs(
                inputs, self._chunk_size
            ):
                responses[slab], activations[slab] = part, pool_subspaces(part, layer.subspace_size)
            outputs.append(responses[k, j, i].contiguous())
            inputs = activations
        responses = values.new_empty(*values[k, j, i].shape, len(last_layer.filters), dtype=dtype)
        for slab, part in self._get_convolution(len(outputs), strides).convolve_slabs(
            inputs, self._chunk_size
        ):
            responses[slab] = part
        return [*outputs, responses]


def truncate_filter_basis(network: Network, fraction: float) -> Network:
    """Returns `network` with layer 1 reduced to the `fraction` of its directions with the most variance.

    This mixes the subspaces, on which the distance between signed responses does not depend.
    """
    filters = network.layer1.filters
    if fraction == 1:
        return network
    # Whitening gives the directions of most variance the least gain.
    directions = np.linalg.svd(filters.reshape(len(filters), -1), full_matrices=False)[0]
    truncated = np.tensordot(directions.T[-math.ceil(fraction * len(filters)) :], filters, 1)
    return replace(network, layer1=replace(network.layer1, filters=truncated, subspace_size=1))


class _Convolution:
    """The filters of `layer`, resampled to a grid with `tap_spacing` (3,) voxels between taps.

    They are applied at every `strides` voxels. Across thick slices the result equals filtering the linearly
    interpolated volume.
    """

    def __init__(self, layer: Layer, tap_spacing: Array, strides: Strides, device: torch.device) -> None:
        taps = np.arange(layer.filters.shape[-1]) - layer.filters.shape[-1] // 2
        steps = np.round(tap_spacing * layer.dilation, 6)
        self._dilation = [int(step) if step >= 1 and step % 1 == 0 else 1 for step in steps]
        matrices = []
        self._margins: list[int] = []
        for step, dilation in zip(steps, self._dilation, strict=True):
            radius = math.ceil(taps[-1] * step / dilation)
            weights = create_interpolation_matrix(taps * step / dilation + radius, 2 * radius + 1)
            matrices.append(to_tensor(weights.T, device))
            self._margins.append(radius * dilation)
        filters = apply_separable(to_tensor(layer.filters, device), matrices)
        # A SIMD register holds sixteen responses, so one output covers several voxels to fill it.
        count = 2 if len(filters) <= 8 else 4 if filters.shape[1] == 1 else 1
        self._voxels_per_output = count = count if self._dilation[2] == 1 else 1
        shifts = range(0, count * strides[2], strides[2])
        filters = torch.cat([functional.pad(filters, (shift, shifts[-1] - shift)) for shift in shifts])
        self._filters, self._strides = filters.to(memory_format=torch.channels_last_3d), strides

    def convolve_slabs(self, volume: Tensor, chunk_size: int) -> Iterator[tuple[slice, Tensor]]:
        """Yields ranges of k with their responses (k, j, i, filters) to `volume` (k, j, i, channels).

        Each slab reads about `chunk_size` voxels, as a batch of two: torch is five times slower on one.
        """
        (stride_k, stride_j, stride_i), margin, count = (
            self._strides,
            self._margins[0],
            self._voxels_per_output,
        )
        length, height, width = (math.ceil(n / s) for n, s in zip(volume.shape, self._strides, strict=False))
        slice_count = chunk_size / (stride_k * volume.shape[1] * volume.shape[2])
        depth = split_into_chunks(math.ceil(length / 2), slice_count / 2, volume.device)[0].stop
        rows = torch.arange(-margin, (depth - 1) * stride_k + margin + 1, device=volume.device)
        rows = torch.cat([rows, rows + depth * stride_k])
        for start in range(0, length, 2 * depth):
            batch = volume.index_select(0, (rows + start * stride_k).clamp_(0, len(volume) - 1))
            batch = _pad_slab(batch, self._margins[1], self._margins[2], (count - 1) * stride_i)
            batch = batch.view(2, -1, *batch.shape[1:]).movedim(-1, 1)
            responses = functional.conv3d(
                batch, self._filters, None, (stride_k, stride_j, stride_i * count), 0, self._dilation
            )
            responses = responses.movedim(1, -1).reshape(2 * depth, height, -1, len(self._filters) // count)
            yield slice(start, start + 2 * depth), responses[: length - start, :, :width]


def _pad_slab(slab: Tensor, j: int, i: int, extra: int) -> Tensor:
    """Repeats the edges of `slab` (k, j, i, channels) by `j` and `i` voxels, and `extra` more at the end.

    torch's own padding is slow in this layout.
    """
    depth, height, width, channel_count = slab.shape
    padded = slab.new_empty(depth, height + 2 * j, width + 2 * i + extra, channel_count)
    rows = padded[:, j : j + height]
    rows[:, :, :i], rows[:, :, i : i + width], rows[:, :, i + width :] = slab[:, :, :1], slab, slab[:, :, -1:]
    padded[:, :j], padded[:, j + height :] = rows[:, :1], rows[:, -1:]
    return padded
