"""Fuses the labels of registered atlases, by votes that are weighted by local agreement with the target.

Each atlas votes at a voxel with its labels there and at the neighbouring voxels. docs/segmentation.md has the
formula. Votes are counted only where those labels differ, in tiles and one atlas at a time, so memory is
bounded in both.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.isa.network import IsaExtractor
from isareg.core.losses.intensity import estimate_conditional_mean
from isareg.core.ops.filtering import blur_volume
from isareg.core.preprocessing.intensity import compute_intensity_statistics, equalize_histogram
from isareg.core.runtime.devices import DeviceRunner
from isareg.core.runtime.tensors import split_into_chunks, sum_channels, to_array, to_tensor
from isareg.data.grid import Array, Grid
from isareg.data.model import Model
from isareg.spatial.slabs import find_bounding_box

# Label indices with a fixed meaning. Outside its field of view an atlas does not vote.
OUT_OF_VIEW, BACKGROUND = 0, 1

type Tile = tuple[slice, ...]


@dataclass(frozen=True)
class FusionConfig:
    """Lengths are in voxels, and intensities in local standard deviations unless stated otherwise."""

    standardization_sigma: float = 6
    variance_floor: float = 1e-4  # on the 0..1 scale
    mapping_sample_count: int = 200_000
    mapping_level_count: int = 2048
    noise_deviation: float = 0.015  # weaker responses than those to this noise are not normalized
    feature_offset: float = 0.01  # so small that an exact match outvotes several other atlases
    intensity_offset: float = 0.1
    background_weight: float = 0.85  # averaging over neighbours would otherwise shrink convex structures
    min_search_tap_spacing: float = 0.5  # there is no search across thicker slices
    # A tile holds at most this many floats: for each voxel its labels' votes, and the working values.
    tile_value_budget: int = 20_000_000
    working_values_per_voxel: int = 40
    chunk_voxels: int = 2048  # whose neighbours' features fit the processor's cache


class WarpedAtlas(Protocol):
    """An atlas on the target's grid."""

    def load_intensities(self) -> Array:
        """Returns the result (contrasts, k, j, i) of `standardize_atlas`, perhaps memory-mapped."""

    def load_label_indices(self) -> Array:
        """Returns its label indices (k, j, i), perhaps memory-mapped."""


