"""An initializer of the deformable stage: a discrete search over large displacements."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor

from isareg.core.config import DiscreteConfig
from isareg.core.diagnostics import log_decision
from isareg.core.isa.descriptors import correlate_descriptors
from isareg.core.ops.discrete import search_displacements
from isareg.core.ops.displacement import ControlGrid, Deformation
from isareg.core.ops.filtering import blur_volume, resize_volume
from isareg.core.ops.interpolation import warp_volume
from isareg.core.preprocessing.volume import compute_grid_at_scale, find_scale_within_budget
from isareg.core.runtime.tensors import to_tensor
from isareg.core.runtime.threads import run_in_parallel
from isareg.core.stages.base import DeformationCandidate, State


class DiscreteSearchStage:
    def run(self, state: State) -> State:
        pyramid, config = state.pyramid, state.pyramid.config.discrete
        if not config.passes:
            return state
        reference = pyramid.fixed.downsample(
            find_scale_within_budget(pyramid.fixed.grid, config.voxel_budget, pyramid.fixed.scale)
        )
        scale = reference.scale * config.downsampling
        grid = compute_grid_at_scale(reference.grid, scale)

        def describe_side(is_moving: bool) -> Tensor:
            volume, matrix = (pyramid.moving, state.matrix) if is_moving else (pyramid.fixed, np.eye(4))
            descriptors = pyramid.compute_search_descriptors(
                volume, reference, reference.grid.apply_matrix(matrix)
            )
            return resize_volume(descriptors, reference.grid, grid)

        fixed, moving = run_in_parallel(describe_side, (False, True), reference.device)
        steps = fixed.new_zeros(3, *grid.shape)
        pose_correlation = None
        for cell_budget, radius in config.passes:
            cell_scale = find_scale_within_budget(grid, cell_budget, reference.scale * config.min_cell_width)
            cells = compute_grid_at_scale(grid, cell_scale)
            fixed_cells, moving_cells = (
                resize_volume(s, grid, cells) for s in (fixed, warp_volume(moving, steps))
            )
            if pose_correlation is None:  # later passes compare deformed cells
                pose_correlation = correlate_descriptors(fixed_cells, moving_cells)
                log_decision("descriptors", "compared", correlation=pose_correlation)
            update = resize_volume(
                _search_both_directions(fixed_cells, moving_cells, radius, config), cells, grid
            )
            update = update * to_tensor(cells.spacing / grid.spacing, update.device).view(3, 1, 1, 1)
            steps = update + warp_volume(steps, update)
        steps = blur_volume(steps, config.final_sigma * cells.spacing / grid.spacing)
        field = steps * to_tensor(grid.spacing / scale, steps.device).view(3, 1, 1, 1)
        deformation = Deformation(field, field, ControlGrid(grid, scale, np.ones(3, int)))
        candidates = (*state.candidates, DeformationCandidate("discrete search", deformation))
        return replace(state, candidates=candidates, pose_correlation=pose_correlation)


def _search_both_directions(fixed: Tensor, moving: Tensor, radius: int, config: DiscreteConfig) -> Tensor:
    """Returns the mean of the forward field and the backward field's inverse."""
    forward, backward = run_in_parallel(
        lambda pair: search_displacements(*pair, radius, config),
        ((fixed, moving), (moving, fixed)),
        fixed.device,
    )
    for _ in range(config.symmetrization_count):
        forward, backward = (
            (forward - warp_volume(backward, forward)) / 2,
            (backward - warp_volume(forward, backward)) / 2,
        )
    return forward
