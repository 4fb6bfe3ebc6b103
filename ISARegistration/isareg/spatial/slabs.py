"""Bounding boxes and slabs, with which large volumes are processed in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from isareg.data.grid import Array, Grid

# The temporary arrays of a slab this size stay in the processor's cache.
_SLAB_VOXEL_COUNT = 500_000


def split_into_slabs(shape: Sequence[int], min_depth: int = 1) -> list[slice]:
    """Return consecutive ranges of k for an array of `shape` (k, j, i). All but the last have `min_depth`."""
    depth = max(_SLAB_VOXEL_COUNT // math.prod(shape[1:]), min_depth)
    return [slice(start, min(start + depth, shape[0])) for start in range(0, shape[0], depth)]


def find_bounding_box(voxels: Array, background: float = 0) -> Array:
    """Return the first and last index (2, 3) of the finite `voxels` (k, j, i) that differ from `background`.

    The result has shape (0, 3) if there are none.
    """
    is_slice_occupied, projection = np.zeros(len(voxels), bool), np.zeros(voxels.shape[1:], bool)
    for slab in split_into_slabs(voxels.shape):
        mask = voxels[slab] != voxels.dtype.type(background)
        if voxels.dtype.kind == "f":
            mask &= np.isfinite(voxels[slab])
        is_slice_occupied[slab] = mask.any(axis=(1, 2))
        projection |= mask.any(axis=0)
    if not is_slice_occupied.any():
        return np.zeros((0, 3), int)
    profiles = is_slice_occupied, projection.any(axis=1), projection.any(axis=0)
    return np.transpose([np.flatnonzero(profile)[[0, -1]] for profile in profiles])


def crop_grid(grid: Grid, indices: Array) -> tuple[Grid, tuple[slice, ...]]:
    """Return the part of `grid` that holds `indices` (N, 3) with a margin of one voxel, and its slices."""
    start = np.maximum(np.floor(indices.min(axis=0)).astype(int) - 1, 0)
    stop = np.minimum(np.ceil(indices.max(axis=0)).astype(int) + 2, grid.shape)
    return grid.get_sublattice(start, 1, stop - start), tuple(map(slice, start, stop))


def get_slab_grid(grid: Grid, slab: slice) -> Grid:
    """Return the part of `grid` whose index k lies in `slab`."""
    return grid.get_sublattice((slab.start, 0, 0), 1, (slab.stop - slab.start, *grid.shape[1:]))
