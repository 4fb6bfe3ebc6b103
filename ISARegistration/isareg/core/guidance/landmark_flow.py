"""Corrects a field so that it maps each landmark of the template onto the subject's.

Each step has one compactly supported kernel, and removes only the part of each residual that is too long for
the next, narrower kernel. The correction around a landmark therefore extends in proportion to that landmark's
own error, and is zero beyond. The steps act on the field's values, so the field is never resampled.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
from torch import Tensor

from isareg.core.diagnostics import log_decision
from isareg.core.guidance.config import LandmarkFlowConfig
from isareg.core.ops.filtering import apply_separable
from isareg.core.ops.interpolation import create_index_grid, sample_volume
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.grid import Array, Grid, transform_points

_KERNEL_RADIUS = 3  # of the triweight kernel, in standard deviations


def follow_landmarks(
    steps: Tensor,
    grid: Grid,
    matrix: Array,
    landmarks: Array,
    config: LandmarkFlowConfig,
    unfold: Callable[[Tensor], Tensor],
) -> Tensor:
    """Returns `steps` (3, k, j, i), the field on `grid` before `matrix`, corrected for `landmarks` (N, 2, 3).

    `steps` may be overwritten. `unfold` removes the folds of such a field.
    """
    sources = to_tensor(grid.to_indices(landmarks[:, 0]).T, steps.device)
    targets = grid.to_indices(transform_points(np.linalg.inv(matrix), landmarks[:, 1]))
    indices, spacing = create_index_grid(grid.shape, steps.device), grid.spacing / np.median(grid.spacing)

    def compute_residuals() -> tuple[Array, Array]:
        residuals = targets - to_array(sources + sample_volume(steps, sources)).T
        return residuals, np.linalg.norm(residuals * spacing, axis=1)

    def reduce_residuals(sigma: float, tolerance: float) -> None:
        residuals, distances = compute_residuals()
        fractions = (distances - tolerance).clip(0, config.max_step * sigma) / (distances + 1e-12)
        sigmas = np.maximum(sigma / spacing, config.min_sigma)
        _apply_step(steps, indices, targets - residuals, residuals * fractions[:, None], sigmas, config)

    for width in config.pass_widths:
        ratio, min_sigma = width * config.sigma_ratio, width * config.min_sigma
        sigma = ratio * compute_residuals()[1].max()
        log_decision("guide landmarks", "flow", initial_sigma=sigma)
        while (sigma := sigma * config.sigma_decay) > min_sigma:
            reduce_residuals(sigma, sigma / ratio)
        for _ in range(config.final_step_count):
            if compute_residuals()[1].max() < config.tolerance:
                break
            reduce_residuals(min_sigma, config.tolerance / 2)
        steps = unfold(steps)
        if compute_residuals()[1].max() < config.pass_tolerance:
            break
    return steps


def _apply_step(
    steps: Tensor,
    indices: Tensor,
    positions: Array,
    vectors: Array,
    sigmas: Array,
    config: LandmarkFlowConfig,
) -> None:
    """Moves the points `indices` + `steps` near `positions` (N, 3) by about `vectors` (N, 3), in place.

    All are in steps of the field's grid, as are the kernel's `sigmas` (3,).
    """
    device, strides = steps.device, np.maximum(sigmas / config.kernel_samples_per_sigma, 1)
    radii = _KERNEL_RADIUS * sigmas / strides
    # The kernel is evaluated on a lattice with a border of zeros, which interpolation extends.
    low = positions.min(0) - (radii + 2) * strides
    shape = np.ceil((positions.max(0) - low) / strides + radii + 3).astype(int)
    kernels = [to_tensor(matrix, device) for matrix in map(_create_kernel_matrix, radii, shape)]
    samples, values = to_tensor(((positions - low) / strides).T, device), to_tensor(vectors.T, device)
    density = apply_separable(_splat_values(values.new_ones(1, len(positions)), samples, shape), kernels)
    velocity = apply_separable(
        _splat_values(values / sample_volume(density, samples), samples, shape), kernels
    )

    points = (indices + steps).flatten(1).sub_(to_tensor(low[:, None], device))
    points /= to_tensor(strides[:, None], device)
    moved = ((points > 0) & (points < to_tensor(shape[:, None] - 1, device))).all(0).nonzero()[:, 0]
    if len(moved):
        steps.view(3, -1).index_add_(1, moved, sample_volume(velocity, points.index_select(1, moved)))


def _create_kernel_matrix(radius: float, length: int) -> Array:
    """Returns the convolution (length, length) with a triweight kernel of `radius` points."""
    offsets = np.arange(length)[:, None] - np.arange(length)
    return np.asarray((1 - (offsets / radius) ** 2).clip(min=0) ** 3)


def _splat_values(values: Tensor, indices: Tensor, shape: Array) -> Tensor:
    """Distributes `values` (channels, N) at `indices` (3, N) trilinearly over a volume of `shape`."""
    cells = indices.floor()
    fractions, (_, j, i) = indices - cells, shape.tolist()
    first = (cells[0].long() * j + cells[1].long()) * i + cells[2].long()
    volume, weights = values.new_zeros(len(values), *shape.tolist()), (1 - fractions, fractions)
    for a, b, c in itertools.product((0, 1), repeat=3):
        corner_values = values * (weights[a][0] * weights[b][1] * weights[c][2])
        volume.flatten(1).index_add_(1, first + (a * j + b) * i + c, corner_values)
    return volume
