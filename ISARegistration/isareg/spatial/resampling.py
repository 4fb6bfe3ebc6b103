"""Resamples a volume onto another grid, preserving its pixel type and value scale."""

from __future__ import annotations

from typing import Literal

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid
from isareg.spatial.labels import copy_label_metadata, is_label_map

Interpolation = Literal["linear", "nearest", "cubic"]
_INTERPOLATORS = {"linear": sitk.sitkLinear, "nearest": sitk.sitkNearestNeighbor, "cubic": sitk.sitkBSpline}
_MIN_SEPARABLE_WARP_VOXELS = 500_000


def get_itk_geometry(grid: Grid) -> tuple[tuple[int, ...], ...]:
    """Size, origin, spacing and direction, in the order that SimpleITK's filters take them."""
    voxel = grid.to_image(np.zeros((1, 1, 1), np.uint8))
    return grid.shape[::-1], voxel.GetOrigin(), voxel.GetSpacing(), voxel.GetDirection()


def expand_grid(grid: Grid, points: Array) -> Grid:
    """`grid` padded by whole voxels until it contains `points` (N, 3), in LPS millimetres."""
    indices = np.rint(grid.to_indices(points))
    start = np.minimum(indices.min(axis=0), 0)
    return grid.get_sublattice(start, 1, np.maximum(indices.max(axis=0) + 1, grid.shape) - start)


def coarsen_grid(grid: Grid, max_voxels: int) -> Grid:
    """`grid`, or the same bounding box at a spacing that gives at most `max_voxels` voxels."""
    spacing, coarse = grid.spacing.min(), grid
    while coarse.voxel_count > max_voxels:
        spacing *= 1.1
        coarse = grid.with_spacing(np.maximum(grid.spacing, spacing))
    return coarse


def get_border_values(voxels: Array) -> Array:
    """The values (N,) on the faces of `voxels` (k, j, i), or on the edges of a single slice."""
    voxels = np.squeeze(voxels)
    faces = [np.moveaxis(voxels, axis, 0)[end].ravel() for axis in range(voxels.ndim) for end in (0, -1)]
    return np.concatenate([np.zeros(0), *faces])


def estimate_background_value(image: sitk.Image) -> float:
    """The majority value on the border of `image`; else 0, or the border's first decile if negative (CT)."""
    border = get_border_values(sitk.GetArrayViewFromImage(image))
    border = border[np.isfinite(border)]
    if not border.size:
        return 0.0
    decile, median = np.quantile(border, [0.1, 0.5], method="lower")
    return float(median if np.mean(border == median) > 0.5 else min(decile, 0))


def select_interpolation(image: sitk.Image) -> Interpolation:
    """The interpolation that "auto" stands for: nearest for a label map, otherwise linear."""
    return "nearest" if is_label_map(image) else "linear"


def resample_image(
    image: sitk.Image,
    grid: Grid,
    transform: sitk.Transform | None = None,
    interpolation: Interpolation | Literal["auto"] = "linear",
    fill: float | None = None,
) -> sitk.Image:
    """The 3D `image` on `grid`, through a `transform` that maps the points of `grid` into `image`.

    `fill` is the value outside `image`, by default its background. Use "auto" as `interpolation` for a
    user's volume that may be a label map: it then keeps its values and its segment metadata. A non-finite
    voxel affects only the output voxels that are nearest to it.
    """
    if interpolation == "auto":
        if is_label_map(image):
            return resample_label_map(image, grid, transform, "nearest", fill)
        interpolation = "linear"
    if fill is None:
        fill = estimate_background_value(image)
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
        return _resample_finite_values(image, grid, transform, interpolation, fill)
    is_large = grid.voxel_count >= _MIN_SEPARABLE_WARP_VOXELS
    if is_large and transform is not None and voxels.ndim == 3 and interpolation != "cubic":
        from isareg.spatial.warping import warp_voxels  # it imports this module indirectly

        if (warped := warp_voxels(image, grid, transform, interpolation == "nearest", fill)) is not None:
            return grid.to_image(warped)
    if interpolation != "nearest" and voxels.dtype.kind in "iu":
        return _resample_integers(image, grid, transform, interpolation, fill)
    return _run_resample_filter(image, grid, transform, interpolation, fill)


