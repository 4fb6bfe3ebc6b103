"""An initializer of the deformable stage: a field through key points with matching descriptors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import KeypointConfig
from isareg.core.diagnostics import log_decision
from isareg.core.isa.extractor import compute_descriptors
from isareg.core.ops.displacement import Deformation
from isareg.core.ops.interpolation import create_affine_grid, create_index_grid, sample_volume
from isareg.core.preprocessing.volume import Volume, find_scale_within_budget
from isareg.core.pyramid.level import Level
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.runtime.tensors import sum_channels, to_array, to_tensor
from isareg.core.stages.base import DeformationCandidate, State
from isareg.data.grid import Array, transform_points

_ARGMAX_BLOCK_SIZE, _QUERY_CHUNK_SIZE, _KERNEL_CHUNK_SIZE = 64, 128, 8192


class KeypointStage:
    def run(self, state: State) -> State:
        matches = match_keypoints(state.pyramid, state.matrix)
        if matches is None:
            return state
        log_decision("key points", "matched", count=len(matches.points), of=matches.query_count)
        points = np.stack([matches.points[:, 0], transform_points(state.matrix, matches.points[:, 1])], 1)
        if len(points) == 0:
            return state
        deformation = matches.create_deformation(state.pyramid.get_level(state.pyramid.scales[0]))
        return replace(
            state,
            matches=points,
            candidates=(
                *state.candidates,
                DeformationCandidate("key points", deformation, matches.config.prior),
            ),
        )


@dataclass(frozen=True, eq=False)
class Matches:
    """`points` (count, 2, 3) are fixed and moving positions, before the matrix."""

    points: Array
    query_count: int
    config: KeypointConfig

    def create_deformation(self, level: Level) -> Deformation:
        """Fits the matches by iteratively reweighted kernel ridge regression."""
        config, grid = self.config, level.control.grid
        spacing = to_tensor(level.control.spacing, level.device)
        sources, targets = to_tensor(grid.to_indices(self.points), level.device).transpose(0, 1) * spacing
        width = config.kernel_width_fraction * float(grid.extent.max()) / level.volume.scale

        def compute_matern_kernel(positions: Tensor) -> Tensor:
            distances = torch.cdist(positions, sources) * (3**0.5 / width)
            return (1 + distances) * torch.exp(-distances)

        gram, inverse_weight = compute_matern_kernel(sources), torch.ones_like(sources[:, 0])
        for _ in range(config.reweighting_count):
            ridge = torch.diag(config.ridge_weight * inverse_weight)
            coefficients = torch.linalg.solve(gram + ridge, targets - sources)
            residuals = sum_channels((sources + gram @ coefficients - targets).square())
            inverse_weight = (1 + config.residual_weight * residuals).square()
        positions = create_index_grid(grid.shape, level.device).flatten(1).T * spacing
        chunks = [
            compute_matern_kernel(chunk) @ coefficients
            for chunk in torch.split(positions, _KERNEL_CHUNK_SIZE)
        ]
        field = torch.cat(chunks).T.reshape(3, *grid.shape)
        return Deformation(field, field, level.control)


def match_keypoints(pyramid: Pyramid, matrix: Array) -> Matches | None:
    """Returns the mutual nearest neighbours that move as their neighbours do, or None without a search."""
    config, fixed = pyramid.config.keypoints, pyramid.fixed
    voxel_budget = min(config.voxel_budget, fixed.grid.voxel_count // 2)
    if voxel_budget < config.min_voxel_count:
        return None
    volume = fixed.downsample(find_scale_within_budget(fixed.grid, voxel_budget, fixed.scale))
    indices = create_index_grid(volume.grid.shape, volume.device).flatten(1)
    positions = indices.T * to_tensor(volume.grid.spacing / volume.grid.extent.max(), indices.device)
    positions = (positions - positions.mean(0)) * config.distance_weight**0.5

    polarity = pyramid.polarities[0]
    fixed_descriptors, fixed_norm = _describe_volume(pyramid, fixed, volume, np.eye(4), abs(polarity))
    moving_descriptors, moving_norm = _describe_volume(pyramid, pyramid.moving, volume, matrix, polarity)
    queries = _detect_keypoints(
        fixed_norm.view(volume.grid.shape) * volume.tissue, volume.tap_spacing, config
    )
    fixed_pool, moving_pool = (
        (norm > config.energy_fraction * norm.mean()).nonzero()[:, 0] for norm in (fixed_norm, moving_norm)
    )
    if min(len(queries), len(moving_pool)) <= config.neighbor_count:
        return None

    def search_pool(source: Tensor, query_indices: Tensor, target: Tensor, pool: Tensor) -> Tensor:
        return pool[
            _find_nearest(source[query_indices], positions[query_indices], target[pool], positions[pool])
        ]

    forward = search_pool(fixed_descriptors, queries, moving_descriptors, moving_pool)
    backward = search_pool(moving_descriptors, forward, fixed_descriptors, fixed_pool)
    is_mutual = (indices[:, backward] - indices[:, queries]).abs().amax(0) <= 1

    matched = torch.stack([indices.T[queries], indices.T[forward]], 1)[is_mutual]
    spacing = to_tensor(volume.grid.spacing / volume.scale, indices.device)
    for _ in range(config.filter_pass_count):
        matched = matched[_find_coherent_matches(matched * spacing, config)]
    return Matches(volume.grid.to_points(to_array(matched)), len(queries), config)


def _describe_volume(
    pyramid: Pyramid, source: Volume, reference: Volume, matrix: Array, polarity: int
) -> tuple[Tensor, Tensor]:
    """Returns descriptors (voxels, channels) of `source` through `matrix`, and the last layer's norm."""
    source = source.downsample(reference.scale)
    to_source = np.linalg.solve(source.grid.matrix, matrix @ reference.grid.matrix)
    indices = create_affine_grid(to_source, reference.grid.shape, reference.device)
    extractor = pyramid.create_extractors(reference, 2 if pyramid.config.pyramid.layer2_voxel_budget else 1)[
        0
    ]
    values = sample_volume(source.values[:1], indices)[0]
    layers = [layer.flatten(0, 2) for layer in extractor.extract_features(values)]
    norm = sum_channels(layers[-1].square()).sqrt() * (source.compute_coverage(indices.flatten(1)) > 0.5)
    return compute_descriptors(layers, extractor.subspace_sizes[0], pyramid.config.descriptor, polarity), norm


