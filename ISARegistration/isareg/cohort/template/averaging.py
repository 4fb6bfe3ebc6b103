"""The mean intensity and mean shape of registered scans, as running sums in constant memory."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from isareg.data.grid import Array, Grid
from isareg.data.scan import Scan
from isareg.spatial.composition import compute_displacement_field, get_grid_points
from isareg.spatial.inversion import invert_transform
from isareg.spatial.resampling import (
    coarsen_grid,
    estimate_background_value,
    expand_grid,
    get_border_values,
    get_itk_geometry,
    resample_image,
)

_MAX_NODE_COUNT = 400_000
_MARGIN_NODES = 4  # around the grid, for points that the mean shape moves in from outside
# Values above this multiple of the 99.5th percentile are outliers, which would show in the mean.
_OUTLIER_FACTOR = 4
# The grid truncates the object if at least this fraction of its border is foreground.
_TRUNCATION_FRACTION = 0.1


class Average:
    """Accumulates scans that were registered to `reference`."""

    def __init__(self, reference: sitk.Image) -> None:
        self._grid, self._background = Grid.from_image(reference), estimate_background_value(reference)
        nodes = coarsen_grid(self._grid, _MAX_NODE_COUNT)
        self._nodes = nodes.pad(_MARGIN_NODES * (np.array(nodes.shape) > 1))
        self._points = get_grid_points(self._nodes)
        self._foreground = _threshold_at_mean(reference)
        node_mask = resample_image(
            self._grid.to_image(self._foreground.view(np.uint8)), self._nodes, None, "nearest", 0
        )
        self._is_foreground_node = sitk.GetArrayFromImage(node_mask).ravel() > 0
        self._values, self._weights = (np.zeros(self._grid.shape, np.float32) for _ in range(2))
        self._displacements = np.zeros_like(self._points)
        self._mean_intensities: list[float] = []

    def add_scan(self, scan: Scan, transform: sitk.Transform) -> bool:
        """Adds `scan` at unit mean intensity, where it is in view and inside its mask.

        `transform` maps reference points to the scan's. Returns False if the scan misses the foreground.
        """
        image = sitk.Cast(scan.images[0], sitk.sitkFloat32)
        values = sitk.GetArrayFromImage(resample_image(image, self._grid, transform, fill=np.nan))
        is_valid = np.isfinite(values)
        if scan.mask is not None:
            is_valid &= (
                sitk.GetArrayFromImage(resample_image(scan.mask != 0, self._grid, transform, "nearest", 0))
                > 0
            )
        values[~is_valid] = 0
        magnitudes = np.abs(values[is_valid & self._foreground])
        if magnitudes.any():
            limit = _OUTLIER_FACTOR * float(np.percentile(magnitudes[magnitudes > 0], 99.5))
            self._mean_intensities.append(float(magnitudes.clip(max=limit).mean()))
            self._values += values.clip(-limit, limit) / self._mean_intensities[-1]
            self._weights += is_valid
            self._displacements += self._compute_shape_displacements(transform)
        return bool(magnitudes.any())

    @property
    def mean_displacement_mm(self) -> float:
        """The mean distance of the reference's foreground points from their mean position in the scans."""
        return float(np.linalg.norm(self._mean_displacements[self._is_foreground_node], axis=1).mean())

    def fit_affine(self) -> Array:
        """Returns the least-squares affine (4, 4) from the reference to the mean shape."""
        points, displacements = (
            self._points[self._is_foreground_node],
            self._mean_displacements[self._is_foreground_node],
        )
        centre, matrix = points.mean(axis=0), np.eye(4)
        slope = np.linalg.lstsq(points - centre, displacements, rcond=1e-6)[0].T
        matrix[:3] += np.column_stack([slope, -slope @ centre])
        return matrix

    def compute_image(self, *, grow: bool) -> sitk.Image:
        """Returns the mean image in the mean shape. With `grow`, the grid expands to hold that shape."""
        mean = np.full(self._grid.shape, self._background, np.float32)
        scale = np.float32(np.mean(self._mean_intensities))
        np.divide(self._values * scale, self._weights, out=mean, where=self._weights > 0)
        displacements, grid = self._mean_displacements, self._grid
        # If the grid truncates the object, a larger one would only add an empty margin.
        if grow and get_border_values(self._foreground).mean() < _TRUNCATION_FRACTION:
            grid = expand_grid(grid, (self._points + displacements)[self._is_foreground_node])
        forward = self._nodes.to_image(displacements.reshape(*self._nodes.shape, 3))
        inverse = invert_transform(
            sitk.DisplacementFieldTransform(forward), coarsen_grid(grid, _MAX_NODE_COUNT), extrapolate=True
        )
        return _resample_cubic(self._grid.to_image(mean), grid, inverse)

    @property
    def _mean_displacements(self) -> Array:
        return self._displacements / len(self._mean_intensities)

    def _compute_shape_displacements(self, transform: sitk.Transform) -> Array:
        """Returns the nodes' displacements (N, 3) in millimetres, without the rigid part of `transform`."""
        field = compute_displacement_field(transform, self._nodes)
        moved = self._points + sitk.GetArrayViewFromImage(field).reshape(-1, 3)
        fixed, moving = (
            points - points[self._is_foreground_node].mean(axis=0) for points in (self._points, moved)
        )
        rotation = Rotation.align_vectors(fixed[self._is_foreground_node], moving[self._is_foreground_node])[
            0
        ]
        return np.asarray(moving @ rotation.as_matrix().T - fixed)


def _threshold_at_mean(image: sitk.Image) -> Array:
    """Returns a mask (k, j, i) of the tissue, which excludes a noisy background too."""
    voxels = sitk.GetArrayViewFromImage(image)
    values = voxels[np.isfinite(voxels)]
    above_minimum = values[values > values.min()]
    # Clipping keeps a few extreme voxels from lifting the mean above all the rest.
    return np.asarray(voxels >= values.clip(max=np.percentile(above_minimum, 95)).mean())


def _resample_cubic(image: sitk.Image, grid: Grid, transform: sitk.Transform) -> sitk.Image:
    """Cubic, as a second linear interpolation would blur, but without ringing in a constant background."""
    size, *geometry = get_itk_geometry(grid)
    linear, cubic = (
        sitk.GetArrayFromImage(
            sitk.Resample(
                image, size, transform, interpolator, *geometry, useNearestNeighborExtrapolator=True
            )
        )
        for interpolator in (sitk.sitkLinear, sitk.sitkBSpline)
    )
    is_background = linear == estimate_background_value(image)
    return grid.to_image(np.where(is_background, linear, cubic.clip(linear.min(), linear.max())))
