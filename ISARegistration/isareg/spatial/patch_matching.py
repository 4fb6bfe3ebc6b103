"""Finds the counterpart of a point by the correlation of patches of descriptors, under local affine warps.

An exhaustive search over translations proposes candidates. Each is refined by inverse compositional
Gauss-Newton steps on the correlation (Evangelidis and Psarakis 2008), from coarse to fine descriptors.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from isareg.data.grid import Array, Grid

_CELL_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_CHUNK_VOXEL_COUNT = 16_384
_STATISTICS_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class MatchingConfig:
    """Lengths are in voxels of the descriptors, along their finest axis."""

    # Each patch is a ball on a cubic lattice: the lattice's step, and the ball's radius in steps.
    search_patch: tuple[int, float] = (4, 2.3)
    coarse_patch: tuple[float, float] = (3, 4)
    # A deformation's curvature biases the position in proportion to the patch's squared radius.
    fine_patches: tuple[tuple[float, float], ...] = ((2, 4), (1.2, 4))
    smoothing_weight: float = 0.15  # of each neighbour, after the coarse descriptors are pooled
    candidate_count: int = 8
    coarse_iteration_count: int = 6
    fine_iteration_count: int = 4
    strain_weight: float = 0.05  # times the patch's mean curvature with respect to the strain
    min_alternative_distance: float = 4
    ambiguity_ratio: float = 0.85  # of the alternative's score to the best match's
    min_score: float = 0.3  # a best match below this is ambiguous, whatever the alternative
    distance_weight: float = 0.0  # the loss of rank for each squared voxel from the expected point


@dataclass(frozen=True, eq=False)
class Descriptors:
    """`values` (k, j, i, channels) on `grid`, which are matched inside the boolean `foreground` (k, j, i)."""

    values: Array
    foreground: Array
    grid: Grid


@dataclass(frozen=True, eq=False)
class Candidates:
    """Distinct subject `points` (count, 3) with their `scores` (count,), best first.

    A score is the dot product of two unit vectors (taps, channels): `query` is the template's, `best_vector`
    the first candidate's, and `expected_vector` that of the unwarped patch at the expected point. `heat`
    holds the scores of the translation search, on `PatchMatcher.heat_grid`.
    """

    points: Array
    scores: Array
    query: Array
    best_vector: Array
    expected_vector: Array | None
    heat: Array
    config: MatchingConfig

    @property
    def alternative_point(self) -> Array | None:
        return self.points[1] if len(self.points) > 1 else None

    @property
    def alternative_score(self) -> float:
        """The second score, or -1 if there is one candidate."""
        return float(self.scores[1]) if len(self.scores) > 1 else -1.0

    @property
    def is_ambiguous(self) -> bool:
        """Whether the best candidate matches poorly, or hardly better than the second."""
        best = float(self.scores[0])
        return best < self.config.min_score or self.alternative_score >= self.config.ambiguity_ratio * best


class _Field:
    """Descriptors with each channel standardized over the foreground, which removes the modality's bias."""

    def __init__(self, descriptors: Descriptors) -> None:
        self.grid = descriptors.grid
        self._rows = descriptors.values.reshape(self.grid.voxel_count, -1)
        indices = np.flatnonzero(descriptors.foreground | ~descriptors.foreground.any())
        samples = self._rows[indices[:: 1 + len(indices) // _STATISTICS_SAMPLE_COUNT]].astype(np.float32)
        self._mean, deviations = samples.mean(0), samples.std(0)
        self._gain = 1 / (deviations + 0.01 * deviations.mean() + 1e-12)

    def standardize(self, values: Array) -> Array:
        return np.asarray((values - self._mean) * self._gain)

    def sample(self, points: Array) -> Array:
        """Returns the trilinear interpolation (..., channels) at `points` (..., 3), repeating the faces."""
        shape = np.array(self.grid.shape)
        indices = self.grid.to_indices(points.reshape(-1, 3)).clip(0, shape - 1)
        lower = indices.astype(int).clip(max=(shape - 2).clip(0))
        k, j, i = (np.stack([1 - f, f]) for f in (indices - lower).T.astype(np.float32))
        weights = (k[:, None, None] * j[:, None] * i).reshape(8, -1).T
        strides = np.array([shape[1] * shape[2], shape[2], 1]) * (shape > 1)
        corners = self._rows.take((lower @ strides)[:, None] + _CELL_CORNERS @ strides, axis=0)
        values = weights[:, None] @ corners.astype(np.float32, copy=False)
        return self.standardize(values.reshape(*points.shape[:-1], -1))


class _Patch:
    """The vector of `field` at `point` plus `taps` (taps, 3), and its derivatives by an affine warp.

    A warp (4, 3) maps a tap's homogeneous offset to a subject point. `axes` (dimension, 3) are the
    displacements of one voxel along which the patch extends.
    """

    def __init__(self, field: _Field, point: Array, taps: Array, axes: Array, strain_weight: float) -> None:
        self._axes = axes
        self._taps = np.column_stack([taps, np.ones(len(taps))])
        values = field.sample(point + taps)
        self.shape = values.shape
        self.vector, length = _normalize_patches(values), np.linalg.norm(values - values.mean(0))
        offsets = axes[:, None] / 2
        gradients = field.sample(point + taps + offsets) - field.sample(point + taps - offsets)
        self._radius = np.linalg.norm(taps, axis=1).max()
        basis = (self._taps / [*[self._radius] * 3, 1]).astype(np.float32)
        jacobian = basis.T[:, None, :, None] * (gradients / (length + 1e-12))
        jacobian = (jacobian - jacobian.mean(2, keepdims=True)).reshape(4 * len(axes), -1)
        jacobian -= np.outer(jacobian @ self.vector, self.vector)
        self._jacobian, hessian = jacobian, (jacobian @ jacobian.T).astype(float)
        curvature = np.trace(hessian) / len(hessian) + 1e-12
        self._penalty = strain_weight * curvature * np.repeat([1, 1, 1, 0], len(axes))
        self._inverse_hessian = np.linalg.inv(hessian + np.diag(self._penalty + 1e-3 * curvature))

    def compute_vectors(self, field: _Field, warps: Array) -> Array:
        """Returns the unit vectors (count, length) of `field` under `warps` (count, 4, 3)."""
        return _normalize_patches(field.sample(self._taps @ warps))

    def refine_warps(self, field: _Field, warps: Array, iteration_count: int) -> tuple[Array, Array]:
        """Returns the best of the iterates from each of `warps` (count, 4, 3), and its vector of `field`."""
        best_warps, best_vectors = warps.copy(), self.compute_vectors(field, warps)
        vectors, scale = best_vectors, np.array([*[self._radius] * 3, 1])[:, None]
        for _ in range(iteration_count):
            strains = ((warps - np.eye(4, 3)) * scale) @ np.linalg.pinv(self._axes)
            # Noise shrinks the correlated part of a vector, and with it the step, by the score.
            gradients = vectors @ self._jacobian.T / (vectors @ self.vector).clip(0.2)[:, None]
            steps = (gradients + strains.reshape(len(warps), -1) * self._penalty) @ self._inverse_hessian
            steps = steps.reshape(len(warps), 4, -1).clip(-2, 2) @ self._axes / scale
            warps = warps - steps @ warps[:, :3]
            vectors = self.compute_vectors(field, warps)
            is_better = (vectors - best_vectors) @ self.vector > 1e-6
            best_warps[is_better], best_vectors[is_better] = warps[is_better], vectors[is_better]
        return best_warps, best_vectors


class PatchMatcher:
    """Matches points of `template` in `subject`. Points are LPS millimetres."""

    def __init__(
        self, template: Descriptors, subject: Descriptors, config: MatchingConfig | None = None
    ) -> None:
        self._config = config = config or MatchingConfig()
        self._voxel_size = max(
            float(side.grid.spacing[np.array(side.grid.shape) > 1].min()) for side in (template, subject)
        )
        coarse = [_pool_descriptors(side, self._voxel_size, config) for side in (template, subject)]
        self._fine, self._coarse = ([_Field(side) for side in pair] for pair in ((template, subject), coarse))
        self.heat_grid = grid = coarse[1].grid
        self._foreground = coarse[1].foreground
        is_extended = np.array(template.grid.shape) > 1
        self._axes = self._voxel_size * (template.grid.matrix[:3, :3] / template.grid.spacing).T[is_extended]
        # The search's taps are whole voxels of the subject, so that each is a shift of its flat array.
        offsets = np.rint(self._create_taps(*config.search_patch) @ np.linalg.inv(grid.matrix[:3, :3]).T)
        offsets = offsets.astype(int) * (np.array(grid.shape) > 1)
        self._search_taps = offsets @ grid.matrix[:3, :3].T
        self._search = _TranslationSearch(self._coarse[1].standardize(coarse[1].values), offsets)

    def find_candidates(self, point: Array, expected_point: Array | None = None) -> Candidates | None:
        """Returns the matches of the template's `point` (3,), or None in a constant region.

        The subject's `expected_point` (3,) is refined too, whatever the translation search finds.
        """
        config = self._config
        search_query = _normalize_patches(self._coarse[0].sample(point + self._search_taps))
        if not search_query.any():
            return None
        heat = self._search.correlate(search_query) * self._foreground
        starts = self._find_peaks(heat)
        if expected_point is not None:
            starts = np.vstack([expected_point, starts])
        warps = np.concatenate([np.tile(np.eye(3), (len(starts), 1, 1)), starts[:, None]], 1)
        patch = self._create_patch(self._coarse[0], point, config.coarse_patch)
        expected_vector = (
            None if expected_point is None else patch.compute_vectors(self._coarse[1], warps[:1])
        )
        warps, vectors = patch.refine_warps(self._coarse[1], warps, config.coarse_iteration_count)
        scores = ranks = vectors @ patch.vector
        if expected_point is not None:
            distances = np.linalg.norm(warps[:, 3] - expected_point, axis=1) / self._voxel_size
            ranks = scores - config.distance_weight * distances**2
        order = np.argsort(-ranks)
        order = order[self._suppress_neighbours(warps[order, 3])]
        best_warp = warps[order[:1]]
        for size in config.fine_patches:
            fine_patch = self._create_patch(self._fine[0], point, size)
            best_warp, _ = fine_patch.refine_warps(self._fine[1], best_warp, config.fine_iteration_count)
        return Candidates(
            np.vstack([best_warp[:, 3], warps[order[1:], 3]]),
            scores[order],
            patch.vector.reshape(patch.shape),
            vectors[order[0]].reshape(patch.shape),
            None if expected_vector is None else expected_vector.reshape(patch.shape),
            heat,
            config,
        )

    def _create_patch(self, field: _Field, point: Array, size: tuple[float, float]) -> _Patch:
        return _Patch(field, point, self._create_taps(*size), self._axes, self._config.strain_weight)

    def _create_taps(self, step: float, radius: float) -> Array:
        """Returns the offsets (taps, 3) in millimetres of a ball of `radius` steps of `step` voxels."""
        lattice = np.array(
            list(itertools.product(range(-int(radius), int(radius) + 1), repeat=len(self._axes)))
        )
        return np.asarray(step * lattice[np.linalg.norm(lattice, axis=1) <= radius] @ self._axes)

    def _find_peaks(self, heat: Array) -> Array:
        """Returns the points (count, 3) of the highest local maxima of `heat`."""
        maxima = heat.copy()
        for view in (np.moveaxis(maxima, axis, 0) for axis in range(3)):
            np.maximum(view[:-1], view[1:], out=view[:-1])
            np.maximum(view[1:], view[:-1], out=view[1:])
        indices = np.flatnonzero((heat == maxima) & (heat >= min(heat.max(), 1e-3)))
        indices = indices[np.argsort(-heat.ravel()[indices])]
        points = self.heat_grid.to_points(np.column_stack(np.unravel_index(indices, heat.shape)))
        return np.asarray(points[self._suppress_neighbours(points)])

    def _suppress_neighbours(self, points: Array) -> list[int]:
        """Returns the indices of the first `points` (N, 3) that are far from all earlier selected ones."""
        selected: list[int] = []
        is_distinct = np.ones(len(points), bool)
        while is_distinct.any() and len(selected) < self._config.candidate_count:
            selected.append(int(is_distinct.argmax()))
            distances = np.linalg.norm(points - points[selected[-1]], axis=1)
            is_distinct &= distances > self._config.min_alternative_distance * self._voxel_size
        return selected


class _TranslationSearch:
    """Correlates a patch with those of `values` (k, j, i, channels) at the voxel `offsets` (taps, 3)."""

    def __init__(self, values: Array, offsets: Array) -> None:
        self._shape, margins = values.shape[:3], np.abs(offsets).max(0)
        padded = np.pad(np.moveaxis(values, -1, 0), [(0, 0), *zip(margins, margins, strict=True)], "edge")
        self._padded_shape = shape = padded.shape[1:]
        self._channels = np.ascontiguousarray(padded).reshape(len(padded), -1)
        self._shifts = (offsets + margins) @ [shape[1] * shape[2], shape[2], 1]
        energy = self._sum_taps(np.square(self._channels).sum(0))
        variance = energy - sum(np.square(self._sum_taps(row)) for row in self._channels) / len(offsets)
        self._gain = np.where(variance > 1e-4 * energy, 1 / np.sqrt(variance.clip(1e-12)), 0)

    def correlate(self, query: Array) -> Array:
        """Returns the correlation (k, j, i) with the centred unit vector `query` (taps * channels,)."""
        weights = query.reshape(len(self._shifts), -1)
        margin = self._shifts.max()
        total = np.zeros(margin + self._channels.shape[1], np.float32)
        for start in range(0, self._channels.shape[1], _CHUNK_VOXEL_COUNT):
            products = weights @ self._channels[:, start : start + _CHUNK_VOXEL_COUNT]
            for first, row in zip((margin + start - self._shifts).tolist(), products, strict=True):
                total[first : first + len(row)] += row
        return np.asarray(self._crop(total[margin:]) * self._gain)

    def _sum_taps(self, row: Array) -> Array:
        total = np.zeros_like(row)
        for shift in self._shifts:
            total[: len(row) - shift] += row[shift:]
        return self._crop(total)

    def _crop(self, flat: Array) -> Array:
        return flat.reshape(self._padded_shape)[tuple(map(slice, self._shape))]


def _normalize_patches(patches: Array) -> Array:
    """Returns `patches` (..., taps, channels) as unit vectors with centred channels, or zeros if constant."""
    vectors = (patches - patches.mean(-2, keepdims=True)).reshape(*patches.shape[:-2], -1)
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 1e-2, lengths, np.float32(np.inf)))


def _pool_descriptors(descriptors: Descriptors, voxel_size: float, config: MatchingConfig) -> Descriptors:
    """Returns smoothed float32 `descriptors` at half the resolution, except across thick slices."""
    grid, values = descriptors.grid, descriptors.values
    steps = np.where((grid.spacing < 1.5 * voxel_size) & (np.array(grid.shape) > 3), 2, 1)
    shape = grid.shape // steps
    for axis in np.flatnonzero(steps > 1):
        view = np.moveaxis(values, axis, 0)[: 2 * shape[axis]]
        values = np.moveaxis(np.add(view[::2], view[1::2], dtype=np.result_type(values, np.int16)), 0, axis)
    values = np.ascontiguousarray(values, np.float32)
    for axis in np.flatnonzero(steps > 1):
        view = np.moveaxis(values, axis, 0)
        differences = config.smoothing_weight * np.diff(view, axis=0)
        view[:-1] += differences
        view[1:] -= differences
    foreground = descriptors.foreground[tuple(map(slice, (0, 0, 0), shape * steps, steps))]
    return Descriptors(values, foreground, grid.get_sublattice((steps - 1) / 2, steps, shape))
