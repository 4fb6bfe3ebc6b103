"""Corrects a field so that it maps each labelled region of the template onto the subject's.

Each step moves the boundary of the warped subject's region along its normal, by its signed distance from the
template's boundary. Wide kernels come first, so that the interior moves with the boundary. A window confines
every step to the two regions, so neighbouring tissue moves only where a boundary pushes or pulls it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from isareg.core.diagnostics import log_decision
from isareg.core.guidance.config import LabelFlowConfig
from isareg.core.guidance.guides import Region
from isareg.core.ops.filtering import blur_volume, resize_volume
from isareg.core.ops.interpolation import (
    apply_affine,
    create_affine_grid,
    create_index_grid,
    sample_volume,
    warp_volume,
)
from isareg.core.ops.jacobian import get_stencil_views
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.grid import Array, Grid
from isareg.spatial.resampling import coarsen_grid


def follow_labels(
    steps: Tensor,
    grid: Grid,
    matrix: Array,
    regions: Sequence[tuple[Region, Region]],
    config: LabelFlowConfig,
    unfold: Callable[[Tensor], Tensor],
) -> tuple[Tensor, list[float]]:
    """Returns the corrected `steps` (3, k, j, i), the field on `grid` before `matrix`, and each pair's Dice.

    `steps` may be overwritten. `unfold` removes the folds of such a field.
    """
    mapped = create_index_grid(grid.shape, steps.device).add_(steps)
    bounds = np.array([_find_bounds(mapped, grid, matrix, *pair) for pair in regions])
    margin_voxels = config.margin * config.passes[0][0]  # of the finest level
    lengths = np.ptp(bounds, axis=(0, 1)) + 2 * margin_voxels * np.median(grid.spacing) / grid.spacing
    extent = grid.get_sublattice(0, 1, np.minimum(np.ceil(lengths), grid.shape))
    finest_scale = float(np.median(coarsen_grid(extent, config.level_voxel_budget).spacing))
    margin = config.margin * np.maximum(config.passes[0][0] * finest_scale / grid.spacing, 1)
    bounds += [-margin, margin]
    box = _get_box(bounds.reshape(-1, 3), grid.shape)
    box_grid = _crop_grid(grid, box)
    indices = create_affine_grid(np.linalg.solve(grid.matrix, box_grid.matrix), box_grid.shape, steps.device)
    log_decision("guide labels", "flow", scale=finest_scale, control_point_count=box_grid.voxel_count)

    @cache
    def get_level(factor: int) -> _Level:
        scale = factor * finest_scale
        level_grid = box_grid.with_spacing(np.where(grid.spacing < 0.8 * scale, scale, grid.spacing))
        return _Level(grid, matrix, level_grid, scale, regions, grid.to_points(bounds), config)

    for factor, phases in config.passes:
        level = get_level(factor)
        # The correction acts before the field, which is resampled only once in a pass.
        correction = resize_volume(level.compute_correction(steps, phases), level.grid, box_grid)
        correction *= to_tensor(level.grid.spacing / grid.spacing, steps.device).view(3, 1, 1, 1)
        corrected = correction + sample_volume(steps, indices + correction)
        steps[:, *box] = torch.where(correction.any(0), corrected, steps[:, *box])
        steps = unfold(steps)
    return steps, level.compute_dice(steps)


@dataclass(frozen=True, eq=False)
class _RegionPair:
    """One pair of regions on `box`, the part of a level that holds both."""

    box: tuple[slice, ...]
    template: Tensor  # the occupied fraction (k, j, i) of each voxel
    distances: Tensor  # from the template's boundary, in units of the level's scale; negative inside
    subject: Tensor  # the occupied fraction (1, k, j, i) on the subject's own box
    to_subject: Array  # from the field's indices to that box's


class _Level:
    """`regions` on `grid`, of voxel size `scale`. `bounds` (pairs, 2, 3) are their boxes in millimetres."""

    def __init__(
        self,
        field_grid: Grid,
        matrix: Array,
        grid: Grid,
        scale: float,
        regions: Sequence[tuple[Region, Region]],
        bounds: Array,
        config: LabelFlowConfig,
    ) -> None:
        self.grid, self._config, device = grid, config, torch.device("cpu")
        self._indices = create_index_grid(grid.shape, device)
        self._to_field = np.linalg.solve(field_grid.matrix, grid.matrix)
        self._voxels_per_unit = scale / grid.spacing
        template_view, self._subject_view = (region.field_of_view for region in regions[0])
        self._to_subject_view = np.linalg.solve(self._subject_view.matrix, matrix @ field_grid.matrix)
        to_template_view = np.linalg.solve(template_view.matrix, grid.matrix)
        self._in_template = _contains_indices(template_view, apply_affine(to_template_view, self._indices))
        subject_scale = abs(np.linalg.det(matrix)) ** (1 / 3) * scale
        self._pairs = []
        for (template, subject), corners in zip(regions, bounds, strict=True):
            box = _get_box(grid.to_indices(corners), grid.shape)
            occupancy, source = _smooth_region(template, config.antialiasing_sigma * scale, device)
            indices = apply_affine(np.linalg.solve(source.matrix, grid.matrix), self._indices[:, *box])
            fixed = sample_volume(occupancy, indices)[0]
            moving, source = _smooth_region(subject, config.antialiasing_sigma * subject_scale, device)
            distances = _compute_signed_distances(fixed, grid.spacing / scale)
            to_subject = np.linalg.solve(source.matrix, matrix @ field_grid.matrix)
            self._pairs.append(_RegionPair(box, fixed, distances, moving, to_subject))

    def compute_correction(self, steps: Tensor, phases: Sequence[tuple[float, int]]) -> Tensor:
        """Returns the displacements (3, k, j, i), in this level's voxels, to apply before the field `steps`.

        Each of `phases` is a kernel's sigma and its largest number of steps.
        """
        correction = torch.zeros_like(self._indices)
        for sigma, step_count in phases:
            for _ in range(step_count):
                velocity = self._compute_velocity(steps, correction, sigma)
                if velocity.abs().max() < self._config.tolerance:
                    break
                correction = velocity + warp_volume(correction, velocity)
        return correction

    def _compute_velocity(self, steps: Tensor, correction: Tensor, sigma: float) -> Tensor:
        config, factors = self._config, to_tensor(self._voxels_per_unit, steps.device).view(3, 1, 1, 1)
        warped_regions, is_in_view = self._warp_regions(steps, correction)
        sums, support = correction.new_zeros(4, *is_in_view.shape), torch.zeros_like(correction[0])
        for pair, warped in zip(self._pairs, warped_regions, strict=True):
            normals = _compute_gradient(warped).mul_(factors)
            # Within a voxel of the boundary the occupancies measure the distance.
            sums[:3][:, *pair.box] -= normals * pair.distances.add(
                warped - pair.template, alpha=config.occupancy_weight
            )
            sums[3][pair.box] += normals.square().sum(0).sqrt_()
            support[pair.box] += torch.maximum(pair.template, warped)
        sums = blur_volume(sums.mul_(is_in_view), sigma * self._voxels_per_unit)
        velocity = sums[:3] / (sums[3] + config.density_offset / sigma)
        velocity /= (velocity.square().sum(0).sqrt_() / config.max_step).clamp_(min=1)
        window = (
            blur_volume(support, config.support_sigma * self._voxels_per_unit)
            .mul_(config.window_gain)
            .clamp_(max=1)
        )
        return velocity.mul_(window).mul_(factors)

    def compute_dice(self, steps: Tensor) -> list[float]:
        """Returns each pair's Dice under the field `steps`, within both fields of view."""
        warped_regions, is_in_view = self._warp_regions(steps, torch.zeros_like(self._indices))
        masks = (
            torch.stack([pair.template > 0.5, warped > 0.5]) & is_in_view[pair.box]
            for pair, warped in zip(self._pairs, warped_regions, strict=True)
        )
        return [float(2 * both.all(0).sum() / both.sum().clamp(min=1)) for both in masks]

    def _warp_regions(self, steps: Tensor, correction: Tensor) -> tuple[list[Tensor], Tensor]:
        """Returns each subject region on its pair's box, and where (k, j, i) both volumes are in view."""
        indices = apply_affine(self._to_field, self._indices + correction)
        indices += sample_volume(steps, indices)
        warped = [
            sample_volume(pair.subject, apply_affine(pair.to_subject, indices[:, *pair.box]))[0]
            for pair in self._pairs
        ]
        in_subject = _contains_indices(self._subject_view, apply_affine(self._to_subject_view, indices))
        return warped, self._in_template & in_subject


