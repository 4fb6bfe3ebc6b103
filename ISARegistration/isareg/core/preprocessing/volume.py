"""The working volume: a normalized scan, at any scale."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import PreprocessingConfig
from isareg.core.ops.filtering import blur_volume, resize_volume
from isareg.core.ops.interpolation import create_index_grid, sample_volume
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.grid import Array, Grid


@dataclass(frozen=True, eq=False)
class Volume:
    """Intensities (contrasts, k, j, i) in 0..1 on `grid`.

    `scale` is the size in millimetres of the cubic voxel that the filters assume. The grid has that
    spacing except along axes where the scan is coarser. `truncated_faces` (2, 3) marks the low and high
    faces where the field of view cuts through the object; beyond the others lies background.
    """

    values: Tensor
    grid: Grid
    scale: float
    background: Tensor  # (contrasts,)
    truncated_faces: Array
    mask: Tensor | None  # (1, k, j, i), 0..1
    finest_scale: float  # of the volume that this one was downsampled from
    config: PreprocessingConfig
    _downsampled: dict[float, Volume] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def dimension(self) -> int:
        return sum(length > 1 for length in self.grid.shape)

    @property
    def tap_spacing(self) -> Array:
        """The voxels (3,) between two filter taps: 1, less across thick slices, 0 across a single slice."""
        return np.where(np.array(self.grid.shape) > 1, self.scale / self.grid.spacing, 0).clip(max=1)

    @property
    def foreground(self) -> Tensor:
        """Where (k, j, i) the first contrast differs from the background, within the mask."""
        differs = (self.values[0] - self.background[0]).abs() > self.config.foreground_contrast
        return differs if self.mask is None else differs & (self.mask[0] > 0.5)

    @property
    def tissue(self) -> Tensor:
        """The foreground or, if every face is truncated and no background is in view, the whole mask."""
        if not self.truncated_faces.all():
            return self.foreground
        return torch.ones_like(self.values[0], dtype=torch.bool) if self.mask is None else self.mask[0] > 0.5

    @cached_property
    def eroded_mask(self) -> Tensor | None:
        """`mask`, attenuated where the filters overlap what it excludes, which would bias their responses."""
        if self.mask is None:
            return None
        density = blur_volume(self.mask, self.config.mask_erosion_sigma * self.tap_spacing)
        return self.mask * density.pow(self.config.mask_erosion_exponent)

    def compute_centroid(self) -> Array:
        """Returns the foreground's centroid (3,) in millimetres."""
        return self.grid.to_points(self._compute_moments()[0])

    def compute_gyration_radius(self) -> float:
        """Returns the foreground's root mean square distance from its centroid, in millimetres."""
        return math.sqrt(self._compute_moments()[1] @ self.grid.spacing**2) + 1e-6

    def _compute_moments(self) -> Array:
        """Returns the mean and the variance (2, 3) of the foreground's indices."""
        weights = self.foreground.flatten().float() + 1e-6
        indices, fractions = (
            create_index_grid(self.grid.shape, self.device).flatten(1),
            weights / weights.sum(),
        )
        mean = indices @ fractions
        return to_array(torch.stack([mean, (indices - mean[:, None]).square() @ fractions]))

    def compute_sort_key(self) -> tuple[float, ...]:
        """Orders volumes by size, and then by content and position."""
        subsample = to_array(self.values[0, ::3, ::3, ::3])
        return (
            round(math.log(self.grid.extent.prod()), 4),
            float(subsample.sum(dtype=float)),
            *self.grid.centre,
        )

    def compute_coverage(self, indices: Tensor) -> Tensor:
        """Returns how far (points,) `indices` (3, points) lie in the field of view and in the mask, 0..1."""
        coverage = self._compute_face_distances(indices).clamp_(0, 1).prod(0)
        return (
            coverage if self.eroded_mask is None else coverage * sample_volume(self.eroded_mask, indices)[0]
        )

    def compute_boundary_weight(self, indices: Tensor) -> Tensor:
        """Returns, for `indices` (3, points), 0 at a truncated face, 1 where no filter sees padding."""
        radii = to_tensor(1 + self.config.filter_radius * self.tap_spacing, indices.device)[:, None]
        return (self._compute_face_distances(indices) / radii).clamp_(0, 1).amin(0).square_()

    def _compute_face_distances(self, indices: Tensor) -> Tensor:
        shape = np.array(self.grid.shape)
        limits = np.where(self.truncated_faces & (shape > 1), np.array([[-1] * 3, shape]), [[-1e9], [1e9]])
        low, high = to_tensor(limits, indices.device)[..., None]
        return torch.minimum(indices - low, high - indices)

    def apply_masks(self, masks: dict[float, Tensor]) -> Volume:
        """Returns this volume with a further mask (1, k, j, i) at each scale of `masks`."""
        levels = {}
        for scale, mask in masks.items():
            level = self.downsample(scale)
            combined = mask if level.mask is None else mask * level.mask
            levels[scale] = replace(level, mask=combined, _downsampled={})
        return replace(levels[min(masks)], _downsampled=levels)

    def downsample(self, scale: float) -> Volume:
        """Returns this volume at `scale` millimetres, computed from the nearest halving and cached."""
        if scale <= self.scale * 1.01:
            return self
        if scale not in self._downsampled:
            halving_count = math.ceil(math.log2(scale / self.scale) - 1.01)
            finer = self.downsample(self.scale * 2**halving_count)
            grid = compute_grid_at_scale(self.grid, scale)
            mask = None if finer.mask is None else resize_volume(finer.mask, finer.grid, grid)
            values = resize_volume(finer.values, finer.grid, grid)
            self._downsampled[scale] = replace(
                self, values=values, grid=grid, scale=scale, mask=mask, _downsampled={}
            )
        return self._downsampled[scale]


def compute_grid_at_scale(grid: Grid, scale: float) -> Grid:
    """Returns the box of `grid` with a spacing of at least `scale` millimetres."""
    spacing = np.where(np.array(grid.shape) > 1, np.maximum(grid.spacing, scale), grid.spacing)
    return grid.with_spacing(spacing)


def find_scale_within_budget(grid: Grid, voxel_budget: int, min_scale: float) -> float:
    """Returns the finest scale from `min_scale` up, to 2 %, at which `grid` has at most `voxel_budget`."""
    scale = min_scale
    while compute_grid_at_scale(grid, scale).voxel_count > voxel_budget:
        scale *= 1.02
    return scale
