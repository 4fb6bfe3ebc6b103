"""Inverts displacement fields by Newton's method."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import Config
from isareg.core.diagnostics import log_decision
from isareg.core.ops.displacement import convert_to_millimetres, convert_to_steps
from isareg.core.ops.filtering import apply_separable, create_sharpening_matrix, resize_volume
from isareg.core.ops.interpolation import create_affine_grid, sample_volume
from isareg.core.runtime.tensors import split_into_chunks, to_array, to_tensor
from isareg.data.grid import Array, Grid
from isareg.data.mapping import Mapping


@dataclass(frozen=True)
class InverseGridConfig:
    """Tolerances are in steps of the forward field's grid."""

    max_point_ratio: float = 2  # to the forward field's control points, and so the ratio of the files' sizes
    coarse_factor: float = 0.5  # the refinement of the grid on which the initial estimate is solved
    coarse_tolerance: float = 0.05
    fine_tolerance: float = 0.01  # well below the error of interpolating between the control points


def invert_mapping(mapping: Mapping, device: torch.device, config: Config) -> Mapping:
    """Returns the inverse of `mapping`, whose field must not fold, on a finer grid over the same box."""
    matrix = np.linalg.inv(mapping.matrix)
    if mapping.field is None:
        return Mapping(matrix, is_inverse=True)
    grid, settings = mapping.field.grid, InverseGridConfig()
    forward = convert_to_steps(mapping.field, device)
    solver = InverseSolver(forward, config)

    def solve_on_grid(target: Grid, estimate: Tensor, tolerance: float) -> Tensor:
        targets = create_affine_grid(np.linalg.solve(grid.matrix, target.matrix), target.shape, device)
        return solver.solve_displacements(targets, estimate, tolerance)

    coarse_grid = _refine_grid(grid, np.full(3, settings.coarse_factor))
    coarse = solve_on_grid(coarse_grid, -resize_volume(forward, grid, coarse_grid), settings.coarse_tolerance)
    fine_grid = _refine_grid(grid, _distribute_refinement(forward, settings.max_point_ratio))
    log_decision("inverse grid", " × ".join(map(str, fine_grid.shape[::-1])))
    inverse = solve_on_grid(fine_grid, resize_volume(coarse, coarse_grid, fine_grid), settings.fine_tolerance)
    filters = (create_sharpening_matrix(length, config.inversion.sharpening) for length in fine_grid.shape)
    inverse = apply_separable(inverse, [to_tensor(matrix, device) for matrix in filters])
    inverse *= to_tensor(grid.spacing / fine_grid.spacing, device).view(3, 1, 1, 1)
    return Mapping(matrix, convert_to_millimetres(inverse, fine_grid), is_inverse=True)


def _refine_grid(grid: Grid, factors: Array) -> Grid:
    """Returns the grid with the corners of `grid` and `factors` (3,) times its points, rounded down."""
    shape = np.array(grid.shape)
    lengths = np.where(shape > 1, np.floor(shape * factors).clip(min=2), 1)
    return grid.get_sublattice(0, (shape - 1).clip(min=1) / (lengths - 1).clip(min=1), lengths)


def _distribute_refinement(field: Tensor, product: float) -> Array:
    """Returns factors (3,) of at least 1 with this `product`, largest where `field` has most curvature."""
    # Across thick slices the second differences are far larger than within them.
    means = torch.stack([field.diff(2, axis).square().mean() for axis in (1, 2, 3)])
    curvatures = to_array(means.nan_to_num())  # an axis of one or two points has no second difference
    factors = np.sqrt(curvatures + 0.01 * curvatures.mean() + 1e-12, dtype=float)
    factors /= factors.max()
    for _ in range(40):  # a fixed-point iteration
        factors = np.maximum(1, factors * (product / factors.prod()) ** (1 / 3))
    return np.asarray(factors)


class InverseSolver:
    """Solves x + `forward`(x) = y for a field (3, k, j, i) in grid steps."""

    def __init__(self, forward: Tensor, config: Config) -> None:
        self._forward, self._config = forward, config.inversion
        self._chunk_size = config.chunks.inversion_points
        columns = [
            torch.gradient(forward, dim=axis)[0] if forward.shape[axis] > 1 else torch.zeros_like(forward)
            for axis in (1, 2, 3)
        ]
        for axis, column in enumerate(columns):
            column[axis] += 1
        # Row n of the adjugate is the cross product of the other two columns.
        adjugate = forward.new_empty(3, *forward.shape)
        for row, n in itertools.product(range(3), repeat=2):
            a, b = columns[row - 2], columns[row - 1]
            torch.mul(a[n - 2], b[n - 1], out=adjugate[row, n]).addcmul_(a[n - 1], b[n - 2], value=-1)
        adjugate /= (adjugate[0] * columns[0]).sum(0).clamp_(min=self._config.min_jacobian)
        self._inverse_jacobians = adjugate.flatten(2).permute(2, 0, 1).contiguous()

    def solve_displacements(self, targets: Tensor, guess: Tensor, tolerance: float | None = None) -> Tensor:
        """Returns x - y for each y in `targets` (3, ...), starting from `guess`, which may be overwritten.

        `tolerance`, in grid steps, replaces the configured one.
        """
        targets, solution = targets.flatten(1), guess.flatten(1)
        tolerance = tolerance or self._config.tolerance
        for chunk in split_into_chunks(solution.shape[1], self._chunk_size, targets.device):
            solution[:, chunk] = self._solve_chunk(targets[:, chunk], solution[:, chunk], tolerance)
        return solution.view(guess.shape)

    def _solve_chunk(self, targets: Tensor, guess: Tensor, tolerance: float) -> Tensor:
        config, (_, k, j, i) = self._config, self._forward.shape
        last_index = to_tensor([[k - 1], [j - 1], [i - 1]], targets.device)
        offsets = solution = guess.clone()
        residuals = offsets + sample_volume(self._forward, targets + offsets)
        errors = residuals.square().sum(0)
        unsolved = torch.arange(len(errors), device=errors.device)
        damping = torch.ones_like(errors)
        for _ in range(config.iteration_count):
            active = (errors > tolerance**2).nonzero()[:, 0]
            if len(active) == 0:
                break
            unsolved, errors, damping = unsolved[active], errors[active], damping[active]
            targets, offsets, residuals = (
                x.gather(1, active.expand(3, -1)) for x in (targets, offsets, residuals)
            )
            nearest = (targets + offsets).round_().clamp_(min=0).minimum(last_index).int()
            rows = (nearest[0] * j + nearest[1]) * i + nearest[2]
            inverses = self._inverse_jacobians.index_select(0, rows).permute(1, 2, 0)
            step = (inverses[:, 0] * residuals[0]).addcmul_(inverses[:, 1], residuals[1])
            step.addcmul_(inverses[:, 2], residuals[2])
            trial = offsets - step * damping
            trial_residuals = trial + sample_volume(self._forward, targets + trial)
            trial_errors = trial_residuals.square().sum(0)
            is_accepted = trial_errors < errors
            offsets = torch.where(is_accepted, trial, offsets)
            residuals = torch.where(is_accepted, trial_residuals, residuals)
            errors = torch.minimum(errors, trial_errors)
            damping = torch.where(
                is_accepted, (damping * config.step_growth).clamp(max=1), damping * config.step_shrinkage
            )
            solution.scatter_(1, unsolved.expand(3, -1), offsets)
        return solution
