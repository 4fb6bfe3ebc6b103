"""Separable filtering and resizing of volumes (..., k, j, i)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.runtime.tensors import split_into_chunks, to_tensor
from isareg.data.grid import Array, Grid

_ANTIALIASING_SIGMA = 0.4  # about a voxel's full width at half maximum, as a standard deviation
_MATRIX_CACHE_SIZE = 64


def apply_separable(volume: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Applies one of `matrices` (new length, old length) along each of the last three axes of `volume`."""
    along_k, along_j, along_i = matrices
    volume = along_j @ (volume @ along_i.T)
    return (along_k @ volume.flatten(-2)).view(*volume.shape[:-3], -1, *volume.shape[-2:])


def multiply_matrices(matrices: Sequence[Array], device: torch.device) -> Tensor:
    """Multiplies `matrices` in torch. NumPy's BLAS threads would keep spinning on torch's cores."""
    return reduce(torch.matmul, (to_tensor(matrix, device) for matrix in matrices))


def create_interpolation_matrix(positions: Array, length: int) -> Array:
    """Returns the weights (positions, length) of linear interpolation, with the end values repeated."""
    distances = np.abs(np.clip(positions, 0, length - 1)[:, None] - np.arange(length))
    return np.asarray(np.maximum(0, 1 - distances))


def create_gaussian_matrix(sigma: float, length: int) -> Array:
    """Returns a Gaussian filter (length, length) of `sigma` voxels, with rows that sum to one."""
    kernel = np.exp(-0.5 * (np.arange(1 - length, length) / max(sigma, 1e-3)) ** 2)
    kernel[kernel < 1e-4] = 0  # tiny weights cause denormal numbers, which are slow
    weights = np.lib.stride_tricks.sliding_window_view(kernel, length)[::-1]
    return np.asarray(weights / weights.sum(1, keepdims=True))


def create_sharpening_matrix(length: int, strength: float) -> Array:
    """Returns a filter (length, length) that offsets the smoothing of linear interpolation."""
    matrix = np.eye(length)
    matrix[1:-1] -= strength * np.diff(matrix, 2, axis=0)
    return matrix


def blur_volume(volume: Tensor, sigmas: Array) -> Tensor:
    """Applies a Gaussian filter with `sigmas` (3,) in voxels."""
    axes = zip(sigmas.tolist(), volume.shape[-3:], strict=True)
    return apply_separable(volume, [_get_gaussian_tensor(*axis, volume.device) for axis in axes])


@lru_cache(_MATRIX_CACHE_SIZE)
def _get_gaussian_tensor(sigma: float, length: int, device: torch.device) -> Tensor:
    return to_tensor(create_gaussian_matrix(sigma, length), device)


def apply_binomial_filter(volume: Tensor, axes: Sequence[int], chunk_size: int) -> Tensor:
    """Applies (1, 2, 1) / 4 along `axes` of `volume` (k, j, i), in slabs of `chunk_size` voxels.

    On a large volume this is far cheaper than `blur_volume`.
    """
    if not axes:
        return volume
    margins = [int(axis in axes) for axis in (2, 2, 1, 1, 0, 0)]
    padded, result = functional.pad(volume[None], margins, mode="replicate")[0], torch.empty_like(volume)
    for chunk in split_into_chunks(len(volume), chunk_size / volume[0].numel(), volume.device):
        slab = padded[chunk.start : chunk.stop + 2 * margins[-1]]
        for axis in sorted([*axes, *axes]):
            length = slab.shape[axis] - 1
            slab = slab.narrow(axis, 0, length) + slab.narrow(axis, 1, length)
        torch.mul(slab, 0.25 ** len(axes), out=result[chunk])
    return result


def resize_volume(volume: Tensor, source: Grid, target: Grid) -> Tensor:
    """Resamples `volume` from `source` to `target`, which has the same axes, with antialiasing."""
    to_source = np.linalg.solve(source.matrix, target.matrix).round(9)
    if np.array_equal(to_source[:3, :3], np.eye(3)) and not (to_source[:3, 3] % 1).any():
        low = -to_source[:3, 3].astype(int)
        margins = np.column_stack([low, np.array(target.shape) - source.shape - low])[::-1]
        padded = functional.pad(
            volume.reshape(1, -1, *source.shape), margins.ravel().tolist(), mode="replicate"
        )
        return padded.view(*volume.shape[:-3], *target.shape)
    return apply_separable(volume, create_resize_matrices(source, target, volume.device))


def create_resize_matrices(source: Grid, target: Grid, device: torch.device) -> list[Tensor]:
    """Returns the matrices (new length, old length) that `resize_volume` applies along k, j and i."""
    to_source = np.linalg.solve(source.matrix, target.matrix).round(9)
    axes = zip(to_source[:3, 3], to_source.diagonal()[:3], source.shape, target.shape, strict=True)
    return [_get_resizing_tensor(*axis, device) for axis in axes]


@lru_cache(_MATRIX_CACHE_SIZE)
def _get_resizing_tensor(
    start: float, step: float, old_length: int, new_length: int, device: torch.device
) -> Tensor:
    factors = [create_interpolation_matrix(start + step * np.arange(new_length), old_length)]
    if step > 1:
        factors.append(create_gaussian_matrix(_ANTIALIASING_SIGMA * math.sqrt(step**2 - 1), old_length))
    return multiply_matrices(factors, device)


def inpaint_volume(values: Tensor, mask: Tensor, sigmas: Sequence[Array]) -> Tensor:
    """Replaces `values` (channels, k, j, i), where `mask` (1, k, j, i) is 0, by a smooth extrapolation.

    It is a normalized convolution by Gaussians of `sigmas`, each (3,) in voxels, from narrow to wide. A
    wider one counts only where the narrower ones reach no voxel of the mask.
    """
    weighted = torch.cat([values * mask, mask])
    total = sum(
        (blur_volume(weighted, sigma) * 0.02**n for n, sigma in enumerate(sigmas)), torch.zeros_like(weighted)
    )
    return torch.lerp(total[:-1] / (total[-1:] + 1e-12), values, mask)
