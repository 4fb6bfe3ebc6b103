"""Samples training patches from a volume."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import TrainingConfig
from isareg.core.ops.filtering import apply_separable, blur_volume, create_interpolation_matrix
from isareg.core.preprocessing.volume import Volume
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.grid import Array


def sample_patches(volume: Volume, contrast: int, width: int, count: int, config: TrainingConfig) -> Tensor:
    """Returns patches (count, width, width, width) of the foreground, with a preference for high variance."""
    random = np.random.default_rng(0)
    coarse = volume.downsample(2 * volume.scale)
    candidates = _find_candidate_centres(coarse, config)
    patches = []
    for factor, fraction in config.scale_fractions:
        level, level_count = volume.downsample(factor * volume.scale), int(np.ceil(count * fraction))
        flat_indices = random.choice(candidates, int(level_count * config.patch_oversampling))
        points = coarse.grid.to_points(np.column_stack(np.unravel_index(flat_indices, coarse.grid.shape)))
        extracted = _extract_patches(level, contrast, np.floor(level.grid.to_indices(points) + 0.501), width)
        by_variance = extracted.flatten(1).std(1).argsort(descending=True, stable=True)
        patches.append(extracted[by_variance[:level_count]])
    return torch.cat(patches)


def _extract_patches(volume: Volume, contrast: int, centres: Array, width: int) -> Tensor:
    """Returns the patches about the voxels `centres` (count, 3), interpolated across thick slices."""
    device, taps = volume.device, np.arange(width) - width // 2
    k, j, i = (
        to_tensor((centre[:, None] + taps).clip(0, length - 1), device).long()
        for centre, length in zip(centres.T, volume.grid.shape, strict=True)
    )
    rows = (k[:, :, None] * volume.grid.shape[1] + j[:, None]) * volume.grid.shape[2]
    patches = volume.values[contrast].take(rows[..., None] + i[:, None, None])
    if (volume.tap_spacing > 0.999).all():
        return patches
    matrices = (create_interpolation_matrix(taps * step + width // 2, width) for step in volume.tap_spacing)
    return apply_separable(patches, [to_tensor(matrix, device) for matrix in matrices])


def _find_candidate_centres(volume: Volume, config: TrainingConfig) -> Array:
    """Returns flat foreground indices, few of them near the outline, whose edges would dominate."""
    foreground = volume.foreground
    indices = np.flatnonzero(to_array(foreground | ~foreground.any()))
    if volume.truncated_faces.all():
        return indices
    density = blur_volume(foreground.float(), config.interior_sigma * volume.tap_spacing)
    interior = np.flatnonzero(to_array(density > config.interior_threshold))
    return np.concatenate([interior, indices[:: config.outline_subsampling]])  # a mask has only an outline
