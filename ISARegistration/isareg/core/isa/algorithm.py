"""Independent subspace analysis of samples (count, dimensions)."""

from __future__ import annotations

from functools import cache, partial

import torch
from torch import Tensor

from isareg.core.config import TrainingConfig
from isareg.core.runtime.graphs import capture_graph


def pool_subspaces(responses: Tensor, subspace_size: int) -> Tensor:
    """Returns the activations (..., subspaces): the norm of each subspace of `responses` (..., filters)."""
    pooling = create_pooling_matrix(responses.shape[-1], subspace_size, responses.device)
    return (responses.square() @ pooling).add_(1e-30).sqrt_()  # the root of 0 is ten times slower


@cache
def create_pooling_matrix(filter_count: int, subspace_size: int, device: torch.device) -> Tensor:
    """Returns the fixed matrix V (filters, subspaces), which must not be modified."""
    return torch.eye(filter_count // subspace_size, device=device).repeat_interleave(subspace_size, 0)


def compute_whitening(covariance: Tensor, count: int, variance_floor: float) -> Tensor:
    """Returns the matrix (count, dimensions) onto the leading principal components, at unit variance.

    `variance_floor` times the largest variance is added to each, so that noise is not amplified.
    """
    variances, axes = torch.linalg.eigh(covariance.double())
    variances, axes = variances.flip(0)[:count], axes.T.flip(0)[:count]
    # An eigenvector's sign is arbitrary. Fixing it keeps the result the same on every device.
    reference = torch.arange(axes.shape[1], device=axes.device).double().sqrt().cos()
    signs = torch.where(axes @ reference < 0, -1, 1)
    gains: Tensor = signs * (variances + variance_floor * variances[0] + 1e-12).rsqrt()
    return torch.mul(axes, gains[:, None]).float()


def orthonormalize_rows(weights: Tensor) -> Tensor:
    """Returns (W W')^(-1/2) W by Newton-Schulz iteration. An SVD would synchronize a GPU."""
    weights = weights * (weights @ weights.T).abs().sum(1).max().rsqrt()
    for _ in range(7):
        weights = torch.addmm(weights, weights @ weights.T, weights, beta=1.5, alpha=-0.5)
    return weights


def fit_subspaces(
    whitened: Tensor,
    start: Tensor,
    subspace_size: int,
    config: TrainingConfig,
    prior: Tensor | None = None,
    prior_fraction: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Returns orthonormal weights (filters, dimensions), and the objective at each iteration.

    It runs projected gradient descent from `start` on `whitened` (count, dimensions). `prior`
    (subspaces, dimensions, dimensions) is a quadratic that replaces `prior_fraction` of the samples.
    """
    if config.iteration_count == 0:
        return torch.eye(len(start), device=start.device), start.new_zeros(1)
    pooling = create_pooling_matrix(len(start), subspace_size, start.device)
    samples = whitened.T.contiguous()
    weights, velocity, loss = start.clone(), torch.zeros_like(start), start.new_zeros(())
    losses: list[Tensor] = []
    # The quadratic has far more curvature than the samples' objective, and full steps would oscillate.
    rate = (
        1.0 if prior is None else 2 / (1 + prior_fraction * float(torch.linalg.matrix_norm(prior, 2).max()))
    )
    # Descent cannot move a filter between subspaces. So a random start first fits single filters, and
    # then sorts them into subspaces.
    ungrouped_count = config.iteration_count // config.ungrouped_period if prior is None else 0

    def descend_gradient(*, is_grouped: bool) -> None:
        responses = weights @ samples
        squares = responses.square()
        activations = (pooling.T @ squares).add_(1e-4).sqrt_()
        loss.copy_(activations.mean())
        norms = pooling @ activations if is_grouped else squares.add_(config.ungrouped_offset).sqrt_()
        gradient = (responses / norms) @ whitened / len(whitened)
        if prior is not None:
            prior_gradient = weights.reshape(-1, subspace_size, weights.shape[1]) @ prior
            gradient.lerp_(prior_gradient.flatten(0, 1), prior_fraction)
        # Only the part that rotates W counts; orthonormalization would cancel the rest.
        rotation = gradient @ weights.T
        velocity.mul_(config.momentum).sub_(rotation - rotation.T, alpha=rate)
        weights.copy_(orthonormalize_rows(weights + velocity @ weights))

    def run_descent(iteration_count: int, *, is_grouped: bool) -> None:
        velocity.zero_()
        run_step = capture_graph(partial(descend_gradient, is_grouped=is_grouped), start.device)
        for _ in range(iteration_count):
            run_step()
            losses.append(loss.clone())

    if ungrouped_count:
        run_descent(ungrouped_count, is_grouped=False)
        subsample = samples[:, :: 1 + len(whitened) // config.grouping_sample_count]
        swap_filters = capture_graph(
            lambda: weights.copy_(weights[_find_best_swap(weights @ subsample, pooling)]), start.device
        )
        for _ in range(len(weights)):
            swap_filters()
    run_descent(config.iteration_count - ungrouped_count, is_grouped=True)
    return weights, torch.stack(losses)


def _find_best_swap(responses: Tensor, pooling: Tensor) -> Tensor:
    """Returns the permutation that swaps the two filters, if any, that lower the objective most."""
    squares, same_subspace = responses.square(), pooling @ pooling.T
    partners = (same_subspace @ squares - squares).clamp_(min=0)
    replaced = (partners[:, None] + squares).sqrt_().mean(2)  # [a, b]: a's subspace with b instead of a
    change = replaced - replaced.diagonal()[:, None]
    best = ((change + change.T) * (1 - same_subspace)).argmin()
    a, b = best // len(pooling), best % len(pooling)
    order = torch.arange(len(pooling), device=pooling.device)
    return torch.where(order == a, b, torch.where(order == b, a, order))
