"""Resamples a label map for scoring, and finds the part of a grid into which its labels can map."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.spatial.composition import compute_displacement_field, get_grid_points
from isareg.spatial.resampling import coarsen_grid, resample_image
from isareg.spatial.slabs import find_bounding_box, get_slab_grid, split_into_slabs
from isareg.spatial.warping import warp_voxels

_MAX_LATTICE_NODE_COUNT = 100_000


def resample_labels(grid: Grid, labels: sitk.Image, transform: sitk.Transform | None = None) -> Array:
    """Return `labels` as an array on `grid` through `transform`, by nearest neighbour and with 0 outside."""
    warped = None if transform is None else warp_voxels(labels, grid, transform, is_nearest=True, fill=0)
    if warped is None:
        warped = sitk.GetArrayFromImage(resample_image(labels, grid, transform, "nearest", fill=0))
    return np.asarray(warped)


def find_preimage_box(grid: Grid, labels: sitk.Image, transform: sitk.Transform) -> Array:
    """Return indices (N, 3) whose bounding box holds every voxel of `grid` that can map onto a label.

    `transform` is sampled on a lattice. A node counts if it maps within one mapped cell of the labels' box.
    """
    box = find_bounding_box(sitk.GetArrayViewFromImage(labels))
    lattice = coarsen_grid(grid, _MAX_LATTICE_NODE_COUNT)
    positions = _map_to_indices(transform, lattice, Grid.from_image(labels))
    steps = (np.abs(np.diff(positions, axis=axis)) for axis in range(3))
    margin = 1 + sum(step.max(axis=(0, 1, 2), initial=0) for step in steps)
    is_near = ((positions >= box[0] - margin) & (positions <= box[1] + margin)).all(axis=-1)
    indices = grid.to_indices(lattice.to_points(np.argwhere(is_near)))
    cell_size = lattice.spacing / grid.spacing
    return np.concatenate([indices - cell_size, indices + cell_size])


def _map_to_indices(transform: sitk.Transform, grid: Grid, target: Grid) -> Array:
    """Return the float32 indices (k, j, i, 3) in `target` to which `transform` maps the voxels of `grid`."""
    indices = np.empty((*grid.shape, 3), np.float32)
    for slab in split_into_slabs(grid.shape):
        part = get_slab_grid(grid, slab)
        field = compute_displacement_field(transform, part)
        points = get_grid_points(part) + sitk.GetArrayViewFromImage(field).reshape(-1, 3)
        indices[slab] = target.to_indices(points).reshape(*part.shape, 3)
    return indices
