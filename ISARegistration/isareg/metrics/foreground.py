"""The voxels over which metrics are computed."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.spatial.resampling import estimate_background_value, resample_image


def compute_foreground_mask(image: sitk.Image) -> Array:
    """Return a boolean array (k, j, i): True where `image` is finite and differs from its background."""
    return _exclude_background(image, estimate_background_value(image))


def resample_foreground_mask(image: sitk.Image, grid: Grid) -> Array:
    """Return the foreground of `image` as a boolean array on `grid`, without a full-size mask."""
    background = estimate_background_value(image)
    return _exclude_background(resample_image(image, grid, None, "nearest", background), background)


def _exclude_background(image: sitk.Image, background: float) -> Array:
    voxels = sitk.GetArrayViewFromImage(image)
    return np.asarray((voxels != background) & np.isfinite(voxels))
