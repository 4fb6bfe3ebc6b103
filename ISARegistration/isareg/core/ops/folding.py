"""Makes a displacement field (3, k, j, i), in grid steps, invertible everywhere."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import Config, FinalizationConfig
from isareg.core.diagnostics import log_decision
from isareg.core.ops.filtering import apply_separable, blur_volume, create_interpolation_matrix
from isareg.core.ops.jacobian import compute_determinant
from isareg.core.runtime.tensors import split_into_chunks, to_array, to_tensor
from isareg.data.grid import Grid

_CORNERS = list(itertools.product((0, 1), repeat=3))


def taper_displacement(field: Tensor, grid: Grid, config: FinalizationConfig) -> tuple[Tensor, Grid]:
    """Extends `field` and its `grid` by a margin across which the displacement falls to zero."""
    matrices, starts = [], []
    for axis, length in enumerate(grid.shape):
        # The margin must be wider than the displacement across the face, or it would fold.
        across = to_array(torch.stack([field[axis].select(axis, end).abs().max() for end in (0, -1)]))
        low, high = np.ceil(config.taper_margin * across).astype(int) + 2
        positions = np.arange(-low, length + high)
        weights = np.interp(positions, [-low, 0, length - 1, length + high - 1], [0, 1, 1, 0])
        matrix = create_interpolation_matrix(positions, length) * weights[:, None]
        matrices.append(to_tensor(matrix, field.device))
        starts.append(-low)
    field = apply_separable(field, matrices)
    return field, grid.get_sublattice(starts, 1, field.shape[1:])


def remove_folding(field: Tensor, config: Config) -> Tensor:
    """Smooths `field`, possibly in place, around each cell whose Jacobian determinant is too small.

    Few cells are relaxed one by one. Many are blended with an ever smoother field, which bounds the work.
    """
    sigma = 1.0
    while len(cells := _relax_cells(field, _find_folded_cells(field, config), config.finalization)):
        log_decision("unfolding", "smoothing regions", cell_count=len(cells), sigma=sigma)
        sigmas, indicator = np.full(3, sigma), torch.zeros_like(field[0])
        indicator.view(-1)[cells] = 1
        region = (blur_volume(indicator, sigmas) > 0.02 / sigma**3).float()
        weights = blur_volume(region, sigmas).mul_(1.5).clamp_(max=1)
        # Once sigma exceeds the grid, the smooth field is 0, so the loop ends. The faces stay at zero.
        smooth = blur_volume(field, sigmas) * max(0.0, 1 - (sigma / max(field.shape)) ** 2)
        field = functional.pad(field.lerp(smooth, weights)[:, 1:-1, 1:-1, 1:-1], [1] * 6)
        sigma *= config.finalization.unfolding_sigma_growth
    return field


def _find_folded_cells(field: Tensor, config: Config) -> Tensor:
    """Returns the flat index of the first corner of each cell whose determinant is below the minimum."""
    _, k, j, i = field.shape
    slabs = (
        [field[:, chunk.start + a : chunk.stop + a, b : j - 1 + b, c : i - 1 + c] for a, b, c in _CORNERS]
        for chunk in split_into_chunks(k - 1, config.chunks.jacobian_cells / (j * i), field.device)
    )
    determinants = torch.cat([_compute_min_determinant(slab) for slab in slabs])
    cell_k, cell_j, cell_i = (determinants < config.finalization.min_jacobian).nonzero().T
    return torch.add((cell_k * j + cell_j) * i, cell_i)


def _relax_cells(field: Tensor, cells: Tensor, config: FinalizationConfig) -> Tensor:
    """Moves the corners of `cells` towards their neighbours' mean, in place. Returns those still folded."""
    _, k, j, i = field.shape
    flat, offsets = field.view(3, -1), [a * j * i + b * i + c for a, b, c in _CORNERS]
    corners = torch.tensor(offsets, device=field.device)
    neighbors = torch.tensor([1, -1, i, -i, j * i, -j * i], device=field.device)
    is_inner = torch.zeros(k, j, i, dtype=torch.bool, device=field.device)
    is_inner[1:-1, 1:-1, 1:-1] = True
    cell_budget = config.unfolding_cell_budget
    for sweep in range(config.unfolding_sweep_count):
        if not 0 < len(cells) * config.unfolding_min_sweep_count < cell_budget:
            break
        active = torch.unique(cells[:, None] + corners)
        for _ in range(sweep // config.unfolding_growth_period):  # persistent folds get a wider region
            active = active[is_inner.flatten()[active]]
            active = torch.unique(torch.cat([active, (active[:, None] + neighbors).flatten()]))
        active = active[is_inner.flatten()[active]]
        means = flat[:, active[:, None] + neighbors].mean(2)
        flat[:, active] = flat[:, active].lerp(means, config.unfolding_rate)
        cells = torch.unique(torch.cat([cells, (active[:, None] - corners).flatten()]))
        cell_budget -= len(cells)
        cells = cells[
            _compute_min_determinant([flat[:, cells + offset] for offset in offsets]) < config.min_jacobian
        ]
    return cells


def _compute_min_determinant(corners: Sequence[Tensor]) -> Tensor:
    """Returns each cell's least Jacobian determinant, from the displacements (3, ...) at its 8 `corners`."""
    edges = {}
    for axis, bit in enumerate((4, 2, 1)):
        for corner in range(8):
            if not corner & bit:
                edge = corners[corner | bit] - corners[corner]
                edge[axis] += 1
                edges[axis, corner] = edges[axis, corner | bit] = edge
    minimum = torch.full_like(corners[0][0], torch.inf)
    for corner in range(8):
        torch.minimum(minimum, compute_determinant(*(edges[axis, corner] for axis in range(3))), out=minimum)
    return minimum
