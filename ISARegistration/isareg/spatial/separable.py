"""Evaluates a transform on a grid by separable interpolation, many times faster than ITK does.

This applies to one displacement field between linear transforms, if its axes are parallel to the grid's.
The boundary rule is ITK's: a field extends half a voxel beyond its outer nodes, and is zero further out.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import starmap

import numpy as np
import SimpleITK as sitk
from numpy.typing import DTypeLike

from isareg.data.grid import Array, Grid
from isareg.spatial.composition import compose_transforms, compute_affine_matrix, decompose_transform

type Tile = tuple[slice, ...]

_PARALLEL_TOLERANCE = 1e-4  # in voxels of the field, across the whole grid


@dataclass(frozen=True, eq=False)
class SeparableTransform:
    """A transform `outer(y + field(y))` with `y = inner(x)`, at the voxels x of `grid`."""

    grid: Grid
    outer: Array  # (4, 4)
    inner: Array  # (4, 4)
    field: sitk.Image  # owns the memory of `vectors`
    vectors: Array  # (k, j, i, 3): the field's nodes, with the axes in the order of those of `grid`
    positions: tuple[Array, ...]  # for each axis of `grid`, its voxels' continuous indices in the field

    @classmethod
    def from_transform(cls, transform: sitk.Transform, grid: Grid) -> SeparableTransform | None:
        """Return None unless `transform` consists of linear parts and one field parallel to `grid`."""
        parts = decompose_transform(transform)
        warp_indices = [index for index, part in enumerate(parts) if not part.IsLinear()]
        if len(warp_indices) != 1 or not isinstance(parts[warp_indices[0]], sitk.DisplacementFieldTransform):
            return None
        outer_parts, (warp, *inner_parts) = parts[: warp_indices[0]], parts[warp_indices[0] :]
        outer, inner = (compute_affine_matrix(compose_transforms(p)) for p in (outer_parts, inner_parts))
        field = warp.GetDisplacementField()
        to_field = np.linalg.solve(Grid.from_image(field).matrix, inner @ grid.matrix)
        spans = np.abs(to_field[:3, :3]) * grid.shape
        field_axes = spans.argmax(axis=0)
        if len(set(field_axes)) < 3 or (spans.sum(axis=0) - spans.max(axis=0)).max() > _PARALLEL_TOLERANCE:
            return None
        positions = tuple(
            to_field[field_axis, 3] + to_field[field_axis, axis] * np.arange(grid.shape[axis])
            for axis, field_axis in enumerate(field_axes)
        )
        # Taking a view can replace an image's buffer, so threads must not take their own.
        vectors = sitk.GetArrayViewFromImage(field).transpose(*field_axes, 3)
        return cls(grid, outer, inner, field, vectors, positions)

    def map_tile(self, tile: Tile, matrix: Array, dtype: DTypeLike) -> Array:
        """Return the images (3, k, j, i) of the voxels `tile`, transformed further by `matrix` (4, 4)."""
        matrix = matrix @ self.outer
        return self._evaluate(tile, matrix @ self.inner @ self.grid.matrix, matrix, dtype)

    def compute_bounds(self, tile: Tile, matrix: Array) -> Array:
        """Return a lower and an upper bound (2, 3) of `map_tile(tile, matrix)`, from the field's nodes."""
        matrix = matrix @ self.outer
        ends = np.array(
            [part.indices(length)[:2] for part, length in zip(tile, self.grid.shape, strict=True)]
        )
        index_matrix = (matrix @ self.inner @ self.grid.matrix)[:3]
        affine_terms = index_matrix[:, :3, None] * (ends - [0, 1])
        axes = [(self.positions[axis][tile[axis]], self.vectors.shape[axis]) for axis in range(3)]
        steps = matrix[:3, :3] @ self.vectors[tuple(starmap(_find_node_range, axes))].reshape(-1, 3).T
        if any(_is_outside(*axis).any() for axis in axes):
            steps = np.column_stack([steps, np.zeros(3)])
        bounds = [reduce(affine_terms, 2).sum(1) + reduce(steps, 1) for reduce in (np.min, np.max)]
        return np.asarray(index_matrix[:, 3] + bounds)

    def compute_displacements(self, slab: slice) -> Array:
        """Return the float32 displacements (3, k, j, i), in millimetres, of the range `slab` of k."""
        index_matrix = (self.outer @ self.inner - np.eye(4)) @ self.grid.matrix
        return self._evaluate((slab, slice(None), slice(None)), index_matrix, self.outer, np.float32)

    def _evaluate(self, tile: Tile, index_matrix: Array, vector_matrix: Array, dtype: DTypeLike) -> Array:
        """Return `index_matrix` times each index of `tile`, plus `vector_matrix` times the field there."""
        ranges, (along_k, along_j, along_i) = zip(
            *(
                _create_weights(positions[part], length, dtype)
                for positions, part, length in zip(self.positions, tile, self.vectors.shape[:3], strict=True)
            ),
            strict=True,
        )
        nodes = self.vectors[ranges]
        values = (vector_matrix[:3, :3] @ nodes.reshape(-1, 3).T).astype(dtype).reshape(3, len(nodes), -1)
        rows = (along_k @ values).reshape(3, len(along_k), *nodes.shape[1:3]) @ along_i.T
        # The affine term enters the last and largest product as two more rows: a constant, and a slope in j.
        k, j, i = (np.arange(length)[part] for length, part in zip(self.grid.shape, tile, strict=True))
        slope_k, slope_j, slope_i, offset = index_matrix[:3].T[..., None, None, None]
        constants = offset + slope_k * k[:, None, None] + slope_i * i
        rows = np.concatenate([rows, constants, np.broadcast_to(slope_j, constants.shape)], 2, dtype=dtype)
        return np.asarray(np.column_stack([along_j, np.ones(len(j)), j]).astype(dtype) @ rows)


def _create_weights(positions: Array, length: int, dtype: DTypeLike) -> tuple[slice, Array]:
    """Return the range of `length` nodes that `positions` (N,) interpolate, and the weights (N, nodes)."""
    nodes = _find_node_range(positions, length)
    distances = np.abs(positions.clip(0, length - 1)[:, None] - np.arange(nodes.start, nodes.stop))
    weights = np.maximum(1 - distances, 0)
    weights[_is_outside(positions, length)] = 0
    return nodes, weights.astype(dtype)


def _find_node_range(positions: Array, length: int) -> slice:
    """Return the range of `length` nodes that the monotonic `positions` (N,) interpolate."""
    first, last = sorted(int(min(max(position, 0), length - 1)) for position in positions[[0, -1]].tolist())
    return slice(first, min(last + 2, length))


def _is_outside(positions: Array, length: int) -> Array:
    return np.asarray((positions < -0.5) | (positions >= length - 0.5))
