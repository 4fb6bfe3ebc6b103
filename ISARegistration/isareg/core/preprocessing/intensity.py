"""An image's intensity range, its background value, and the bounds of its object."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import IntensityConfig
from isareg.core.diagnostics import log_decision
from isareg.core.ops.filtering import blur_volume
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.grid import Array
from isareg.errors import IsaregError

_LOOKUP_TABLE_SIZE = 8192


@dataclass(frozen=True, eq=False)
class IntensityStatistics:
    low: float
    high: float
    background: float  # on the 0..1 scale
    bounds: Array  # (2, 3): the foreground's first and last index
    truncated_faces: Array  # (2, 3): the low and high faces that cut through the object

    def normalize_voxels(self, voxels: Array, device: torch.device | str) -> Tensor:
        """Maps `voxels` to 0..1, and NaN to the background."""
        return _rescale_voxels(voxels, self.low, self.high, device).nan_to_num_(self.background)


def compute_intensity_statistics(voxels: Array, name: str, config: IntensityConfig) -> IntensityStatistics:
    """Uses a regular subsample of `voxels` (k, j, i), so that the time does not grow with their number."""
    shape = np.array(voxels.shape)
    counts = np.minimum(shape, config.samples_per_axis)
    indices = [
        np.linspace(0, n - 1, count).round().astype(int) for n, count in zip(shape, counts, strict=True)
    ]
    subsample = voxels[np.ix_(*indices)]
    low, high = _compute_robust_range(subsample, name, config)
    values = _rescale_voxels(subsample, low, high, "cpu")
    faces = [
        values.select(axis, end).flatten() for axis in np.flatnonzero(shape > 1).tolist() for end in (0, -1)
    ]
    background = float(torch.cat(faces).nanmedian().nan_to_num())
    # Smoothing keeps noise and isolated voxels from counting as the object.
    sigmas = np.where(counts > config.detection_min_samples, config.detection_sigma, 0.0)
    contrast = blur_volume(values.nan_to_num(background) - background, sigmas).abs()
    foreground = to_array(contrast > min(config.detection_contrast, float(contrast.max()) / 2))

    bounds, truncated_faces = np.zeros((2, 3), int), np.zeros((2, 3), bool)
    for axis, index in enumerate(indices):
        areas = foreground.sum(tuple({0, 1, 2} - {axis}))
        occupied = np.flatnonzero(areas > config.occupied_section_fraction * areas.max())
        bounds[:, axis] = index[occupied[[0, -1]]]
        truncated_faces[:, axis] = areas[[0, -1]] > config.truncated_section_fraction * areas.max()
    log_decision("intensity range", name, low=low, high=high, truncated_faces=int(truncated_faces.sum()))
    return IntensityStatistics(low, high, background, bounds, truncated_faces)


def equalize_histogram(values: Tensor, background: float, config: IntensityConfig) -> tuple[Tensor, float]:
    """Expands the dense parts of the histogram of `values` (0..1). Returns them and the new `background`.

    In CT all soft tissue lies in a few bins, and its edges would be negligible beside bone and air.
    """
    subsample = to_array(values.flatten()[:: values.numel() // config.histogram_sample_count | 1])
    foreground = subsample[np.abs(subsample - background) > config.histogram_background_margin]
    counts = np.histogram(foreground, config.histogram_bin_count, (0, 1))[0] + 1e-3
    bin_density = np.convolve(counts / counts.mean(), [0.25, 0.5, 0.25], "same") / config.equalization_density
    if bin_density.max() <= 1:
        return values, background
    log_decision("histogram", "equalized", bin_density=bin_density.max())
    slopes = np.minimum(np.maximum(bin_density, 1) ** 2, config.equalization_max_slope)
    slopes = np.repeat(slopes, _LOOKUP_TABLE_SIZE // config.histogram_bin_count)
    lookup_table = np.append(0, slopes.cumsum()) / slopes.sum()
    indices = (values * _LOOKUP_TABLE_SIZE).add_(0.5).int().flatten()
    equalized = to_tensor(lookup_table, values.device).index_select(0, indices).view_as(values)
    return equalized, lookup_table[round(background * _LOOKUP_TABLE_SIZE)]


def _compute_robust_range(voxels: Array, name: str, config: IntensityConfig) -> tuple[float, float]:
    """Returns the range of the object and the background in `voxels`, without padding and outliers."""

    def get_percentiles(ordered: Array) -> tuple[float, float]:
        margin = len(ordered) // config.outlier_period
        return float(ordered[margin]), float(ordered[-1 - margin])

    values = np.sort(voxels[np.isfinite(voxels)]).astype(np.float64)
    if len(values) == 0 or values[0] == values[-1]:
        raise IsaregError(f"{name} is blank: all its voxels have the same value.")
    # A constant background may fill nearly all of the volume, and would then set both percentiles.
    median = values[len(values) // 2]
    low, high = get_percentiles(values[values != median])
    upper = values[values > values[len(values) // config.outlier_period]]
    if len(upper):
        upper_low, upper_high = get_percentiles(upper)
        # CT pads its corners with a value far below air.
        # The background of a masked image lies as far below its tissue, but has no peak of air above it.
        gap, span = upper_low - min(low, median), upper_high - upper_low
        air_fraction = np.mean(upper < upper_low + config.air_width * span)
        if span > 0 and gap > config.padding_gap * span and air_fraction > config.air_fraction:
            log_decision("padding", f"excluded from the range of {name}", value=min(low, median))
            return upper_low, upper_high
    return min(low, median), max(high, median)


def _rescale_voxels(voxels: Array, low: float, high: float, device: torch.device | str) -> Tensor:
    # Wide types keep their precision until the offset is subtracted.
    precision = np.result_type(voxels.dtype, np.float32)
    # NumPy reads in storage order; torch transposes several times faster.
    order = sorted(range(3), key=lambda axis: -abs(voxels.strides[axis]))
    shifted = np.subtract(voxels.transpose(order), low, dtype=precision, order="C")
    shifted /= high - low
    values = to_tensor(shifted.clip(0, 1, out=shifted), device)
    return values.permute([order.index(axis) for axis in range(3)]).contiguous()
