"""Local optimization of a rigid or affine transform."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from isareg.core.losses.image import ImageLoss
from isareg.core.losses.warped import warp_pair
from isareg.core.ops.lbfgs import minimize_objective
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.grid import Array


def refine_affine(
    pyramid: Pyramid,
    matrix: Array,
    scales: Sequence[float],
    *,
    is_rigid: bool,
    iteration_count: int | None = None,
) -> Array:
    """Returns `matrix` (4, 4) optimized on each of `scales` in turn."""
    config = pyramid.config.linear
    for scale in scales:
        for _ in range(config.round_count):
            loss = ImageLoss(warp_pair(pyramid, pyramid.get_level(scale, "sparse"), matrix))
            update = _optimize_update(loss, iteration_count or config.iteration_count, is_rigid=is_rigid)
            if np.linalg.det(update) > config.min_determinant:
                matrix = matrix @ update
    return matrix


def _optimize_update(loss: ImageLoss, iteration_count: int, *, is_rigid: bool) -> Array:
    """Returns the matrix (4, 4), in millimetres, that moves the samples to the minimum of `loss`."""
    level, config = loss.level, loss.level.config.linear
    grid, scale, strain_weight = level.volume.grid, level.volume.scale, config.strain_weight
    total_weight = loss.weights.sum() + 1e-6
    fractions = loss.weights / total_weight
    centre = level.indices @ fractions
    offsets = (level.indices - centre[:, None]) * to_tensor(grid.spacing / scale, level.device)[:, None]
    points = torch.cat([offsets, torch.ones_like(offsets[:1])])

    generators = to_tensor(_create_generators(level.volume.tap_spacing > 0, is_rigid=is_rigid), level.device)
    strains = (generators[..., :3] + generators[..., :3].mT).flatten(1) / 2
    moments = torch.einsum("mab,bc,mac->m", generators, (points * fractions) @ points.T, generators)
    curvatures = config.curvature * moments + strain_weight * strains.square().sum(1)
    preconditioner = (curvatures + config.preconditioner_offset).rsqrt()[:, None]
    generators, strains = generators.flatten(1) * preconditioner, strains * preconditioner

    def compute_objective(variables: Tensor, *, is_exact: bool) -> tuple[Tensor, Tensor]:
        displacements = (variables @ generators).view(3, 4) @ points
        if is_exact:
            loss.linearize(displacements)
        value, by_sample = loss.compute_at_samples(displacements)
        strain = variables @ strains
        gradient = (
            generators @ (by_sample @ points.T).flatten() / total_weight + strain_weight * strains @ strain
        )
        return value / total_weight + strain_weight / 2 * strain @ strain, gradient

    start = generators.new_zeros(len(generators))
    solution = minimize_objective(
        compute_objective, start, iteration_count, config.trial_count, level.config.lbfgs, config.tolerance
    )
    update = np.eye(4)
    update[:3] += to_array(solution @ generators).reshape(3, 4)
    frame = level.to_millimetres.copy()
    frame[:3, 3] = grid.to_points(to_array(centre))
    update = frame @ update @ np.linalg.inv(frame)
    if is_rigid:
        mapped_centre = update @ frame[:, 3]
        left, _, right = np.linalg.svd(update[:3, :3])
        update[:3, :3] = left @ right
        update[:, 3] += mapped_centre - update @ frame[:, 3]
    return update


def _create_generators(free_axes: Array, *, is_rigid: bool) -> Array:
    """Returns a basis (count, 3, 4) of translations, rotations and, unless `is_rigid`, strains."""
    axes, unit = np.flatnonzero(free_axes), np.eye(4)
    generators = [np.outer(unit[a], unit[3]) for a in axes]
    for a, b in itertools.combinations_with_replacement(axes, 2):
        generator = np.outer(unit[a], unit[b])
        if a != b:
            generators.append(generator - generator.T)
        if not is_rigid:
            generators.append(generator + generator.T)
    return np.array(generators)[:, :3]
