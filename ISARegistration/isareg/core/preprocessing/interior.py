"""Masks that hide a volume's outline, for pairs whose outlines differ, such as a scalp and a cortex."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from isareg.core.config import InteriorConfig
from isareg.core.ops.filtering import blur_volume, resize_volume
from isareg.core.preprocessing.volume import Volume
from isareg.data.grid import Array


def mask_outline(volume: Volume, scales: Sequence[float], config: InteriorConfig) -> Volume:
    """Returns `volume` masked, at each of `scales`, to where its filters do not overlap the outline."""
    if volume.truncated_faces.all():
        return volume
    coarse = volume.downsample(scales[:2][-1])
    density = blur_volume(coarse.foreground.float(), config.silhouette_sigma * coarse.tap_spacing)
    silhouette = _fill_holes(density > config.silhouette_threshold, volume.truncated_faces).float()[None]
    masks = {}
    for scale in scales:
        level = volume.downsample(scale)
        mask = resize_volume(silhouette, coarse.grid, level.grid)
        if level.grid.voxel_count <= config.erosion_voxel_budget:
            mask = blur_volume(mask, config.erosion_sigma * level.tap_spacing)
            mask = (mask - config.erosion_threshold) / config.erosion_ramp
        masks[scale] = mask.clamp(0, 1)
    return volume.apply_masks(masks)


def _fill_holes(foreground: Tensor, truncated_faces: Array) -> Tensor:
    """Returns the voxels with `foreground`, or a truncated face, on both sides along every axis."""
    enclosed = torch.ones_like(foreground)
    for axis, (is_low_truncated, is_high_truncated) in enumerate(truncated_faces.T.tolist()):
        before = foreground.cumsum(axis)
        total = foreground.sum(axis, keepdim=True)
        enclosed &= ((before > 0) | is_low_truncated) & ((total > before) | foreground | is_high_truncated)
    return enclosed
