"""Initializers of the linear stage: exhaustive searches over rotations and over translations."""

from __future__ import annotations

import itertools
import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import PoseSearchConfig
from isareg.core.isa.algorithm import pool_subspaces
from isareg.core.losses.feature import SampledFeatures
from isareg.core.ops.interpolation import create_affine_grid, sample_volume
from isareg.core.preprocessing.volume import Volume
from isareg.core.pyramid.level import Level
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.runtime.tensors import sum_channels, to_array, to_tensor
from isareg.core.runtime.threads import run_in_parallel
from isareg.core.stages.base import PoseCandidate
from isareg.data.grid import Array, Grid

EXHAUSTIVE_SEARCH_NAME = "exhaustive search"


def propose_header_pose(pyramid: Pyramid) -> list[PoseCandidate]:
    return [PoseCandidate("headers", _prepare_search(pyramid)[2], pyramid.config.linear.header_prior)]


def propose_translations(pyramid: Pyramid) -> list[PoseCandidate]:
    """Proposes the best translations in the headers' orientation."""
    level, moving, header = _prepare_search(pyramid)
    count, prior = pyramid.config.pose_search.translation_count, pyramid.config.linear.header_prior
    matrices, _ = TranslationSearch(level, moving).find_best(header, count)
    return [PoseCandidate("translation search", matrix, prior) for matrix in matrices]


def propose_rotations(pyramid: Pyramid) -> list[PoseCandidate]:
    """Proposes poses that align the centroids: in the headers' orientation, and in the best others."""
    centred, *rotated = search_rotations(*_prepare_search(pyramid))
    return [
        PoseCandidate("centroids", centred, pyramid.config.linear.header_prior),
        *(PoseCandidate("rotation search", matrix) for matrix in rotated),
    ]


def propose_scaled_rotations(pyramid: Pyramid) -> list[PoseCandidate]:
    """Proposes poses that also match the sizes of two whole objects, as a growing brain needs."""
    level, moving, header = _prepare_search(pyramid)
    if level.volume.truncated_faces.any() or moving.truncated_faces.any():
        return []
    factor = moving.compute_gyration_radius() / level.volume.compute_gyration_radius()
    if max(factor, 1 / factor) < pyramid.config.pose_search.distinct_scale:
        return []
    centred, *rotated = search_rotations(level, moving, header @ np.diag([factor, factor, factor, 1]))
    return [
        PoseCandidate("centroids and sizes", centred, pyramid.config.linear.header_prior),
        *(PoseCandidate("scaled rotation search", matrix) for matrix in rotated),
    ]


def propose_exhaustive_poses(pyramid: Pyramid) -> list[PoseCandidate]:
    """Searches every translation for every rotation, as centroids differ between fields of view."""
    config, scale = pyramid.config.pose_search, pyramid.scales[0]
    extents = [v.grid.extent[np.array(v.grid.shape) > 1] for v in (pyramid.fixed, pyramid.moving)]
    search_volume = (extents[0] + np.linalg.norm(extents[1])).prod()
    while search_volume / scale ** len(extents[0]) > config.exhaustive_voxel_budget:
        scale *= 1.1
    if min(extent.max() for extent in extents) < config.exhaustive_min_width * scale:
        return []
    level = pyramid.get_level(scale, "sparse")
    search = TranslationSearch(level, pyramid.moving.downsample(scale))
    header = compute_header_transform(level.volume.grid, pyramid.moving.grid)
    rotations = sample_rotations(level.volume.grid, math.radians(config.exhaustive_step_degrees))
    halves = run_in_parallel(
        lambda half: [search.find_best(header @ rotation, 1) for rotation in half],
        np.array_split(rotations, 2),
        level.device,
    )
    results = sorted(itertools.chain(*halves), key=lambda result: -result[1])
    return [
        PoseCandidate(EXHAUSTIVE_SEARCH_NAME, matrices[0])
        for matrices, _ in results[: config.exhaustive_count]
    ]


