"""Values and derivatives of volumes (k, j, i, channels) at scattered points."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.runtime.tensors import to_tensor


@dataclass(frozen=True, eq=False)
class LocatedPoints:
    """The flat indices of the voxels that each point reads, and their weights."""

    vertices: Tensor  # (points, 4)
    vertex_weights: Tensor
    neighbors: Tensor  # (2, 3, points): after and before the nearest voxel, along each axis
    difference_weights: Tensor  # (3, points) convert differences to derivatives

    def sample_volume(self, volume: Tensor) -> Tensor:
        """Returns the interpolated values (points, channels)."""
        rows, weights = volume.flatten(0, 2), self.vertex_weights.to(volume.dtype)
        return functional.embedding_bag(self.vertices, rows, mode="sum", per_sample_weights=weights).float()

    def compute_differences(self, volume: Tensor) -> Tensor:
        """Returns the central differences (3, points, channels).

        The interpolant's own derivative would lead away from voxel centres, where noise is not averaged.
        """
        rows = volume.flatten(0, 2).squeeze(1)
        values = rows.index_select(0, self.neighbors.flatten()).view(*self.neighbors.shape, -1)
        return values[0].sub_(values[1]).float()


class SimplexInterpolator:
    """Linear interpolation between four voxels, which is half of what trilinear interpolation reads.

    The volumes have `shape`, and derivatives are by units of `tap_spacing` (3, 1) voxels.
    """

    def __init__(self, shape: Sequence[int], tap_spacing: Tensor) -> None:
        strides = [math.prod(shape[axis + 1 :]) * (shape[axis] > 1) for axis in range(3)]
        limits = [[n - 1 for n in shape], [max(n - 2, 0) for n in shape], strides]
        self._last_index, self._last_cell, self._strides = to_tensor(limits, tap_spacing.device)[..., None]
        self._diagonal, self._tap_spacing = sum(strides), tap_spacing

    def locate_points(self, indices: Tensor) -> LocatedPoints:
        """Locates fractional `indices` (3, points). Those outside the volume are moved onto its faces."""
        strides, fractions = self._strides, indices.clamp(min=0).clamp_(max=self._last_index)
        # float32 counts exactly to 16 million, which exceeds every preset's voxel budget.
        nearest = fractions.round()
        centre = (nearest * strides).sum(0)
        backward, forward = nearest.clamp(max=1), (self._last_index - nearest).clamp_(max=1)
        neighbors = torch.stack(
            [centre.addcmul(forward, strides), centre.addcmul(backward, strides, value=-1)]
        )
        difference_weights = self._tap_spacing / backward.add_(forward).clamp_(min=1)

        cells = fractions.floor().clamp_(max=self._last_cell)
        fractions -= cells
        # The simplex is the path across the cell that takes the axes in order of falling fraction.
        # Where two fractions are equal, the vertex between them has no weight.
        high, low = fractions.amax(0), fractions.amin(0)
        middle = fractions.sum(0).sub_(high).sub_(low)
        weights = torch.stack([1 - high, high - middle, middle - low, low], 1)
        start = cells.mul_(strides).sum(0)
        end = start + self._diagonal
        first_step = torch.eq(fractions, high, out=cells).mul_(strides).amax(0)
        last_step = torch.eq(fractions, low, out=cells).mul_(strides).amax(0)
        vertices = torch.stack([start, start + first_step, end - last_step, end], 1)
        return LocatedPoints(vertices.int(), weights, neighbors.int(), difference_weights)
