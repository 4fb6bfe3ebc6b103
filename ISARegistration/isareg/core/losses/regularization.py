"""Regularization: smooth fields within one subject, flexible ones between two."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.core.config import RegularizationConfig
from isareg.core.losses.image import ImageLoss
from isareg.core.ops.dct import DctBasis
from isareg.core.ops.displacement import Deformation
from isareg.core.ops.filtering import blur_volume
from isareg.core.ops.jacobian import compute_determinant, compute_jacobian_columns, get_stencil_views
from isareg.core.pyramid.level import Level


@dataclass(frozen=True)
class RegularizationWeights:
    """The weights on one level. docs/method.md has the formula."""

    diffusion: float  # of the field's first derivatives
    bending: float  # of its second derivatives
    third_order: float
    log_jacobian: float
    high_frequency: float  # of wavelengths near the control-point spacing, which an inverse cannot represent
    min_wavelength: float  # in voxels; the other weights leave nothing of shorter ones
    trial_count: int  # L-BFGS steps on each linearization
    is_adaptive: bool  # whether the derivatives' weights follow the local strain
    preconditioner_offset: float  # shortens the steps of the lowest frequencies; the minimum is unchanged


def compute_length_scale(length: float, config: RegularizationConfig) -> float:
    """Returns the factor of the third-order weight for an object of `length` voxels."""
    low, high = config.length_ratio_range
    return float(min(max(length / config.reference_length, low), high) ** config.length_exponent)


def compute_intra_subject_weights(
    level_index: float, smoothness: float, third_order_scale: float, config: RegularizationConfig
) -> RegularizationWeights:
    """`level_index` is 0 on the finest level. The field responds weakly, so `smoothness` is squared."""
    factor = smoothness**2 * config.intra_scale_factor**level_index
    return RegularizationWeights(
        diffusion=factor * config.intra_diffusion,
        bending=factor * config.intra_bending,
        third_order=factor * config.intra_third_order * third_order_scale,
        log_jacobian=0,
        high_frequency=smoothness * config.high_frequency,
        min_wavelength=config.intra_min_wavelength,
        trial_count=config.intra_trial_count,
        is_adaptive=True,
        preconditioner_offset=config.intra_preconditioner_offset,
    )


def compute_inter_subject_weights(
    level_index: float, smoothness: float, config: RegularizationConfig
) -> RegularizationWeights:
    """`level_index` is 0 on the finest level."""
    factor = smoothness * config.inter_scale_factor**level_index
    return RegularizationWeights(
        diffusion=factor * config.inter_diffusion,
        bending=factor * config.inter_bending,
        third_order=0,
        log_jacobian=smoothness * config.log_jacobian * config.log_jacobian_scale_factor**level_index,
        high_frequency=smoothness * config.high_frequency,
        min_wavelength=0,
        trial_count=config.inter_trial_count,
        is_adaptive=False,
        preconditioner_offset=config.inter_preconditioner_offset,
    )


class SmoothnessPenalty:
    """The `LossTerm`, in DCT coefficients, of the derivatives of `accumulated` plus the displacement.

    `stiffness` is each coefficient's weight.
    """

    def __init__(self, stiffness: Tensor, accumulated: Tensor) -> None:
        self._stiffness, self._accumulated = stiffness, accumulated

    def compute_value_and_gradient(self, displacement: Tensor, gradient: Tensor) -> Tensor:
        total = displacement + self._accumulated
        derivative = self._stiffness * total
        gradient += derivative
        return 0.5 * derivative.flatten() @ total.flatten()


class LocalSmoothnessPenalty:
    """Like `SmoothnessPenalty`, with each control point's derivatives multiplied by `weights` (k, j, i)."""

    def __init__(self, stiffness: Tensor, accumulated: Tensor, weights: Tensor) -> None:
        self._root, self._accumulated = stiffness.sqrt(), accumulated
        # A band-limited field needs only as many points as it has coefficients.
        self._basis = DctBasis(stiffness.shape, np.ones(3), 2, stiffness.device)
        self._weights = functional.interpolate(weights[None, None], stiffness.shape, mode="trilinear")[0]

    def compute_value_and_gradient(self, displacement: Tensor, gradient: Tensor) -> Tensor:
        filtered = (displacement + self._accumulated).mul_(self._root)
        weighted = self._basis.compute_dct(self._basis.compute_inverse_dct(filtered).mul_(self._weights))
        gradient.addcmul_(weighted, self._root)
        return 0.5 * weighted.flatten() @ filtered.flatten()


def compute_local_weights(level: Level, deformation: Deformation) -> Tensor:
    """Returns factors (k, j, i) for the smoothness: high where `deformation` is rigid, low where it slides.

    Reweighting in each round minimizes a heavy-tailed penalty, under which strain stays where it is needed.
    """
    config, spacing = level.config.deformable.regularization, deformation.control.spacing
    squared_strain = torch.zeros_like(level.tissue)
    for axis, step in enumerate(spacing.tolist()):
        if squared_strain.shape[axis] > 1:
            squared_strain += (
                torch.gradient(deformation.field, spacing=step, dim=axis + 1)[0].square_().sum(0)
            )
    squared_strain = blur_volume(squared_strain, config.strain_sigma / spacing)
    mean = (squared_strain * level.tissue).sum() / (level.tissue.sum() + 1e-6)
    reference = config.strain_fraction * mean + config.min_squared_strain
    return (config.rigid_weight * reference / (reference + squared_strain)).clamp_(
        min=config.min_local_weight
    )


class LogJacobianPenalty:
    """The `LossTerm` of high-frequency variation of the log Jacobian determinant in the foreground.

    It is linearized about `deformation`: an update's divergence adds to the log determinant.
    """

    def __init__(self, level: Level, deformation: Deformation, weight: float) -> None:
        config, grid = level.config.deformable.regularization, level.control.grid
        spacing = level.control.spacing.tolist()
        self._difference_weights = [0.5 / step for step in spacing]
        determinant = compute_determinant(*compute_jacobian_columns(deformation.field, spacing))
        log_jacobian = determinant.clamp_(min=config.min_jacobian).log_()
        sigmas = config.log_jacobian_width_fraction * grid.extent.max() / grid.spacing
        self._highpass_log_jacobian = log_jacobian - blur_volume(log_jacobian, sigmas)
        self._weights = weight * level.tissue

    def compute_value_and_gradient(self, displacement: Tensor, gradient: Tensor) -> Tensor:
        residual = self._highpass_log_jacobian.clone()
        for axis, alpha in enumerate(self._difference_weights):
            previous, _, following = get_stencil_views(displacement[axis], axis)
            get_stencil_views(residual, axis)[1].add_(following, alpha=alpha).sub_(previous, alpha=alpha)
        weighted_residual = residual * self._weights
        for axis, alpha in enumerate(self._difference_weights):
            previous, _, following = get_stencil_views(gradient[axis], axis)
            inner = get_stencil_views(weighted_residual, axis)[1]
            following.add_(inner, alpha=alpha)
            previous.sub_(inner, alpha=alpha)
        return 0.5 * weighted_residual.flatten() @ residual.flatten()


def create_log_jacobian_penalty(
    image_loss: ImageLoss, deformation: Deformation, weights: RegularizationWeights
) -> LogJacobianPenalty | None:
    return (
        LogJacobianPenalty(image_loss.level, deformation, weights.log_jacobian)
        if weights.log_jacobian
        else None
    )
