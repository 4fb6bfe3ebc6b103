"""Estimates the error of any transform in millimetres, from the two volumes alone.

Two terms add in quadrature. A discrete search measures the displacement that remains. Errors that it cannot
resolve are predicted from the features' mismatch, their scarcity and the transform's shear.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.isa.network import IsaExtractor
from isareg.core.losses.feature import SampledFeatures
from isareg.core.losses.similarity import SampledPair, compute_mismatch
from isareg.core.ops.discrete import search_displacements
from isareg.core.ops.filtering import blur_volume, resize_volume
from isareg.core.ops.jacobian import compute_jacobian_columns
from isareg.core.preprocessing.volume import Volume, compute_grid_at_scale, find_scale_within_budget
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.resampled_pair import WorkingPair, resample_volume, sample_displacements
from isareg.core.runtime.tensors import sum_channels, to_array, to_tensor
from isareg.data.grid import Array, Grid


@dataclass(frozen=True)
class UncertaintyConfig:
    voxel_budget: int = 1_000_000
    cell_width: float = 2  # in voxels; the standard deviations below are in cells
    mismatch_sigma: float = 0.7
    shear_sigma: float = 1.5
    structure_sigma: float = 3
    # The predicted error in voxels is (base_error + shear_gain * shear) * (mismatch / structure) ** exponent.
    base_error: float = 1.5
    shear_gain: float = 1.5
    exponent: float = 0.35
    min_mismatch: float = 0.01
    structure_offset: float = 0.02
    search_cell_budget: int = 20_000
    search_radius: int = 3  # in the search's own cells
    # The search also moves cells that are aligned, so it counts by gain * mismatch ** exponent.
    residual_gain: float = 1.25
    residual_exponent: float = 3.5
    # The map covers the template's tissue, closed over gaps such as those between vessels, and then fades.
    closing_radius: float = 8
    tissue_sigma: float = 1.0
    tissue_threshold: float = 0.05


@dataclass(frozen=True, eq=False)
class ErrorIndicators:
    """Maps (k, j, i) on `grid`, of a pair at `scale` millimetres.

    `mismatch` is 0 where the features agree, and 1 where they are unrelated, absent or out of view.
    `structure` is the fraction of the surroundings with any response.
    `shear` is 0 for a similarity transform. `residual` is the search's displacement in millimetres.
    `tissue` falls from 1 to 0 across the template's outline.
    """

    grid: Grid
    scale: float
    mismatch: Tensor
    structure: Tensor
    shear: Tensor
    residual: Tensor
    tissue: Tensor


def estimate_errors(
    pair: WorkingPair, transform: sitk.Transform, config: UncertaintyConfig | None = None
) -> sitk.Image:
    """Returns the estimated error of `transform` in millimetres, on a coarse grid over the template."""
    config = config or UncertaintyConfig()
    indicators = compute_error_indicators(pair, transform, config)
    mismatch = indicators.mismatch.clamp(min=config.min_mismatch)
    ratio = mismatch / (indicators.structure + config.structure_offset)
    predicted = (config.base_error + config.shear_gain * indicators.shear) * ratio**config.exponent
    residual = config.residual_gain * mismatch**config.residual_exponent * indicators.residual
    # Beyond the tissue's outline the search only matches noise.
    errors = torch.hypot(indicators.scale * predicted, residual * (2 * indicators.tissue - 1).clamp(min=0))
    return indicators.grid.to_image(
        to_array(errors * (indicators.tissue / config.tissue_threshold).clamp(max=1))
    )


def compute_error_indicators(
    pair: WorkingPair, transform: sitk.Transform, config: UncertaintyConfig
) -> ErrorIndicators:
    scale = find_scale_within_budget(pair.fixed.grid, config.voxel_budget, pair.fixed.scale)
    fixed = pair.fixed.downsample(scale)
    cells = compute_grid_at_scale(fixed.grid, config.cell_width * scale)
    cell_sigmas = config.cell_width * scale / cells.spacing

    pyramid = _create_pyramid(replace(pair, fixed=fixed), transform)
    responses = resize_volume(_compare_responses(pyramid), fixed.grid, cells)
    agreement, bound = blur_volume(responses, config.mismatch_sigma * cell_sigmas)
    shear = _compute_squared_shear(sample_displacements(transform, cells, fixed.device)[0], cells)
    return ErrorIndicators(
        cells,
        scale,
        (1 - agreement / (bound + 1e-3)).clamp_(0, 1),
        blur_volume(bound, config.structure_sigma * cell_sigmas),
        blur_volume(shear, config.shear_sigma * cell_sigmas).sqrt_(),
        _search_residuals(pyramid, cells, config),
        _compute_tissue_weights(pair.fixed, cells, cell_sigmas, config),
    )


def compute_mismatch_map(pair: WorkingPair, transform: sitk.Transform) -> sitk.Image:
    """Returns `Alignment.compute_mismatch` for any `transform`."""
    pyramid = _create_pyramid(pair, transform)
    level = pyramid.get_level(pair.fixed.scale)
    return level.control.grid.to_image(to_array(compute_mismatch(SampledPair(pyramid, level, np.eye(4)))))


def _create_pyramid(pair: WorkingPair, transform: sitk.Transform) -> Pyramid:
    """Returns the pyramid whose moving volume is the subject through `transform`, on the template's grid."""
    fixed = pair.fixed
    displacements, is_defined = sample_displacements(transform, fixed.grid, fixed.device)
    warped = resample_volume(pair.moving.downsample(fixed.scale), fixed.grid, displacements, is_defined)
    return Pyramid(fixed, warped, pair.model, DEFAULT_CONFIG)