def _detect_keypoints(norm: Tensor, tap_spacing: Array, config: KeypointConfig) -> Tensor:
    """Returns the flat index of the maximum of `norm` (k, j, i) in each block that has structure."""
    voxel_count, is_fine = max(1, int((norm > 0).sum())), tap_spacing > 0.5
    width = max(2, int(np.ceil((voxel_count / config.max_count) ** (1 / max(1, int(is_fine.sum()))))))
    block = np.where(is_fine, width, 1).tolist()
    maxima, indices = functional.max_pool3d(norm[None], block, ceil_mode=True, return_indices=True)
    return torch.masked_select(indices, maxima > config.energy_fraction * norm.sum() / voxel_count)


def _find_nearest(queries: Tensor, query_positions: Tensor, keys: Tensor, key_positions: Tensor) -> Tensor:
    """Returns, for each of `queries`, the index of `keys` with the most similarity less squared distance."""
    key_count = len(keys)
    queries = torch.cat([queries, 2 * query_positions, -torch.ones_like(queries[:, :1])], 1)
    keys = torch.cat([keys, key_positions, sum_channels(key_positions.square())[:, None]], 1)
    keys = torch.cat([keys, keys[-1:].expand(-key_count % _ARGMAX_BLOCK_SIZE, -1)])
    keys = keys[None, :, None].movedim(-1, 1)
    nearest = []
    for chunk in torch.split(queries, _QUERY_CHUNK_SIZE):
        # As a convolution this product is over twice as fast on AMD processors.
        scores = functional.conv2d(keys, chunk[..., None, None]).movedim(1, -1)
        scores = scores.reshape(-1, _ARGMAX_BLOCK_SIZE, len(chunk))
        # amax is far cheaper than argmax, so the block is found first.
        block = scores.amax(1).argmax(0)
        offset = scores[block, :, torch.arange(len(chunk), device=chunk.device)].argmax(1)
        nearest.append(block * _ARGMAX_BLOCK_SIZE + offset)
    return torch.cat(nearest).clamp(max=key_count - 1)


def _find_coherent_matches(matched: Tensor, config: KeypointConfig) -> Tensor:
    """Returns which of `matched` (count, 2, 3) have about the displacement of their neighbours."""
    positions, displacements = matched[:, 0], matched[:, 1] - matched[:, 0]
    if len(positions) <= config.neighbor_count:
        return torch.zeros_like(positions[:, 0], dtype=torch.bool)
    distances, neighbors = torch.cdist(positions, positions).topk(config.neighbor_count + 1, largest=False)
    differences = (displacements[neighbors] - displacements[:, None]).square().sum(2).sqrt()
    coherent_counts = (differences < 1 + config.neighbor_strain * distances)[:, 1:].sum(1)
    return coherent_counts >= config.neighbor_fraction * config.neighbor_count
