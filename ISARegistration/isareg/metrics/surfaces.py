"""The surface voxels of labels, and the distances between two surfaces."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from isareg.concurrency import map_on_cores
from isareg.data.grid import Array, Grid
from isareg.spatial.slabs import split_into_slabs

_MAX_SAMPLE_COUNT = 20_000
_LEAF_SIZE = 64
_MIN_SLAB_DEPTH = 8  # each slab also reads the slice before and after it
_GROUP_SIZES = (512, 64, 8)
# A multiple of each group size. The temporary arrays of a chunk stay in the processor's cache.
_CHUNK_POINT_COUNT = 32_768


class SurfaceDistances(NamedTuple):
    """Between two surfaces, in millimetres: the mean over both, and the larger of the two directions."""

    mean: float
    percentile_95: float
    maximum: float


def find_surface_voxels(voxels: Array) -> dict[int, Array]:
    """Return by label the flat indices of the `voxels` (k, j, i) that share a face with another value.

    The edge of the array counts as another value, except along an axis of one voxel.
    """

    def find_in_slab(slab: slice) -> Iterable[tuple[int, Array]]:
        start = max(slab.start - 1, 0)
        is_surface = _compute_surface_mask(voxels[start : slab.stop + 1])
        labels = voxels[slab].ravel()
        indices = np.flatnonzero(is_surface[slab.start - start : slab.stop - start].ravel() & (labels != 0))
        indices = indices[np.argsort(labels.take(indices), kind="stable")]
        sorted_labels = labels.take(indices)
        starts = np.flatnonzero(sorted_labels != np.insert(sorted_labels[:-1], 0, 0))
        groups = np.split((indices + slab.start * voxels[0].size).astype(np.uint32), starts)[1:]
        return zip(sorted_labels[starts].tolist(), groups, strict=True)

    parts: dict[int, list[Array]] = {}
    for slab_groups in map_on_cores(find_in_slab, split_into_slabs(voxels.shape, _MIN_SLAB_DEPTH)):
        for label, group in slab_groups:
            parts.setdefault(label, []).append(group)
    return {label: np.concatenate(groups) for label, groups in parts.items()}


def build_surface_tree(flat_indices: Array, grid: Grid) -> KDTree:
    """Return a tree of the centres of the voxels `flat_indices` (N,) of `grid`, in millimetres.

    The points are rotated so that the grid's slices are parallel to split planes, which builds faster.
    """
    axes = np.linalg.qr(grid.matrix[:3, 2::-1], mode="r")[::-1, ::-1]
    points = np.empty((len(flat_indices), 3))
    for chunk in _split_into_chunks(len(points)):
        rows = flat_indices[chunk] // grid.shape[2]
        k = rows // grid.shape[1]
        indices = np.array([k, rows - k * grid.shape[1], flat_indices[chunk] - rows * grid.shape[2]], float)
        np.matmul(indices.T, axes.T, out=points[chunk])
    return KDTree(points, _LEAF_SIZE, compact_nodes=False, balanced_tree=False)


def compute_surface_distances(first: KDTree, second: KDTree) -> SurfaceDistances:
    """Return the distances between two surfaces. The maximum is exact; the others use a sample."""
    directions = (first, second), (second, first)
    samples = [target.query(_subsample_points(source.data))[0] for source, target in directions]
    maximum = max(distances.max() for distances in samples)
    for source, target in directions:
        if source.n > _MAX_SAMPLE_COUNT:
            maximum = _compute_directed_maximum(source, target, maximum)
    mean = np.average([distances.mean() for distances in samples], weights=[first.n, second.n])
    percentile = max(np.percentile(distances, 95) for distances in samples)
    return SurfaceDistances(float(mean), float(percentile), float(maximum))


def _compute_surface_mask(voxels: Array) -> Array:
    is_surface = np.zeros(voxels.shape, bool)
    values, mask = voxels.ravel(), is_surface.ravel()
    for axis in np.flatnonzero(np.array(voxels.shape) > 1):
        # A pair that wraps around the end of `axis` has both voxels on the array's edge.
        stride: int = is_surface.strides[axis]
        is_boundary = values[stride:] != values[:-stride]
        mask[stride:] |= is_boundary
        mask[:-stride] |= is_boundary
        np.moveaxis(is_surface, axis, 0)[[0, -1]] = True
    return is_surface


def _compute_directed_maximum(source: KDTree, target: KDTree, lower_bound: float) -> float:
    """Return the larger of `lower_bound` and the greatest distance from a point of `source` to `target`.

    Points that are consecutive in the tree's order are close together, and one of each group is queried. The
    distance to its nearest neighbour bounds that of the group's other points from above, and only those that
    could exceed the maximum so far go on to smaller groups.
    """
    indices = source.indices
    for group_size in _GROUP_SIZES:
        distances, neighbours = target.query(source.data[indices[::group_size]])
        lower_bound = distances.max(initial=lower_bound)
        is_candidate = np.empty(len(indices), bool)
        for chunk in _split_into_chunks(len(indices)):
            offsets = source.data.take(indices[chunk], axis=0)
            groups = slice(chunk.start // group_size, chunk.stop // group_size)
            offsets -= target.data[neighbours[groups]].repeat(group_size, axis=0)[: len(offsets)]
            is_candidate[chunk] = np.square(offsets, out=offsets) @ np.ones(3) > lower_bound**2
        indices = indices[is_candidate]
    return float(target.query(source.data[indices])[0].max(initial=lower_bound))


def _split_into_chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_POINT_COUNT) for start in range(0, count, _CHUNK_POINT_COUNT)]


def _subsample_points(points: Array) -> Array:
    """Return a deterministic sample of at most `_MAX_SAMPLE_COUNT` of `points` (N, 3)."""
    if len(points) <= _MAX_SAMPLE_COUNT:
        return points
    return points[np.sort(np.random.default_rng(0).choice(len(points), _MAX_SAMPLE_COUNT, replace=False))]
