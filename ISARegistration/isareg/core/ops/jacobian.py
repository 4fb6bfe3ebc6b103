"""Finite differences and Jacobian determinants of displacement fields (3, k, j, i)."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def compute_determinant(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Returns the determinants (...) of the matrices with the columns `a`, `b` and `c` (3, ...)."""
    terms = [a[n] * (b[n - 2] * c[n - 1]).sub_(b[n - 1] * c[n - 2]) for n in range(3)]
    return terms[0].add_(terms[1]).add_(terms[2])


def get_stencil_views(volume: Tensor, axis: int) -> list[Tensor]:
    """Returns views of `volume` before, at and after each inner point along `axis`."""
    inner_count = max(0, volume.shape[axis] - 2)
    return [volume.narrow(axis, start if inner_count else 0, inner_count) for start in range(3)]


def compute_jacobian_columns(field: Tensor, spacing: Sequence[float]) -> list[Tensor]:
    """Returns the derivative (3, k, j, i) of x + `field`(x) along each axis, by central differences.

    `spacing` is the distance between points in the unit of `field`, which counts as constant on the faces.
    """
    columns = []
    for axis, step in enumerate(spacing):
        column = torch.zeros_like(field)
        previous, _, following = get_stencil_views(field, axis - 3)
        get_stencil_views(column, axis - 3)[1].copy_((following - previous) * (0.5 / step))
        column[axis] += 1
        columns.append(column)
    return columns
