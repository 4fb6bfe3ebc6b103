"""Places DICOM slices and frames in space by their own positions, which ITK assumes to be regular."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.spatial.resampling import expand_grid, resample_image

_POSITION_TOLERANCE = 0.25  # in voxels
_DIRECTION_TOLERANCE = 2e-3  # in direction cosines, which some scanners round to three decimals
_MAX_DOSE_OVERSAMPLING = 8  # output frames per stored frame


def select_parallel_slices(directions: Array, sizes: Array, name: str) -> list[int]:
    """The indices of all slices except the one perpendicular reference image that some scanners add.

    `directions` (N, 6) are the row and column cosines, and `sizes` (N, M) any values that must agree.
    """
    deviations = np.abs(directions - np.median(directions, axis=0)).max(axis=1)
    indices = np.flatnonzero(deviations < _DIRECTION_TOLERANCE)
    min_count = len(directions) - (len(directions) > 3)
    if len(indices) < min_count or not np.allclose(sizes[indices], sizes[indices[0]], rtol=1e-3):
        raise IsaregError(
            f"{name}: its slices differ in direction or size, as in a localizer, and form no volume. "
            "Load it with Slicer's DICOM module and save one volume."
        )
    return [int(index) for index in indices]


def sort_slices(positions: Array, normal: Array, name: str) -> tuple[list[int], Array]:
    """The order of evenly spaced `positions` (N, 3) along `normal`, and the step (3,) between them in mm."""
    order = np.argsort(positions @ normal)
    positions = positions[order]
    expected, step = np.linspace(positions[0], positions[-1], len(positions), retstep=True)
    if np.linalg.norm(positions - expected, axis=1).max() < _POSITION_TOLERANCE * np.linalg.norm(step):
        return order.tolist(), np.asarray(step)
    counts = np.unique(positions.round(3), axis=0, return_counts=True)[1]
    if counts.min() == counts.max() > 1:
        raise IsaregError(
            f"{name}: it has {counts[0]} images at each position, as a time series or a multi-echo series "
            "does. Load it with Slicer's DICOM module and save one volume."
        )
    raise IsaregError(
        f"{name}: its slices are unevenly spaced, so some are missing, damaged or repeated. Load it with "
        "Slicer's DICOM module and save one volume."
    )


def create_slice_grid(shape: Sequence[int], pixel_axes: Array, origin: Array, step: Array) -> Grid:
    """The grid of slices `step` (3,) apart. `pixel_axes` (2, 3) are the steps along i and j, in mm."""
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([step, pixel_axes[1], pixel_axes[0], origin])
    return Grid(tuple(shape[:3]), matrix)


def compute_normal(pixel_axes: Array) -> Array:
    """The unit normal (3,) of a slice with `pixel_axes` (2, 3)."""
    normal = np.cross(*pixel_axes)
    return np.asarray(normal / np.linalg.norm(normal))


def correct_gantry_tilt(voxels: Array, grid: Grid) -> sitk.Image:
    """An image of `voxels` (k, j, i) with orthogonal axes, resampled if `grid` is sheared."""
    normal = compute_normal(grid.matrix[:3, [2, 1]].T)
    matrix = grid.matrix.copy()
    matrix[:3, 0] = normal * (matrix[:3, 0] @ normal)
    orthogonal = Grid(grid.shape, matrix)
    if (
        np.linalg.norm(grid.corners - orthogonal.corners, axis=1).max()
        < _POSITION_TOLERANCE * grid.spacing.min()
    ):
        return orthogonal.to_image(voxels)
    return resample_image(grid.to_image(voxels), expand_grid(orthogonal, grid.corners), interpolation="auto")


def regularize_frames(voxels: Array, heights: Array) -> tuple[Array, Array]:
    """Interpolates the frames `voxels` (k, j, i), at ascending `heights` (k,) in mm, at the smallest step.

    Returns the evenly spaced frames and their heights.
    """
    span = heights[-1] - heights[0]
    count = min(round(span / np.diff(heights).min()), _MAX_DOSE_OVERSAMPLING * len(heights)) + 1
    even_heights = np.linspace(heights[0], heights[-1], count)
    indices = np.interp(even_heights, heights, np.arange(len(heights)))
    lower = np.minimum(indices.astype(int), len(heights) - 2)
    weights = (indices - lower).astype(voxels.dtype)[:, None, None]
    return voxels[lower] * (1 - weights) + voxels[lower + 1] * weights, even_heights