def _prepare_search(pyramid: Pyramid) -> tuple[Level, Volume, Array]:
    """Returns the coarsest level, the moving volume at its scale, and the headers' transform."""
    level = pyramid.get_level(pyramid.scales[0], "sparse")
    moving = pyramid.moving.downsample(level.volume.scale)
    return level, moving, compute_header_transform(level.volume.grid, moving.grid)


def compute_header_transform(fixed: Grid, moving: Grid) -> Array:
    """Returns the identity or, for two single slices, the smallest motion that makes them coplanar."""
    matrix = np.eye(4)
    if 1 in fixed.shape and 1 in moving.shape:
        fixed_normal, moving_normal = _get_slice_normal(fixed), _get_slice_normal(moving)
        moving_normal = moving_normal if fixed_normal @ moving_normal >= 0 else -moving_normal
        cross = np.outer(moving_normal, fixed_normal) - np.outer(fixed_normal, moving_normal)
        matrix[:3, :3] += cross + cross @ cross / (1 + fixed_normal @ moving_normal)
        matrix[:3, 3] = moving_normal * (moving_normal @ (moving.centre - matrix[:3, :3] @ fixed.centre))
    return matrix


def _get_slice_normal(grid: Grid) -> Array:
    axis = grid.shape.index(1)
    return np.asarray(grid.matrix[:3, axis] / grid.spacing[axis])


def sample_rotations(grid: Grid, step: float) -> Array:
    """Returns rotations (count, 4, 4) about `step` radians apart, by rising angle; in-plane for a slice."""
    count = round(math.pi / step)
    steps = np.arange(-count, count + 1) * math.pi / count
    if 1 in grid.shape:
        vectors = steps[:, None] * _get_slice_normal(grid)
    else:
        vectors = np.array(list(itertools.product(steps, repeat=3)))
    angles = np.linalg.norm(vectors, axis=1)
    vectors = vectors[np.argsort(angles, kind="stable")][: np.sum(angles < math.pi + 0.01)]
    # Rodrigues' formula. Importing scipy's Rotation would add a quarter to the time of importing torch.
    cross = np.zeros((len(vectors), 4, 4))
    cross[:, :3, :3] = np.cross(np.eye(3), vectors[:, None])
    angles = np.linalg.norm(vectors, axis=1)[:, None, None] / np.pi
    return np.asarray(np.eye(4) + np.sinc(angles) * cross + np.sinc(angles / 2) ** 2 / 2 * cross @ cross)


def search_rotations(level: Level, moving: Volume, header: Array) -> list[Array]:
    """Returns poses that align the centroids: `header`, then those that best match intensity and energy."""
    config = level.config.pose_search
    fixed_maps, fixed_centroid = _compute_invariant_maps(level, level.volume)
    moving_maps, moving_centroid = _compute_invariant_maps(level, moving)
    indices = level.indices[:, :: max(1, level.indices.shape[1] // config.rotation_sample_count) | 1]
    matrices = header @ sample_rotations(level.volume.grid, math.radians(config.rotation_step_degrees))
    matrices[:, :3, 3] = moving_centroid - matrices[:, :3, :3] @ fixed_centroid
    to_moving = np.linalg.inv(moving.grid.matrix) @ matrices @ level.volume.grid.matrix
    rows = to_tensor(to_moving[:, :3], level.device)
    warped = sample_volume(moving_maps, (rows[..., :3] @ indices + rows[..., 3:]).transpose(0, 1))
    fixed = sample_volume(fixed_maps, indices)
    intensity, energy = (_standardize_rows(warped) * _standardize_rows(fixed)[:, None]).sum(2)
    scores = to_array(intensity.abs() + energy)

    selected = [matrices[0]]
    for index in np.argsort(-scores, kind="stable"):
        if (
            len(selected) > config.rotation_count
            or scores[index] < config.rotation_score_fraction * scores.max()
        ):
            break
        if all(are_rotations_distinct(matrices[index], other, config) for other in selected):
            selected.append(matrices[index])
    return selected


def are_rotations_distinct(matrix: Array, other: Array, config: PoseSearchConfig) -> bool:
    first, second = matrix[:3, :3], other[:3, :3]
    cosine = (3 * np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second)) - 1) / 2
    return bool(cosine < math.cos(math.radians(config.distinct_angle_degrees)))