def _find_bounds(mapped: Tensor, grid: Grid, matrix: Array, template: Region, subject: Region) -> Array:
    """Returns the least and greatest index (2, 3) on `grid` of both regions.

    `mapped` (3, k, j, i) is each control point's index after the field.
    """
    indices = apply_affine(np.linalg.solve(subject.grid.matrix, matrix @ grid.matrix), mapped)
    in_box = _contains_indices(subject.grid, indices)
    is_inside = sample_volume(to_tensor(subject.mask[None], mapped.device), indices[:, in_box])[0] > 0
    members = np.vstack([to_array(in_box.nonzero()[is_inside]), grid.to_indices(template.grid.corners)])
    return np.array([members.min(0), members.max(0)])


def _smooth_region(region: Region, sigma: float, device: torch.device) -> tuple[Tensor, Grid]:
    """Returns the mask (1, k, j, i) of `region` after a Gaussian of `sigma` millimetres, and its grid.

    Beyond a face that truncates it, the region continues unchanged, and so has no boundary there.
    """
    sigmas = sigma / region.grid.spacing
    margins = np.ceil(5 * sigmas).astype(int)
    mask = to_tensor(region.mask[None], device)
    padded = functional.pad(mask, np.repeat(margins[::-1], 2).tolist(), mode="replicate")
    return blur_volume(padded, sigmas), region.grid.pad(margins)


