"""One round of the deformable stage: L-BFGS on a band-limited update to the deformation."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from isareg.core.losses.base import LossTerm
from isareg.core.losses.image import ImageLoss
from isareg.core.losses.regularization import (
    LocalSmoothnessPenalty,
    RegularizationWeights,
    SmoothnessPenalty,
    compute_local_weights,
    create_log_jacobian_penalty,
)
from isareg.core.ops.dct import DctBasis
from isareg.core.ops.displacement import Deformation
from isareg.core.ops.lbfgs import minimize_objective

# Each creates one term from the round's image loss, deformation and weights, or None if it does not apply.
LOSS_TERM_FACTORIES: tuple[
    Callable[[ImageLoss, Deformation, RegularizationWeights], LossTerm | None], ...
] = (
    lambda image_loss, _deformation, _weights: image_loss,
    create_log_jacobian_penalty,
)


def optimize_update(
    image_loss: ImageLoss,
    deformation: Deformation,
    weights: RegularizationWeights,
    iteration_count: int,
) -> Tensor:
    """Returns the field (3, k, j, i) to compose with `deformation`, by which `image_loss` was warped."""
    level, control = image_loss.level, deformation.control
    config = level.config.deformable
    is_dense = control.spacing.max() < config.dense_control_spacing
    min_wavelength = config.dense_min_wavelength if is_dense else config.min_wavelength
    basis = DctBasis(
        control.grid.shape, control.spacing, max(min_wavelength, weights.min_wavelength), level.device
    )
    laplacian = basis.compute_laplacian_spectrum(control.spacing**-2)
    high_frequency = basis.compute_laplacian_spectrum(control.strides - 1) ** 3
    stiffness = laplacian * (
        weights.diffusion + laplacian * (weights.bending + laplacian * weights.third_order)
    )
    stiffness = stiffness + weights.high_frequency * high_frequency
    # Low frequencies get long steps, so that regions move as a whole before their details do.
    curvature = weights.preconditioner_offset + config.preconditioner_diffusion * laplacian
    preconditioner = (curvature + stiffness).rsqrt()
    accumulated = basis.compute_dct(deformation.accumulated_update)
    terms = [term for create in LOSS_TERM_FACTORIES if (term := create(image_loss, deformation, weights))]
    smoothness: LossTerm = SmoothnessPenalty(stiffness, accumulated)
    if weights.is_adaptive and image_loss.is_adaptive:
        local_weights = compute_local_weights(level, deformation)
        smoothness = LocalSmoothnessPenalty(stiffness, accumulated, local_weights)

    def compute_objective(variables: Tensor, *, is_exact: bool) -> tuple[Tensor, Tensor]:
        coefficients = variables.view(accumulated.shape) * preconditioner
        field = basis.compute_inverse_dct(coefficients)
        if is_exact:
            image_loss.linearize(level.gather_samples(field))
        gradient = torch.zeros_like(field)
        value = sum(term.compute_value_and_gradient(field, gradient) for term in terms)
        gradient = basis.compute_dct(gradient)
        return value + smoothness.compute_value_and_gradient(coefficients, gradient), gradient.mul_(
            preconditioner
        ).flatten()

    start = torch.zeros_like(accumulated).flatten()
    tolerance = config.tolerance * image_loss.weights.sum()
    solution = minimize_objective(
        compute_objective, start, iteration_count, weights.trial_count, level.config.lbfgs, tolerance
    )
    # Between unrelated volumes nothing else bounds the field, and the output's margin grows with it.
    limit = config.max_update_fraction * float(control.grid.extent.max()) / control.scale
    return basis.compute_inverse_dct(solution.view(accumulated.shape) * preconditioner).clamp_(-limit, limit)
