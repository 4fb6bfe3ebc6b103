"""Axial, coronal and sagittal slices of volumes, for pictures."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.spatial.resampling import Interpolation, coarsen_grid, estimate_background_value, resample_image

_MAX_PREVIEW_VOXEL_COUNT = 500_000


def create_slice_grids(image: sitk.Image, size_pixels: int, labels: sitk.Image | None = None) -> list[Grid]:
    """Return three orthogonal squares of `size_pixels` about the foreground of `image`; one if it is 2D.

    They are parallel to the voxels of `image`, in radiological orientation. They pass through its centre or,
    with `labels`, through the most labelled voxels.
    """
    preview_grid = coarsen_grid(Grid.from_image(image), _MAX_PREVIEW_VOXEL_COUNT)
    preview = sitk.DICOMOrient(resample_image(image, preview_grid, interpolation="nearest"), "LPS")
    grid, voxels = Grid.from_image(preview), sitk.GetArrayViewFromImage(preview)
    foreground = np.argwhere(voxels > np.nanmedian(voxels))
    if not len(foreground):
        foreground = np.argwhere(voxels < np.nanmedian(voxels))
    low, high = np.percentile(foreground if len(foreground) else [(0, 0, 0), grid.shape], (0.2, 99.8), 0)
    positions = np.rint((low + high) / 2)
    if labels is not None:
        labelled = np.argwhere(sitk.GetArrayFromImage(resample_image(labels, grid, None, "nearest", 0)))
        if len(labelled):
            positions = np.array([np.bincount(indices).argmax() for indices in labelled.T])
    width_mm = 1.2 * ((high - low + 1) * grid.spacing)[np.array(grid.shape) > 1].max(initial=1e-9)
    step = width_mm / size_pixels / grid.spacing * (-1, 1, 1)  # superior at the top
    grids = []
    for axis in np.flatnonzero(np.array(grid.shape) == 1).tolist()[:1] or range(3):
        is_normal = np.arange(3) == axis
        shape = np.where(is_normal, 1, size_pixels)
        centre = np.where(is_normal, positions, (low + high) / 2)
        grids.append(grid.get_sublattice(centre - step * (shape - 1) / 2, step, shape))
    return grids


def extract_slices(
    image: sitk.Image,
    grids: Sequence[Grid],
    transform: sitk.Transform | None = None,
    interpolation: Interpolation = "linear",
    fill: float | None = None,
) -> Array:
    """Return `image` through `transform` on each of `grids`, side by side, as floats (rows, columns).

    `fill` replaces non-finite values and those outside `image`. It defaults to the background of `image`.
    """
    fill = estimate_background_value(image) if fill is None else fill
    slices = (resample_image(image, grid, transform, interpolation, fill) for grid in grids)
    values = np.hstack([sitk.GetArrayFromImage(section).squeeze() for section in slices]).astype(float)
    return np.where(np.isfinite(values), values, fill)


def apply_window(values: Array, reference: Array) -> Array:
    """Map `values` to uint8, in a window from the percentiles of `reference`."""
    low, high = np.percentile(reference, (1, 99.5))
    return np.asarray(((values - low) / (high - low or 1)).clip(0, 1) * 255, np.uint8)
