"""The fixed volume at one scale: its control points, its sample points, and their features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import Config
from isareg.core.isa.extractor import FeatureExtractor
from isareg.core.losses.feature import SampledFeatures
from isareg.core.ops.displacement import ControlGrid, Deformation
from isareg.core.ops.filtering import apply_binomial_filter, blur_volume, resize_volume
from isareg.core.ops.interpolation import (
    apply_affine,
    create_affine_grid,
    create_index_grid,
    sample_volume,
)
from isareg.core.ops.simplex import SimplexInterpolator
from isareg.core.preprocessing.volume import Volume
from isareg.core.runtime.tensors import split_into_chunks, to_tensor
from isareg.data.grid import Array, remove_translation

_LOW_DISCREPANCY_STEPS = (0.618034, 0.414214, 0.290994)  # subsample a grid without clusters or holes


class Level:
    """`volume` with a control point at every `stride` voxels, and one of `extractors` for each contrast.

    Up to `sample_budget` control points near the foreground have a sample, at `indices` (3, samples).
    Displacements on a level are (3, ...) along the grid's axes, in units of the volume's scale.
    """

    def __init__(
        self,
        volume: Volume,
        extractors: Sequence[FeatureExtractor],
        stride: int,
        sample_budget: int,
        config: Config,
    ) -> None:
        self.volume, self.extractors, self.config = volume, extractors, config
        self.device = device = volume.device
        pyramid, shape = config.pyramid, volume.grid.shape
        strides = np.where(volume.tap_spacing > pyramid.min_strided_tap_spacing, stride, 1)
        grid = volume.grid.get_sublattice(0, strides, (np.array(shape) - 1) // strides + 1)
        self.control = ControlGrid(grid, volume.scale, strides)
        k, j, i = (slice(None, None, step) for step in strides.tolist())
        self.to_millimetres = np.eye(4)
        self.to_millimetres[:3, :3] = volume.grid.matrix[:3, :3] / volume.grid.spacing * volume.scale
        self.tap_spacing = to_tensor(volume.tap_spacing, device)[:, None]

        self.tissue = volume.tissue[k, j, i].float()
        density = blur_volume(self.tissue, pyramid.sample_dilation_sigma * volume.tap_spacing / strides)
        is_near = density > pyramid.sample_dilation_threshold
        self._sampled = (is_near | ~is_near.any()).flatten().nonzero()[:, 0]
        control_indices = create_index_grid(grid.shape, device)
        fraction = min(1.0, sample_budget / len(self._sampled))
        if fraction < 1:
            sequence = to_tensor(_LOW_DISCREPANCY_STEPS, device) @ self.gather_samples(control_indices)
            self._sampled = self._sampled[sequence.frac() < fraction]
        indices = self.gather_samples(control_indices) * to_tensor(strides, device)[:, None]
        self.indices, self.interpolator = indices, SimplexInterpolator(shape, self.tap_spacing)
        points = self.interpolator.locate_points(indices)
        self._rows = (indices * to_tensor([[shape[1] * shape[2]], [shape[2]], [1]], device)).sum(0).int()
        self.weights = torch.full_like(indices[0], 1 / fraction)
        self._boundary_weights = volume.compute_boundary_weight(indices) + 1e-3
        if volume.eroded_mask is not None:
            self.weights *= self.gather_samples(volume.eroded_mask[:, k, j, i])[0]

        smoothed = [self.smooth_intensities(values) for values in volume.values]
        self.intensities = [self.gather_voxels(values)[:, 0] for values in smoothed]
        self.intensity_derivatives = [
            points.compute_differences(values)[..., 0] * points.difference_weights for values in smoothed
        ]
        self.targets = [self.sample_features(*item) for item in enumerate(volume.values)]

    def sample_features(self, contrast: int, values: Tensor, layer_count: int = 2) -> list[SampledFeatures]:
        """Returns each layer's responses to `values` (k, j, i) at the samples."""
        layers = self.extractors[contrast].extract_features(
            values, layer_count, strides=tuple(self.control.strides.tolist())
        )
        return [
            SampledFeatures(responses.flatten(0, 2).index_select(0, self._sampled), self.config.loss)
            for responses in layers
        ]

    def gather_voxels(self, volume: Tensor) -> Tensor:
        """Returns the values (samples, channels) of `volume` (k, j, i, channels) on this level's grid."""
        return volume.flatten(0, 2).squeeze(1).index_select(0, self._rows).view(-1, volume.shape[3]).float()

    def extract_features(self, contrast: int, values: Tensor) -> list[Tensor]:
        """Returns each layer's responses (k, j, i, filters) to `values` (k, j, i)."""
        is_large = values.numel() > self.config.pyramid.half_precision_voxel_count
        dtype = torch.float16 if is_large else torch.float32
        return self.extractors[contrast].extract_features(values, dtype=dtype)

    def smooth_intensities(self, values: Tensor) -> Tensor:
        """Returns `values` (k, j, i) as (k, j, i, 1), averaged over the voxels between control points."""
        axes = np.flatnonzero(self.control.strides > 1).tolist()
        return apply_binomial_filter(values, axes, self.config.chunks.filtering_voxels)[..., None]

    def gather_samples(self, field: Tensor) -> Tensor:
        """Returns the values (channels, samples) of `field` (channels, k, j, i) on the control grid."""
        return field.flatten(1).gather(1, self._sampled.expand(len(field), -1))

    def scatter_samples(self, values: Tensor, field: Tensor | None = None) -> Tensor:
        """Adds `values` (channels, samples) to `field` on the control grid, by default zeros; returns it."""
        field = values.new_zeros(len(values), *self.control.grid.shape) if field is None else field
        field.view(len(values), -1).scatter_add_(1, self._sampled.expand(len(values), -1), values)
        return field

    def warp_volume(
        self, moving: Volume, matrix: Array, deformation: Deformation | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns `moving` at `matrix`(x + `deformation`(x)) on this grid, and each sample's weight."""
        field = deformation.resample_to_grid(self.control).field if deformation else None
        moving, grid, control = moving.downsample(self.volume.scale), self.volume.grid, self.control
        to_moving = np.linalg.solve(moving.grid.matrix, matrix)
        offsets = (
            None
            if field is None
            else apply_affine(remove_translation(to_moving @ self.to_millimetres), field)
        )
        warped = moving.values.new_empty(len(moving.values), *grid.shape)
        slice_count = self.config.chunks.resampling_voxels * grid.shape[0] / grid.voxel_count
        for chunk in split_into_chunks(grid.shape[0], slice_count, self.device):
            slab = grid.get_sublattice((chunk.start, 0, 0), 1, (chunk.stop - chunk.start, *grid.shape[1:]))
            points = create_affine_grid(to_moving @ slab.matrix, slab.shape, self.device)
            if offsets is not None:
                first = chunk.start // control.strides[0]
                part = offsets[:, first : chunk.stop // control.strides[0] + 1]
                points += resize_volume(
                    part, control.grid.get_sublattice((first, 0, 0), 1, part.shape[1:]), slab
                )
            warped[:, chunk] = sample_volume(moving.values, points)

        if moving.mask is None and not moving.truncated_faces.any():
            return warped, self.weights
        indices = self.indices
        if field is not None:
            indices = indices + self.gather_samples(field) * self.tap_spacing
        indices = apply_affine(to_moving @ grid.matrix, indices)
        weights = self.weights * moving.compute_coverage(indices)
        if moving.truncated_faces.any():
            # Padding biases the features, unless the fixed volume's filters see as much of it.
            weights *= (moving.compute_boundary_weight(indices) / self._boundary_weights).clamp_(max=1)
        return warped, weights
