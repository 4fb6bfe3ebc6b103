"""Resamples a large volume through a `SeparableTransform`, tile by tile.

The boundary rule is ITK's: a volume extends half a voxel beyond its outer centres.
"""

from __future__ import annotations

import itertools

import numpy as np
import SimpleITK as sitk

from isareg.concurrency import map_on_cores
from isareg.data.grid import Array, Grid
from isareg.spatial.separable import SeparableTransform

# A compact tile reads a compact part of the source, which stays in the processor's cache.
_TILE_SHAPE = (32, 64, 64)
_BOUND_MARGINS = np.array([[-0.01], [0.01]])  # in voxels, for the rounding of the indices


def warp_voxels(
    image: sitk.Image, grid: Grid, transform: sitk.Transform, is_nearest: bool, fill: float
) -> Array | None:
    """The finite voxels (k, j, i) of the scalar `image` on `grid`, interpolated linearly unless `is_nearest`.

    Returns None unless `transform` is separable on `grid`.
    """
    if (separable := SeparableTransform.from_transform(transform, grid)) is None:
        return None
    voxels, to_source = sitk.GetArrayViewFromImage(image), np.linalg.inv(Grid.from_image(image).matrix)
    # Single precision is exact to 1e-7 of the grid's size, but could select another nearest voxel than ITK.
    dtype = np.float64 if is_nearest else np.promote_types(voxels.dtype, np.float32)
    output = np.empty(grid.shape, voxels.dtype)
    fill = fill if voxels.dtype.kind == "f" else round(fill)
    shape = np.array(voxels.shape)

    def warp_tile(tile_start: tuple[int, ...]) -> None:
        tile = tuple(map(slice, tile_start, np.add(tile_start, _TILE_SHAPE)))
        low, high = separable.compute_bounds(tile, to_source) + _BOUND_MARGINS
        if (high < -0.5).any() or (low >= shape - 0.5).any():
            output[tile] = fill
            return
        start, last = np.clip([low, high], 0, shape - 1).astype(int)
        source = np.ascontiguousarray(voxels[tuple(map(slice, start, last + 2))])
        crossing_axes = np.flatnonzero((low < 0) | (high > shape - 1)).tolist()
        if not crossing_axes and source.min() == source.max():  # most tiles of a masked image or a label map
            output[tile] = source[0, 0, 0]
            return
        # The indices are relative to `source`. For the nearest voxel they are shifted, to be rounded down.
        shift, to_tile_source = 0.5 * is_nearest, to_source.copy()
        to_tile_source[:3, 3] += shift - start
        indices = separable.map_tile(tile, to_tile_source, dtype).reshape(3, -1)
        is_outside = np.zeros(indices.shape[1], bool)
        for axis in crossing_axes:
            length = source.shape[axis]
            is_outside |= (indices[axis] < shift - 0.5) | (indices[axis] >= length + shift - 0.5)
            indices[axis].clip(0, length - 1, out=indices[axis])
        values = _sample_voxels(source, indices, is_nearest)
        values[is_outside] = fill
        output[tile] = values.reshape(output[tile].shape)

    starts = itertools.product(*map(range, (0, 0, 0), grid.shape, _TILE_SHAPE))
    for _ in map_on_cores(warp_tile, starts):
        pass
    return output


def _sample_voxels(voxels: Array, indices: Array, is_nearest: bool) -> Array:
    """Samples the contiguous `voxels` at `indices` (3, N) within them, which it overwrites.

    If `is_nearest`, the indices are rounded down. Otherwise it interpolates, and rounds integer voxels.
    """
    floors = np.floor(indices, out=indices if is_nearest else None)
    strides = voxels.shape[1] * voxels.shape[2], voxels.shape[2], 1
    # Single precision holds integers up to 2 ** 24.
    offsets = (np.array(strides, np.float32 if voxels.size <= 2**24 else float) @ floors).astype(np.intp)
    if is_nearest:
        return np.asarray(voxels.take(offsets))
    flat, fractions = voxels.ravel().astype(indices.dtype), np.subtract(indices, floors, out=indices)

    def interpolate(axis: int, start: int) -> Array:
        if axis == 3:
            # A neighbor beyond the last voxel of an axis has a weight of zero, so any value will do.
            return np.asarray(flat[min(start, flat.size - 1) :].take(offsets, mode="clip"))
        first, second = interpolate(axis + 1, start), interpolate(axis + 1, start + strides[axis])
        second -= first
        second *= fractions[axis]
        return np.asarray(np.add(first, second, out=first))

    values = interpolate(0, 0)
    return values if voxels.dtype.kind == "f" else np.rint(values, out=values)
