"""Inverse consistency between a forward and a backward deformation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from isareg.core.config import Config, SymmetryConfig
from isareg.core.ops.displacement import ControlGrid, Deformation
from isareg.core.ops.filtering import apply_separable, blur_volume, create_sharpening_matrix
from isareg.core.ops.interpolation import (
    apply_affine,
    create_affine_grid,
    create_index_grid,
    sample_volume,
    warp_volume,
)
from isareg.core.ops.inversion import InverseSolver
from isareg.core.ops.jacobian import compute_determinant, compute_jacobian_columns
from isareg.core.runtime.tensors import to_tensor
from isareg.data.grid import Array, remove_translation


def symmetrize_deformation(
    forward: Deformation, backward: Deformation, matrix: Array, config: SymmetryConfig
) -> Deformation:
    """Returns the weighted mean of `forward` and the inverse of `backward`.

    `forward` acts before `matrix` (4, 4), and `backward` before its inverse. With h their round trip, the
    mean is `forward` after h^(-1/2), and the same from the other side is its inverse.
    """
    control, steps = forward.control, forward.field_in_steps
    to_backward = np.linalg.solve(backward.control.grid.matrix, matrix @ control.grid.matrix)
    mapped = apply_affine(to_backward, create_index_grid(control.grid.shape, steps.device).add_(steps))
    filters = (create_sharpening_matrix(length, config.sharpening) for length in backward.control.grid.shape)
    sharpened = apply_separable(backward.field_in_steps, [to_tensor(f, steps.device) for f in filters])
    sampled = sample_volume(torch.cat([sharpened, _compute_log_jacobian(backward, config)[None]]), mapped)
    round_trip = steps + apply_affine(remove_translation(np.linalg.inv(to_backward)), sampled[:3])
    # One fixed-point step from -h / 2, limited where the round trip is too rough for it to converge.
    root = -0.5 * round_trip
    square = root + warp_volume(root, root)
    root -= 0.5 * (square + warp_volume(round_trip, square)).clamp_(
        -config.max_correction, config.max_correction
    )
    # A structure has more samples in the volume where it is larger, so that direction counts more.
    log_jacobian = (_compute_log_jacobian(forward, config) - sampled[3]) / 2
    root *= 2 * torch.sigmoid(config.jacobian_exponent * log_jacobian)
    # Beyond the backward field's grid the round trip is undefined, so the correction is extrapolated.
    last_index = to_tensor(backward.control.grid.shape, steps.device).view(3, 1, 1, 1) - 1
    inside = (torch.minimum(mapped, last_index - mapped).amin(0, keepdim=True) + 1.5).clamp_(0, 1)
    spread = blur_volume(torch.cat([root * inside, inside]), np.full(3, config.extrapolation_sigma))
    root = (spread[:3] / (spread[3:] + 0.05)).lerp_(root, inside)
    # Resampling the field would blur it, so a small step takes a central difference instead.
    central_fraction = (2 - root.abs().amax(0)).clamp_(0, 1)
    offset = root * central_fraction / 2
    change = warp_volume(forward.field, root - offset) - warp_volume(forward.field, -offset)
    update = root * to_tensor(control.spacing, root.device).view(3, 1, 1, 1)
    return replace(
        forward, field=forward.field + update + change, accumulated_update=forward.accumulated_update + update
    )


def _compute_log_jacobian(deformation: Deformation, config: SymmetryConfig) -> Tensor:
    """Returns the smoothed logarithm (k, j, i) of the Jacobian determinant."""
    control = deformation.control
    determinant = compute_determinant(*compute_jacobian_columns(deformation.field, control.spacing.tolist()))
    sigmas = config.jacobian_sigma * control.strides / control.spacing
    return blur_volume(determinant.clamp_(config.min_jacobian, 1 / config.min_jacobian).log_(), sigmas)


def invert_deformation(
    forward: Deformation, matrix: Array, control: ControlGrid, config: Config
) -> Deformation:
    """Returns the deformation on `control` that, before the inverse of `matrix`, undoes `forward`."""
    grid = forward.control.grid.pad(1)  # a derivative needs two points along every axis
    steps = torch.nn.functional.pad(forward.field_in_steps, [1] * 6, mode="replicate")
    to_forward = np.linalg.solve(matrix @ grid.matrix, control.grid.matrix)
    targets = create_affine_grid(to_forward, control.grid.shape, steps.device)
    inverse = InverseSolver(steps, config).solve_displacements(targets, -sample_volume(steps, targets))
    field = apply_affine(
        remove_translation(np.diag([*control.spacing, 1]) @ np.linalg.inv(to_forward)), inverse
    )
    return Deformation(field, field, control)
