"""Discrete optimization of a displacement field over a cost volume."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import DiscreteConfig
from isareg.core.ops.filtering import blur_volume
from isareg.core.ops.interpolation import create_index_grid
from isareg.core.runtime.tensors import to_tensor


def search_displacements(fixed: Tensor, moving: Tensor, radius: int, config: DiscreteConfig) -> Tensor:
    """Returns a smooth field (3, k, j, i), of up to `radius` cells along each axis, from `fixed` to `moving`.

    Both are descriptors (channels + 1, k, j, i) whose last channel is their coverage. Each cell takes the
    displacement of least cost, under a growing coupling to the smoothed field (Heinrich et al. 2014).
    """
    shape = fixed.shape[1:]
    radii = [min(radius, length - 1) for length in shape]
    widths = [2 * r + 1 for r in radii]
    costs = _compute_cost_volume(fixed, moving, radii, config)
    costs = blur_volume(costs, np.full(3, config.cost_sigma)).flatten(1).T.contiguous()
    labels = create_index_grid(widths, fixed.device).flatten(1) - to_tensor(radii, fixed.device)[:, None]
    squared_lengths, field = labels.square().sum(0), fixed.new_zeros(3, *shape)
    for coupling in config.couplings:
        total = torch.add(costs, squared_lengths, alpha=coupling)
        best = total.addmm_(field.flatten(1).T, labels, alpha=-2 * coupling).min(1).indices
        field = blur_volume(labels[:, best].view(3, *shape), np.full(3, config.field_sigma))
    return field


def _compute_cost_volume(fixed: Tensor, moving: Tensor, radii: list[int], config: DiscreteConfig) -> Tensor:
    """Returns squared distances (displacements, k, j, i) relative to their mean, and 0 out of view."""
    shape, overlap = fixed.shape[1:], fixed[-1] * moving[-1]

    def normalize_cells(descriptors: Tensor) -> tuple[Tensor, Tensor]:
        energy = descriptors[:-1].square().sum(0)
        gain = (energy + config.energy_offset * energy.sum() / (descriptors[-1].sum() + 1e-6) + 1e-12).rsqrt()
        return descriptors[:-1] * gain, (energy * gain.square())[None]

    (a, a_energy), (b, b_energy) = normalize_cells(fixed), normalize_cells(moving)
    mean = ((a - b).square().sum(0) * overlap).sum() / (overlap.sum() + 1e-6) + 1e-4
    # The less the volumes resemble each other, the less a true match lowers the cost.
    dissimilarity = mean * overlap.sum() / (((a_energy + b_energy) * overlap).sum() + 1e-6)
    outside_cost = mean * (config.outside_cost_slope * dissimilarity).clamp_(min=config.min_outside_cost)
    # |a - b|² less the cost out of view, as one dot product. Cells outside the overlap only follow others.
    ones = torch.ones_like(a_energy)
    left = torch.cat([-2 * a, ones, a_energy - outside_cost]) * (overlap / mean)
    right = torch.cat([b, b_energy, ones]) * moving[-1]
    right = functional.pad(right, [radius for radius in radii[::-1] for _ in range(2)])
    windows = right.unfold(1, shape[0], 1).unfold(2, shape[1], 1).unfold(3, shape[2], 1)
    costs = fixed.new_zeros(windows.shape[1:])
    for plane, plane_windows in zip(costs, windows.transpose(0, 1), strict=True):
        for channel, window in zip(left, plane_windows, strict=True):
            plane.addcmul_(window, channel)
    return costs.flatten(0, 2)
