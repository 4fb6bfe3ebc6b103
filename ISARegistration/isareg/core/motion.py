"""Rigid registration of frames that share a grid and nearly share a pose, in milliseconds per frame.

Each block of voxels is regressed on the same block of the fixed frame, so that shading and changes of
contrast cancel. Inverse compositional Gauss-Newton steps minimize the weighted residuals, from
coarse to fine. This needs neither features nor torch, whose import alone outlasts a short series.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from isareg.data.grid import Array, Grid, transform_points
from isareg.spatial.resampling import estimate_background_value


@dataclass(frozen=True)
class MotionConfig:
    max_voxels: int = 600_000  # of the finest level
    coarsest_length: int = 16  # in voxels, along the longest axis
    min_decimated_length: int = 7  # in voxels, along any axis
    min_free_length: int = 4  # in voxels; there is no motion along a shorter axis
    block_voxels: int = 343
    fine_block_count: int = 72
    coarse_block_count: int = 14
    max_iterations: int = 30
    max_step_factor: float = 8.0  # times the Gauss-Newton step
    fine_tolerance: float = 5e-3  # the last step, in voxels of the level
    coarse_tolerance: float = 5e-2
    min_correlation: float = 0.7  # of the median block; below it a frame is doubtful


class RigidEstimator:
    """Aligns frames with the 3D image `fixed`, on whose grid they lie. Safe to share between threads."""

    def __init__(self, fixed: sitk.Image, config: MotionConfig | None = None) -> None:
        self._config = config or MotionConfig()
        grid = Grid.from_image(fixed)
        self._strides = _plan_strides(grid, self._config)
        self._levels: list[_Level] = []
        for strides, voxels in zip(self._strides, self._build_pyramid(fixed), strict=True):
            grid = grid.get_sublattice(0, strides, voxels.shape)
            self._levels.append(_Level(voxels, grid, self._config, is_finest=not self._levels))

    def align(self, frame: sitk.Image) -> tuple[Array, bool]:
        """Returns the matrix (4, 4) from fixed points to `frame` points, and whether it is doubtful."""
        matrix, correlation = np.eye(4), 0.0
        for level, voxels in reversed(list(zip(self._levels, self._build_pyramid(frame), strict=True))):
            matrix, correlation = level.refine(voxels, matrix)
        return matrix, correlation < self._config.min_correlation

    def _build_pyramid(self, image: sitk.Image) -> list[Array]:
        """The voxels (k, j, i) of each level, from fine to coarse."""
        background = estimate_background_value(image)
        voxels = sitk.GetArrayViewFromImage(image).astype(np.float32)
        voxels[~np.isfinite(voxels)] = background
        pyramid = []
        for strides in self._strides:
            for axis in np.flatnonzero(strides > 1):
                blurred = ndimage.gaussian_filter1d(
                    voxels, strides[axis] / 2, axis, mode="nearest", truncate=3
                )
                voxels = blurred.take(range(0, voxels.shape[axis], strides[axis]), axis)
            pyramid.append(voxels)
        return pyramid


def _plan_strides(grid: Grid, config: MotionConfig) -> list[Array]:
    """The strides (3,) by which each level decimates the one before it, starting from `grid`."""
    shape, spacing = np.array(grid.shape), grid.spacing
    plan = [np.ones(3, int)]
    while shape.max() > 1.5 * config.coarsest_length:
        is_long = shape >= 2 * config.min_decimated_length
        strides = np.where(is_long & (spacing < 2 * spacing[is_long].min()), 2, 1)
        if shape.prod() > config.max_voxels:
            plan[0] = plan[0] * strides
        else:
            plan.append(strides)
        shape, spacing = -(-shape // strides), spacing * strides
    return plan


class _Level:
    """The fixed frame's most textured blocks at one resolution. Arrays are (blocks, samples, ...)."""

    def __init__(self, voxels: Array, grid: Grid, config: MotionConfig, *, is_finest: bool) -> None:
        self._grid, self._config = grid, config
        self._free_axes = np.flatnonzero(np.array(grid.shape) >= config.min_free_length)
        block_count = config.fine_block_count if is_finest else config.coarse_block_count
        self._indices = self._select_blocks(voxels, block_count)
        self._values = _sample(voxels, self._indices)
        steps = 0.25 * np.eye(3)[self._free_axes]
        differences = [_sample(voxels, self._indices + s) - _sample(voxels, self._indices - s) for s in steps]
        gradients = np.reshape(differences, (len(steps), *self._values.shape)) / 0.5
        self._generators = self._create_generators()
        in_indices = (np.linalg.inv(grid.matrix) @ self._generators @ grid.matrix)[:, self._free_axes]
        points = np.concatenate([self._indices, np.ones((*self._values.shape, 1))], axis=-1)
        self._jacobian = np.einsum("abs,pac,bsc->bsp", gradients, in_indices, points, optimize=True)
        tolerance = config.fine_tolerance if is_finest else config.coarse_tolerance
        self._tolerance_mm = tolerance * grid.spacing[self._free_axes].min(initial=np.inf)

    def refine(self, voxels: Array, matrix: Array) -> tuple[Array, float]:
        """Returns `matrix` optimized for the moving `voxels`, and the median block's absolute correlation."""
        grid, correlation = self._grid, 0.0
        previous_step, factor = None, 1.0
        for _ in range(self._config.max_iterations):
            indices = transform_points(np.linalg.solve(grid.matrix, matrix @ grid.matrix), self._indices)
            solution = self._solve_step(_sample(voxels, indices), self._compute_boundary_weights(indices))
            if solution is None:
                return matrix, 0.0
            step, correlation = solution
            if previous_step is not None:
                # Where the frames differ, the curvature is overestimated. The secant corrects for that.
                change = previous_step - step
                secant = (previous_step @ change) / (change @ change + 1e-30)
                factor = float(
                    np.clip(factor * (secant if secant > 0 else 2), 1, self._config.max_step_factor)
                )
            update, previous_step = self._create_rigid_matrix(-factor * step), step
            matrix = matrix @ update
            if np.abs(transform_points(update, grid.corners) - grid.corners).max() < self._tolerance_mm:
                break
        return matrix, correlation

    def _solve_step(self, moving: Array, coverage: Array) -> tuple[Array, float] | None:
        """One Gauss-Newton step and the current correlation, or None if no block has contrast."""
        fractions = coverage / (coverage.sum(axis=1, keepdims=True) + 1e-9)
        fixed, centred = (v - (fractions * v).sum(axis=1, keepdims=True) for v in (self._values, moving))
        fixed_variance, moving_variance = ((fractions * v**2).sum(axis=1) for v in (fixed, centred))
        is_valid = (coverage.mean(axis=1) > 0.1) & (fixed_variance > 1e-9 * fixed_variance.max())
        is_valid &= moving_variance > 1e-12 * np.abs(moving).max() ** 2
        if not is_valid.any():
            return None
        regressors = fractions * fixed / np.where(is_valid, fixed_variance, np.inf)[:, None]
        gains = (regressors * centred).sum(axis=1)
        residuals = centred - gains[:, None] * fixed
        variances = (fractions * residuals**2).sum(axis=1)
        # A block that fits badly counts less. The median keeps one that fits perfectly from dominating.
        scales = variances + np.median(variances[is_valid]) + 1e-9 * moving_variance.max()
        # The regression absorbs the part of the Jacobian that is an offset or a multiple of the block.
        jacobian = self._jacobian - fractions[:, None] @ self._jacobian
        jacobian -= fixed[..., None] * (regressors[:, None] @ self._jacobian)
        roots = np.sqrt(coverage / scales[:, None])
        rows = (jacobian * (roots * gains[:, None])[..., None]).reshape(moving.size, -1)
        step = np.linalg.lstsq(rows.T @ rows, (roots * residuals).ravel() @ rows, rcond=1e-9)[0]
        explained = 1 - variances[is_valid] / moving_variance[is_valid]
        return step, float(np.median(np.sqrt(explained.clip(min=0)))) if is_valid.mean() > 0.25 else 0.0

    def _select_blocks(self, voxels: Array, block_count: int) -> Array:
        """The indices (blocks, samples, 3) of the blocks of highest variance, inside the outermost voxels."""
        length = round(self._config.block_voxels ** (1 / max(len(self._free_axes), 1)))
        ranges = []
        for axis, size in enumerate(voxels.shape):
            margin = int(axis in self._free_axes)
            width = min(length, size - 2) if margin else 1
            starts = np.linspace(margin, size - margin - width, -(-(size - 2 * margin) // width)).round()
            ranges.append(starts.astype(int)[:, None] + np.arange(width))
        k, j, i = ranges
        lattice = np.broadcast_arrays(
            k[:, None, None, :, None, None], j[:, None, None, :, None], i[:, None, None, :]
        )
        blocks = np.stack(lattice, axis=-1).reshape(len(k) * len(j) * len(i), -1, 3)
        variances = voxels[*np.moveaxis(blocks, -1, 0)].var(axis=1, dtype=np.float64)
        order = np.argsort(-variances, kind="stable")[: max(np.count_nonzero(variances), 1)]
        return np.asarray(blocks[order[:block_count]], float)

    def _compute_boundary_weights(self, indices: Array) -> Array:
        """From 1 where the interpolation kernel is inside the grid to 0 at its outermost voxels."""
        weights = np.ones(indices.shape[:-1])
        for axis in self._free_axes:
            weights *= np.minimum(indices[..., axis], self._grid.shape[axis] - 1 - indices[..., axis]).clip(
                0, 1
            )
        return weights

    def _create_generators(self) -> Array:
        """Translations and rotations (count, 4, 4) within the free axes, each of about 1 mm."""
        axes = np.linalg.qr(self._grid.matrix[:3, self._free_axes])[0].T
        radius = np.linalg.norm(self._grid.extent[self._free_axes]) / 4
        generators = [np.outer([*axis, 0], [0, 0, 0, 1]) for axis in axes]
        for first, second in itertools.combinations(axes, 2):
            generator = np.zeros((4, 4))
            generator[:3, :3] = (np.outer(first, second) - np.outer(second, first)) / radius
            generator[:3, 3] = -generator[:3, :3] @ self._grid.centre
            generators.append(generator)
        return np.reshape(generators, (-1, 4, 4))

    def _create_rigid_matrix(self, step: Array) -> Array:
        """The Cayley transform of the generators weighted by `step`, which is exactly rigid."""
        half = np.tensordot(step, self._generators, 1) / 2
        return np.asarray(np.linalg.solve(np.eye(4) - half, np.eye(4) + half))


def _sample(voxels: Array, indices: Array) -> Array:
    """`voxels` at `indices` (..., 3). With no prefilter the cubic B-spline blurs equally at any offset."""
    coordinates = np.moveaxis(indices, -1, 0)
    return np.asarray(
        ndimage.map_coordinates(voxels, coordinates, np.float64, mode="mirror", prefilter=False)
    )