def _compute_invariant_maps(level: Level, volume: Volume) -> tuple[Tensor, Array]:
    """Returns the intensity and layer 1's norm (2, k, j, i), and the foreground's centroid in millimetres."""
    norm = sum_channels(level.extractors[0].extract_features(volume.values[0], 1)[0].square()).sqrt()
    return torch.stack([volume.values[0], norm]), volume.compute_centroid()


def _standardize_rows(values: Tensor) -> Tensor:
    return functional.normalize(values - values.mean(-1, keepdim=True), dim=-1)


class TranslationSearch:
    """Scores every translation at once, by FFT correlation of features that ignore the contrast's sign."""

    def __init__(self, level: Level, moving: Volume) -> None:
        self._level, self._moving = level, moving
        fixed_channels = self._compute_channels(level.volume, level.volume.grid)
        self._get_fixed_spectra = cache(lambda size: torch.fft.rfftn(fixed_channels, size).conj_physical())

    def _compute_channels(self, volume: Volume, grid: Grid) -> Tensor:
        """Returns the features (channels, k, j, i) of `volume` on `grid`. The last one is their energy."""
        config, extractor = self._level.config, self._level.extractors[0]
        indices = create_affine_grid(
            np.linalg.solve(volume.grid.matrix, grid.matrix), grid.shape, volume.device
        )
        layers = extractor.extract_features(sample_volume(volume.values[:1], indices)[0])
        first, *deeper = (SampledFeatures(r.flatten(0, 2), config.loss).normalize_responses() for r in layers)
        pooled = pool_subspaces(first, extractor.subspace_sizes[0])
        centred = config.pose_search.pooled_weight * (pooled - pooled.mean(1, keepdim=True))
        channels = torch.cat([centred, *deeper, sum_channels(pooled.square())[:, None]], 1)
        return (channels.T * volume.compute_coverage(indices.flatten(1))).reshape(-1, *grid.shape)

    def find_best(self, rotation: Array, count: int) -> tuple[list[Array], float]:
        """Returns `rotation` (4, 4) with each of the `count` best translations, and the best score."""
        grid = self._level.volume.grid
        corners = grid.apply_matrix(rotation).to_indices(self._moving.grid.corners)
        low, high = corners.min(0), corners.max(0)
        box = grid.get_sublattice(low, 1, np.round(high - low) + 1)
        moving_channels = self._compute_channels(self._moving, box.apply_matrix(rotation))
        size = [
            4 * math.ceil((a + b - 1) / 4) if a + b > 2 else 1
            for a, b in zip(grid.shape, box.shape, strict=True)
        ]
        spectra = torch.fft.rfftn(moving_channels, size) * self._get_fixed_spectra(tuple(size))
        correlation, overlap = torch.fft.irfftn(torch.stack([spectra[:-1].sum(0), spectra[-1]]), size)
        offset = self._level.config.pose_search.overlap_offset * overlap.max()
        scores = correlation * (overlap.clamp(min=0) + offset + 1e-6).rsqrt()
        if count > 1:
            scores = scores * (scores == functional.max_pool3d(scores[None], 3, 1, 1)[0])
        peaks = scores.flatten().topk(min(count, scores.numel()))
        matrices = []
        for flat_index in peaks.indices.tolist():
            lag = np.array(np.unravel_index(flat_index, size))
            translation = np.eye(4)
            translation[:3, 3] = grid.matrix[:3, :3] @ (low + np.where(lag >= box.shape, lag - size, lag))
            matrices.append(rotation @ translation)
        return matrices, float(peaks.values[0])