def resample_label_map(
    labels: sitk.Image,
    grid: Grid,
    transform: sitk.Transform | None,
    interpolation: Interpolation = "nearest",
    fill: float | None = None,
) -> sitk.Image:
    """Like `resample_image`, for `labels` of one or more layers, whose metadata it preserves."""
    if fill is None:
        # A label that covers most of the border must not extend beyond it; a negative value is background.
        fill = min(estimate_background_value(labels), 0)
    resampled = resample_image(labels, grid, transform, interpolation, fill)
    copy_label_metadata(labels, resampled)
    return resampled


def has_overlap(image: sitk.Image, grid: Grid, transform: sitk.Transform) -> bool:
    """Whether `transform` maps any voxel of `grid` into `image`."""
    ones = Grid.from_image(image).to_image(np.ones(image.GetSize()[::-1], np.uint8))
    inside = _run_resample_filter(ones, grid, transform, "nearest", 0)
    return bool(sitk.GetArrayViewFromImage(inside).any())


def _run_resample_filter(
    image: sitk.Image,
    grid: Grid,
    transform: sitk.Transform | None,
    interpolation: Interpolation,
    fill: float,
    pixel_type: int = sitk.sitkUnknown,
) -> sitk.Image:
    size, *geometry = get_itk_geometry(grid)
    interpolator = _INTERPOLATORS[interpolation]
    return sitk.Resample(
        image, size, transform or sitk.Transform(), interpolator, *geometry, fill, pixel_type
    )


def _resample_integers(
    image: sitk.Image, grid: Grid, transform: sitk.Transform | None, interpolation: Interpolation, fill: float
) -> sitk.Image:
    """Rounds and clamps the interpolated values, which ITK would truncate."""
    dtype = sitk.GetArrayViewFromImage(image).dtype
    float_type = sitk.sitkFloat32 if dtype.itemsize <= 2 else sitk.sitkFloat64
    resampled = _run_resample_filter(image, grid, transform, interpolation, fill, float_type)
    rounded = np.empty(grid.shape, dtype)
    for target, plane in zip(rounded, sitk.GetArrayViewFromImage(resampled), strict=True):
        target[:] = np.rint(plane).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return grid.to_image(rounded)


def _resample_finite_values(
    image: sitk.Image, grid: Grid, transform: sitk.Transform | None, interpolation: Interpolation, fill: float
) -> sitk.Image:
    """Normalized convolution over the finite voxels, as ITK's B-spline prefilter propagates a NaN."""
    voxels, source_grid = sitk.GetArrayViewFromImage(image), Grid.from_image(image)
    is_finite = np.isfinite(voxels)

    def resample_array(values: Array, method: Interpolation, outside: float) -> Array:
        source = source_grid.to_image(values.astype(voxels.dtype, copy=False))
        return np.asarray(
            sitk.GetArrayFromImage(_run_resample_filter(source, grid, transform, method, outside))
        )

    result = resample_array(voxels, "nearest", fill)
    result[np.abs(result) == np.finfo(result.dtype).max] *= np.inf  # ITK clamps infinities
    if interpolation == "nearest":
        return grid.to_image(result)
    sums = resample_array(np.where(is_finite, voxels, 0), interpolation, fill)
    weights = resample_array(is_finite, interpolation, 1)
    # A finite nearest voxel has a linear weight of at least 1/8, but negative cubic lobes can cancel it.
    np.divide(sums, weights, out=result, where=np.isfinite(result) & (weights > 0.1))
    return grid.to_image(result)
