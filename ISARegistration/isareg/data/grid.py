"""The geometry of a voxel lattice."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def transform_points(matrix: Array, points: ArrayLike) -> Array:
    """Apply the homogeneous `matrix` (4, 4) to `points` (..., 3)."""
    return np.asarray(np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3])


def remove_translation(matrix: Array) -> Array:
    """Return the linear part of `matrix` (4, 4), which transforms displacement vectors."""
    return np.asarray(matrix * [1, 1, 1, 0])


@dataclass(frozen=True, eq=False)
class Grid:
    """The physical positions of an array's voxels.

    Indices, `shape` and `spacing` are in array order (k, j, i). Points are LPS millimetres
    (x, y, z). `matrix` (4, 4) maps an index to a point.
    """

    shape: tuple[int, ...]
    matrix: Array

    @classmethod
    def from_image(cls, image: sitk.Image) -> Grid:
        matrix = np.eye(4)
        matrix[:3, :3] = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
        matrix[:3, 3] = image.GetOrigin()
        return cls(image.GetSize()[::-1], matrix)

    @property
    def spacing(self) -> Array:
        return np.asarray(np.linalg.norm(self.matrix[:3, :3], axis=0))

    @property
    def extent(self) -> Array:
        return np.asarray(self.spacing * self.shape)

    @property
    def voxel_count(self) -> int:
        return math.prod(self.shape)

    @property
    def centre(self) -> Array:
        return self.to_points((np.array(self.shape) - 1) / 2)

    @property
    def corners(self) -> Array:
        """The centres (8, 3) of the corner voxels."""
        return self.to_points(list(itertools.product(*((0, n - 1) for n in self.shape))))

    def to_points(self, indices: ArrayLike) -> Array:
        """Convert continuous `indices` (..., 3) to LPS millimetres."""
        return transform_points(self.matrix, indices)

    def to_indices(self, points: ArrayLike) -> Array:
        """Convert `points` (..., 3) in LPS millimetres to continuous indices."""
        return transform_points(np.linalg.inv(self.matrix), points)

    def to_image(self, voxels: Array) -> sitk.Image:
        """Return an image of `voxels` (k, j, i) or (k, j, i, components) with this geometry."""
        image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
        image.SetSpacing(self.spacing[::-1].tolist())
        image.SetDirection((self.matrix[:3, :3] / self.spacing)[:, ::-1].ravel().tolist())
        image.SetOrigin(self.matrix[:3, 3].tolist())
        return image

    def get_sublattice(self, start: ArrayLike, step: ArrayLike, shape: ArrayLike) -> Grid:
        """Return the grid of `shape` whose index n lies at this grid's index `start + step * n`."""
        inner = np.eye(4)
        inner[:3, :3] *= np.asarray(step)
        inner[:3, 3] = start
        return Grid(tuple(int(n) for n in np.asarray(shape)), self.matrix @ inner)

    def pad(self, margin: ArrayLike) -> Grid:
        """Return this grid extended by `margin` voxels on both sides of each axis."""
        margin = np.asarray(margin)
        return self.get_sublattice(-margin, 1, self.shape + 2 * margin)

    def with_spacing(self, spacing: ArrayLike) -> Grid:
        """Return a grid with the same centre that covers this one, at `spacing` millimetres."""
        step = np.asarray(spacing) / self.spacing
        shape = np.ceil(self.shape / step - 1e-3).clip(min=1)
        return self.get_sublattice((np.array(self.shape) - 1 - (shape - 1) * step) / 2, step, shape)

    def apply_matrix(self, matrix: Array) -> Grid:
        """Return this grid with its points transformed by `matrix` (4, 4)."""
        return Grid(self.shape, matrix @ self.matrix)
