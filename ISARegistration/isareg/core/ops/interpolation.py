"""Coordinate grids, and trilinear interpolation of volumes (channels, k, j, i)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.runtime.tensors import to_tensor
from isareg.data.grid import Array


def create_index_grid(shape: Sequence[int], device: torch.device) -> Tensor:
    """Returns each voxel's own index, (3, k, j, i)."""
    axes = [torch.arange(length, dtype=torch.float32, device=device) for length in shape]
    return torch.stack(torch.meshgrid(axes, indexing="ij"))


def apply_affine(matrix: Array, points: Tensor) -> Tensor:
    """Transforms `points` (3, ...) by the homogeneous `matrix` (4, 4)."""
    rows = to_tensor(matrix[:3], points.device)
    return torch.addmm(rows[:, 3:], rows[:, :3], points.flatten(1)).view(points.shape)


def create_affine_grid(matrix: Array, shape: Sequence[int], device: torch.device) -> Tensor:
    """Returns each voxel's index transformed by the homogeneous `matrix` (4, 4), as (3, k, j, i)."""
    rows = to_tensor(matrix[:3], device)
    k, j, i = (rows[:, axis, None] * torch.arange(n, device=device) for axis, n in enumerate(shape))
    return (k + rows[:, 3:])[:, :, None, None] + j[:, None, :, None] + i[:, None, None, :]


def sample_volume(volume: Tensor, indices: Tensor) -> Tensor:
    """Interpolates `volume` at fractional `indices` (3, ...). Returns (channels, ...)."""
    flat = indices.flatten(1)
    if volume.is_cpu:
        values = _sample_slices(volume, flat)
    else:
        lengths = to_tensor(list(volume.shape[1:]), volume.device)
        points = torch.add(1, flat.T, alpha=2).div_(lengths).sub_(1).flip(1)
        values = _sample_grid(volume[None], points[None, None, None])
    return values.view(len(volume), *indices.shape[1:])


def _sample_slices(volume: Tensor, indices: Tensor) -> Tensor:
    """Interpolates within two slices, and then between them. torch vectorizes only 2D sampling on a CPU.

    The slices are stacked into one tall image, whose float32 coordinates resolve 0.005 voxels or better.
    """
    channel_count, depth, height, width = volume.shape
    count, row_count = indices.shape[1], max(depth - 1, 1) * height
    fractions = indices[0].clamp(0, depth - 1)
    slices = fractions.floor().clamp_(max=max(depth - 2, 0))
    fractions -= slices
    # grid_sample is parallel only over the batch, so the points are split into one.
    batch_size = torch.get_num_threads()
    points = indices.new_empty(2, batch_size * math.ceil(count / batch_size))
    points[:, count:] = 0
    x, y = points[:, :count]
    torch.add(1 / width - 1, indices[2], alpha=2 / width, out=x)
    rows = indices[1].clamp(0, height - 1).add_(slices, alpha=height)
    torch.add(1 / row_count - 1, rows, alpha=2 / row_count, out=y)
    grid = points.T.view(batch_size, 1, -1, 2)
    image = volume.flatten(1, 2).expand(batch_size, -1, -1, -1)
    low, high = (_sample_grid(part, grid) for part in (image[:, :, :row_count], image[:, :, -row_count:]))
    low, high = (values.transpose(0, 1).reshape(channel_count, -1)[:, :count] for values in (low, high))
    return torch.lerp(low, high, fractions)


def _sample_grid(volume: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(volume, grid, padding_mode="border", align_corners=False)


def warp_volume(volume: Tensor, steps: Tensor) -> Tensor:
    """Returns `volume` at each voxel's index plus `steps` (3, k, j, i)."""
    return sample_volume(volume, create_index_grid(steps.shape[1:], steps.device).add_(steps))