def _compute_tissue_weights(volume: Volume, grid: Grid, unit: Array, config: UncertaintyConfig) -> Tensor:
    """Returns the closed and blurred tissue of `volume`, on `grid`. `unit` (3,) is a cell in its voxels."""
    is_tissue = resize_volume(volume.tissue.float(), volume.grid, grid) > config.tissue_threshold
    radii = np.rint(config.closing_radius * unit).astype(int).tolist()
    closed = functional.pad(is_tissue.float(), [2 * radius for radius in radii[::-1] for _ in range(2)])
    for reduce in (torch.amax, torch.amin):
        for axis, radius in enumerate(radii):
            closed = reduce(closed.unfold(axis, 2 * radius + 1, 1), -1)
    weights = blur_volume(closed, config.tissue_sigma * unit)
    return weights if volume.mask is None else weights * resize_volume(volume.mask[0], volume.grid, grid)


def _compare_responses(pyramid: Pyramid) -> Tensor:
    """Returns (2, k, j, i): the squared product of layer 1's normalized responses, and its upper bound."""
    config, fixed, moving = pyramid.config, pyramid.fixed, pyramid.moving
    extractor = IsaExtractor(pyramid.model.networks[0], fixed.tap_spacing, fixed.device, 1, config)

    def extract_responses(volume: Volume) -> Tensor:
        responses = extractor.extract_features(volume.values[0])[0].flatten(0, 2)
        return SampledFeatures(responses, config.loss).normalize_responses()

    a, b = extract_responses(fixed), extract_responses(moving)
    assert moving.mask is not None
    agreement = sum_channels(a * b).square_() * moving.mask.flatten()
    bound = (sum_channels(a.square_()).square_() + sum_channels(b.square_()).square_()) / 2
    return torch.stack([agreement, bound]).view(2, *fixed.grid.shape)


def _compute_squared_shear(displacements: Tensor, grid: Grid) -> Tensor:
    """Returns the squared distance (k, j, i) of the Cauchy-Green tensor, over its mean eigenvalue, from I."""
    axes = to_tensor((grid.matrix[:3, :3] / grid.spacing).T, displacements.device)
    field = (axes @ displacements.flatten(1)).view_as(displacements)
    columns = torch.stack(compute_jacobian_columns(field, grid.spacing.tolist()))
    strain = (columns[:, None] * columns).sum(2)
    mean = strain.diagonal().mean(-1)
    return (strain.square().sum((0, 1)) / (mean.square() + 1e-12) - 3).clamp_(min=0)


def _search_residuals(pyramid: Pyramid, grid: Grid, config: UncertaintyConfig) -> Tensor:
    """Returns the length (k, j, i), on `grid`, of the displacement that a discrete search still finds."""
    reference = pyramid.fixed
    cell_scale = find_scale_within_budget(
        grid, config.search_cell_budget, config.cell_width * reference.scale
    )
    cells = compute_grid_at_scale(reference.grid, cell_scale)
    fixed, moving = (
        resize_volume(
            pyramid.compute_search_descriptors(volume, reference, reference.grid), reference.grid, cells
        )
        for volume in (pyramid.fixed, pyramid.moving)
    )
    steps = search_displacements(fixed, moving, config.search_radius, pyramid.config.discrete)
    lengths = (steps * to_tensor(cells.spacing, steps.device).view(3, 1, 1, 1)).square().sum(0).sqrt()
    return resize_volume(lengths, cells, grid)