class LabelFusion:
    """Labels `target`: one array (k, j, i) on `grid` for each network of `model`. `name` is for errors."""

    def __init__(
        self,
        target: Sequence[Array],
        name: str,
        grid: Grid,
        model: Model,
        device: str,
        config: FusionConfig | None = None,
    ) -> None:
        self._model, self._config, self._runner = model, config or FusionConfig(), DeviceRunner(device)
        self._shape, is_extended = grid.shape, np.array(grid.shape) > 1
        scale = np.sort(grid.spacing[is_extended])[-2:][0]
        self._tap_spacing = np.where(is_extended, scale / grid.spacing, 0).clip(max=1)
        self._search_radii = (self._tap_spacing >= self._config.min_search_tap_spacing).astype(int)
        filter_radius = max(network.architecture.patch1 for network in model.networks) // 2
        # The search and the filters each read beyond a tile.
        self._margins = self._search_radii + np.ceil(filter_radius * self._tap_spacing).astype(int)
        self._normalized = [_normalize_intensities(voxels, name) for voxels in target]
        self._target = np.stack([*map(self._standardize_locally, self._normalized)])

    def standardize_atlas(self, contrasts: Sequence[Array], is_in_view: Array, name: str) -> Array:
        """Returns a warped atlas's `contrasts`, each (k, j, i), in the target's contrast and local scale."""
        config, weights, standardized = self._config, to_tensor(is_in_view, "cpu"), []
        levels = torch.linspace(0, 1, config.mapping_level_count)
        stride = weights.numel() // config.mapping_sample_count | 1
        for voxels, target in zip(contrasts, self._normalized, strict=True):
            values = _normalize_intensities(voxels, name)
            # `levels` are appended with zero weight, so that their predictions form a lookup table.
            sources, targets, sample_weights = (
                torch.cat([volume.flatten()[::stride], extra])
                for volume, extra in ((values, levels), (target, 0 * levels), (weights, 0 * levels))
            )
            predictions, _ = estimate_conditional_mean(sources, targets, sample_weights, DEFAULT_CONFIG.loss)
            mapped = predictions[-len(levels) :][values.mul_(len(levels) - 1).round_().int()]
            standardized.append(self._standardize_locally(torch.lerp(target, mapped, weights)))
        return np.stack(standardized)

    def fuse_labels(
        self, atlases: Sequence[WarpedAtlas], on_progress: Callable[[float], None]
    ) -> tuple[Array, Array]:
        """Returns the winning label index (k, j, i), and one minus the other labels' fraction of the votes.

        `on_progress` gets the fraction done.
        """
        winners, confidence = np.full(self._shape, BACKGROUND, np.int32), np.ones(self._shape, np.float32)
        done_count = 0
        for tile, label_indices in self._split_into_tiles(tuple(slice(0, n) for n in self._shape), atlases):
            if len(label_indices) > BACKGROUND + 1:
                winners[tile], is_disputed = self._find_consensus(tile, atlases)
                if is_disputed.any():
                    box, box_mask = _crop_tile(tile, is_disputed)
                    rows, confidence[tile][is_disputed] = self._runner.run(
                        partial(self._count_votes, box, box_mask, label_indices, atlases)
                    )
                    winners[tile][is_disputed] = label_indices[rows]
            done_count += winners[tile].size
            on_progress(done_count / winners.size)
        return winners, confidence

    def _standardize_locally(self, values: Tensor) -> Array:
        """Removes the local mean and deviation of `values` (k, j, i), and with them any bias field."""
        sigmas = self._config.standardization_sigma * self._tap_spacing
        centred = values - blur_volume(values, sigmas)
        variances = blur_volume(centred.square(), sigmas).add_(self._config.variance_floor)
        return to_array(centred.mul_(variances.rsqrt_()).half())

    def _split_into_tiles(self, tile: Tile, atlases: Sequence[WarpedAtlas]) -> Iterator[tuple[Tile, Array]]:
        """Halves `tile` until it fits the budget. Yields each part with the label indices that can win it."""
        lengths = [part.stop - part.start for part in tile]
        spare_count = (
            self._config.tile_value_budget // math.prod(lengths) - self._config.working_values_per_voxel
        )
        if spare_count > 0:
            label_indices = np.array([OUT_OF_VIEW, BACKGROUND])
            for atlas in atlases:
                counts = np.bincount(_read_tile(atlas.load_label_indices(), tile, self._search_radii).ravel())
                label_indices = np.union1d(label_indices, np.flatnonzero(counts))
            if len(label_indices) <= spare_count:
                yield tile, label_indices
                return
        axis = int(np.argmax(lengths))
        middle = tile[axis].start + lengths[axis] // 2
        for half in (slice(tile[axis].start, middle), slice(middle, tile[axis].stop)):
            yield from self._split_into_tiles((*tile[:axis], half, *tile[axis + 1 :]), atlases)

    def _find_consensus(self, tile: Tile, atlases: Sequence[WarpedAtlas]) -> tuple[Array, Array]:
        """Returns for `tile` the highest label index that gets a vote, and where another gets one too."""
        radii = self._search_radii
        highest = np.full([part.stop - part.start for part in tile] + 2 * radii, OUT_OF_VIEW, np.int32)
        lowest = np.full_like(highest, np.iinfo(np.int32).max)
        for atlas in atlases:
            indices = _read_tile(atlas.load_label_indices(), tile, radii)
            np.maximum(highest, indices, out=highest)
            np.minimum(lowest, indices, out=lowest, where=indices != OUT_OF_VIEW)
        highest = _reduce_neighbourhoods(np.maximum, highest, radii)
        return highest.clip(min=BACKGROUND), _reduce_neighbourhoods(np.minimum, lowest, radii) < highest

    def _count_votes(
        self,
        tile: Tile,
        is_disputed: Array,
        label_indices: Array,
        atlases: Sequence[WarpedAtlas],
        device: torch.device,
    ) -> tuple[Array, Array]:
        """Returns, where `is_disputed` in `tile`, the winner's position in `label_indices` and its share."""
        config, margins = self._config, self._margins
        extractors = [
            IsaExtractor(network, self._tap_spacing, device, 1, DEFAULT_CONFIG)
            for network in self._model.networks
        ]

        def describe_tile(volume: Array) -> tuple[Tensor, Tensor]:
            intensities = to_tensor(_read_tile(volume, tile, margins), device)
            return intensities.flatten(1), self._compute_features(intensities, extractors)

        # Flat indices into the tile with its margins.
        _, height, width = is_disputed.shape + 2 * margins
        offsets = np.array([*itertools.product(*(range(-r, r + 1) for r in self._search_radii))])
        steps = torch.tensor((offsets @ [height * width, width, 1]).tolist(), device=device)
        centres = (
            to_tensor(np.pad(is_disputed, np.transpose([margins] * 2)), device).flatten().nonzero()[:, 0]
        )

        intensities, features = describe_tile(self._target)
        intensities, features = intensities[:, centres], features[centres]
        rows_by_index = np.searchsorted(label_indices, np.arange(label_indices[-1] + 1))
        votes = torch.zeros(len(centres), len(label_indices), device=device)
        for atlas in atlases:
            atlas_intensities, atlas_features = describe_tile(atlas.load_intensities())
            # A label that occurs only in the outer margin is never read.
            rows = rows_by_index.take(_read_tile(atlas.load_label_indices(), tile, margins), mode="clip")
            atlas_rows = to_tensor(rows, device).long().flatten()
            for chunk in split_into_chunks(len(centres), config.chunk_voxels, device):
                neighbours = centres[chunk] + steps[:, None]
                cosines = sum_channels(_gather_rows(atlas_features, neighbours).mul_(features[chunk]))
                costs = torch.full_like(cosines, config.intensity_offset)
                for values, atlas_values in zip(intensities[:, chunk], atlas_intensities, strict=True):
                    differences = _gather_rows(atlas_values, neighbours).sub_(values)
                    costs.addcmul_(differences, differences, value=1 / len(intensities))
                weights = costs.mul_(1 + config.feature_offset - cosines).reciprocal_()
                votes[chunk].scatter_add_(1, _gather_rows(atlas_rows, neighbours).T, weights.T)
        votes[:, OUT_OF_VIEW] = 0
        votes[:, BACKGROUND] *= config.background_weight
        winning_votes, winning_rows = votes.max(1)
        return to_array(winning_rows), to_array(winning_votes / votes.sum(1))

    def _compute_features(self, intensities: Tensor, extractors: Sequence[IsaExtractor]) -> Tensor:
        """Returns layer 1's responses (voxels, channels) to all contrasts, with a norm of nearly one."""
        parts = []
        for values, extractor, network in zip(intensities, extractors, self._model.networks, strict=True):
            responses = extractor.extract_features(values, 1)[0].flatten(0, 2)
            noise_energy = self._config.noise_deviation**2 * float(np.square(network.layer1.filters).sum())
            energy = sum_channels(responses.square()).add_(noise_energy).mul_(len(extractors))
            parts.append(responses.mul_(energy.rsqrt_()[:, None]))
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Returns `values[indices]`, several times faster."""
    return values.index_select(0, indices.flatten()).view(*indices.shape, *values.shape[1:])


def _crop_tile(tile: Tile, mask: Array) -> tuple[Tile, Array]:
    """Returns the smallest part of `tile` that holds the true voxels of its `mask`, and `mask` there."""
    start, stop = find_bounding_box(mask) + np.array([[0], [1]])
    origin = [part.start for part in tile]
    return tuple(map(slice, origin + start, origin + stop)), mask[tuple(map(slice, start, stop))]


def _reduce_neighbourhoods(operation: np.ufunc, volume: Array, radii: Array) -> Array:
    """Reduces the box of `radii` (3,) about each voxel of `volume` that has a complete one."""
    for axis, radius in enumerate(radii):
        windows = np.lib.stride_tricks.sliding_window_view(volume, 2 * radius + 1, axis)
        volume = reduce(operation, np.moveaxis(windows, -1, 0))
    return volume


def _normalize_intensities(voxels: Array, name: str) -> Tensor:
    """Maps `voxels` (k, j, i) to 0..1 on the CPU, as for a registration."""
    config = DEFAULT_CONFIG.preprocessing.intensity
    statistics = compute_intensity_statistics(voxels, name, config)
    return equalize_histogram(statistics.normalize_voxels(voxels, "cpu"), statistics.background, config)[0]


def _read_tile(volume: Array, tile: Tile, margins: Array) -> Array:
    """Copies `tile` of `volume` (..., k, j, i) with `margins` (3,), which repeat the edge beyond `volume`."""
    requested = np.array([(part.start - m, part.stop + m) for part, m in zip(tile, margins, strict=True)])
    available = requested.clip(0, np.array(volume.shape[-3:])[:, None])
    widths = np.vstack([np.zeros((volume.ndim - 3, 2), int), np.abs(requested - available)])
    k, j, i = (slice(start, stop) for start, stop in available)
    return np.pad(volume[..., k, j, i], widths, "edge")