def _compute_signed_distances(occupancy: Tensor, spacing: Array) -> Tensor:
    """Returns each voxel's distance from the surface where `occupancy` (k, j, i) is 1/2; negative inside."""
    is_inside = to_array(occupancy >= min(0.5, float(occupancy.max())))
    outside, inside = (
        (ndimage.distance_transform_edt(mask, spacing) - 1).clip(min=0) for mask in (~is_inside, is_inside)
    )
    return to_tensor(outside - inside, occupancy.device)


def _compute_gradient(volume: Tensor) -> Tensor:
    """Returns the central differences (3, k, j, i) of `volume`, which are zero across its faces."""
    gradient = volume.new_zeros(3, *volume.shape)
    for axis in range(3):
        previous, _, following = get_stencil_views(volume, axis)
        get_stencil_views(gradient[axis], axis)[1].copy_(following).sub_(previous)
    return gradient.div_(2)


def _contains_indices(grid: Grid, indices: Tensor) -> Tensor:
    """Returns whether each of `indices` (3, k, j, i) lies in a voxel of `grid`."""
    half_lengths = to_tensor(grid.shape, indices.device).view(3, 1, 1, 1) / 2
    k, j, i = (indices - (half_lengths - 0.5)).abs_() <= half_lengths
    return torch.logical_and(k & j, i)


def _get_box(indices: Array, shape: Sequence[int]) -> tuple[slice, ...]:
    """Returns the slices of an array of `shape` that hold `indices` (N, 3)."""
    low, high = np.floor(indices.min(0)).clip(min=0), np.minimum(np.ceil(indices.max(0)) + 1, shape)
    return tuple(map(slice, low.astype(int).tolist(), high.astype(int).tolist()))


def _crop_grid(grid: Grid, box: tuple[slice, ...]) -> Grid:
    return grid.get_sublattice([side.start for side in box], 1, [side.stop - side.start for side in box])
