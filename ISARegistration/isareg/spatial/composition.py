"""Composes transforms and evaluates them at points and on grids."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.data.mapping import Mapping
from isareg.spatial.resampling import get_itk_geometry


def decompose_transform(transform: sitk.Transform) -> list[sitk.Transform]:
    """Return the non-composite parts of `transform` in ITK's order: the last is applied first."""
    transform = transform.Downcast()
    if not isinstance(transform, sitk.CompositeTransform):
        return [transform]
    children = (transform.GetNthTransform(index) for index in range(transform.GetNumberOfTransforms()))
    return [part for child in children for part in decompose_transform(child)]


def compose_transforms(parts: Sequence[sitk.Transform]) -> sitk.Transform:
    """Return one transform from `parts` in ITK's order; the 3D identity if there are none."""
    if len(parts) > 1:
        return sitk.CompositeTransform(list(parts))
    return parts[0] if parts else sitk.AffineTransform(3)


def merge_linear_parts(parts: Sequence[sitk.Transform]) -> list[sitk.Transform]:
    """Return the non-composite 3D `parts` with each run of linear ones as one affine transform."""
    merged_parts = []
    for is_linear, run in itertools.groupby(parts, lambda part: part.IsLinear()):
        if is_linear:
            merged_parts.append(Mapping(compute_affine_matrix(compose_transforms(list(run)))).to_transform())
        else:
            merged_parts.extend(run)
    return merged_parts


def compute_affine_matrix(transform: sitk.Transform) -> Array:
    """Return the homogeneous matrix (4, 4) of a linear 3D `transform` of any class."""
    origin, *axes = (np.array(transform.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([*(axis - origin for axis in axes), origin])
    return matrix


def compute_displacement_field(transform: sitk.Transform, grid: Grid) -> sitk.Image:
    """Sample `transform` on `grid` as float32 displacement vectors in LPS millimetres."""
    return sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *get_itk_geometry(grid))


def map_points(transform: sitk.Transform, points: Array) -> Array:
    """Apply `transform.TransformPoint` to all `points` (N, 3), in LPS millimetres."""
    count = len(points)
    if not count:
        return np.zeros((0, 3))
    # ITK vectorizes only over grids, so a lookup field maps voxel n of an N x 1 x 1 grid to point n.
    positions = np.zeros((count, 3))
    positions[:, 0] = np.arange(count)
    lookup = sitk.DisplacementFieldTransform(sitk.GetImageFromArray((points - positions)[None, None], True))
    composite = sitk.CompositeTransform([transform, lookup])
    field = sitk.TransformToDisplacementField(composite, sitk.sitkVectorFloat64, (count, 1, 1))
    return np.asarray(positions + sitk.GetArrayViewFromImage(field)[0, 0])


def get_grid_points(grid: Grid) -> Array:
    """Return the voxel centres (voxel count, 3) of `grid` in C order, in LPS millimetres."""
    return grid.to_points(np.indices(grid.shape).reshape(3, -1).T)
