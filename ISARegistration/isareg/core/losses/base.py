"""The interface of the objective function's terms."""

from __future__ import annotations

from typing import Protocol

from torch import Tensor

from isareg.core.ops.simplex import LocatedPoints


class LossTerm(Protocol):
    """One term of the objective that the optimizer sums."""

    def compute_value_and_gradient(self, displacement: Tensor, gradient: Tensor) -> Tensor:
        """Returns the scalar value at `displacement` (3, k, j, i), and adds its derivative to `gradient`."""


class DistanceTerm(Protocol):
    """One part of the distance between a sample of the fixed volume and a point of the moving one."""

    def linearize(self, points: LocatedPoints, chunk: slice) -> None:
        """Expands the moving volume to first order about `points`, for the samples `chunk`."""

    def compute_distance(self, steps: Tensor, chunk: slice, gradient: Tensor) -> Tensor:
        """Returns the distance at `steps` (3, samples) from those points. Adds half its `gradient`."""
