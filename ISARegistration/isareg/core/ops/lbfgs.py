"""Limited-memory BFGS without host synchronization, so that a GPU never waits for the CPU."""

from __future__ import annotations

from typing import Protocol

import torch
from torch import Tensor

from isareg.core.config import LbfgsConfig
from isareg.core.runtime.graphs import capture_graph


class Objective(Protocol):
    def __call__(self, point: Tensor, /, *, is_exact: bool) -> tuple[Tensor, Tensor]:
        """Returns the value and the gradient at `point`: exactly, or by a model about the last exact one."""


def minimize_objective(
    objective: Objective,
    start: Tensor,
    iteration_count: int,
    trial_count: int,
    config: LbfgsConfig,
    tolerance: Tensor | float = 0.0,
) -> Tensor:
    """Returns the minimum, from `start`, in variables that are scaled to a curvature near one.

    Each of `iteration_count` exact evaluations is followed by `trial_count` trial steps on the model, and by
    one step without a trial. That one is limited by the accepted steps, as a flat objective makes it huge.
    It stops once the trials lower the value, but by less than `tolerance`.
    """
    point, history = start.clone(), _History(start, config)
    gradient, step = torch.empty_like(start), torch.empty_like(start)
    value, initial_value, step_length = start.new_ones(3)
    longest_step = start.new_zeros(())  # of those that a trial accepted

    def evaluate_exactly() -> None:
        exact_value, exact_gradient = objective(point, is_exact=True)
        initial_value.copy_(value.copy_(exact_value))
        gradient.copy_(exact_gradient)

    def compute_step() -> None:
        torch.mul(history.apply_inverse_hessian(gradient), -step_length, out=step)

    def try_step() -> None:
        trial_value, change = objective(point + step, is_exact=False)
        history.add_step(step, change.sub_(gradient))  # a rejected trial still measures the curvature
        is_accepted = trial_value < value
        fraction = is_accepted.float()
        point.addcmul_(step, fraction)
        gradient.addcmul_(change, fraction)
        torch.maximum(longest_step, step.norm() * fraction, out=longest_step)
        torch.where(is_accepted, trial_value, value, out=value)
        step_length.mul_(torch.where(is_accepted, config.step_growth, config.step_shrinkage)).clamp_(max=1)

    evaluate, update_step, run_trial = (
        capture_graph(function, start.device) for function in (evaluate_exactly, compute_step, try_step)
    )
    for _ in range(iteration_count):
        evaluate()
        for _ in range(trial_count):
            update_step()
            run_trial()
        update_step()
        point.addcmul_(step, (config.step_growth * longest_step / (step.norm() + 1e-20)).clamp_(max=1))
        step_length.mul_((value == initial_value) | (value < initial_value - tolerance))
        if value.is_cpu and step_length == 0:  # a GPU takes steps of length 0 instead of synchronizing
            break
    return point


class _History:
    """The latest steps and the changes of the gradient along them, in a ring buffer.

    This is the compact form of Byrd, Nocedal and Schnabel (1994), with the inverse of its triangular matrix.
    """

    def __init__(self, start: Tensor, config: LbfgsConfig) -> None:
        size, self._min_curvature = config.history_size, config.min_curvature
        self._steps, self._changes = start.new_zeros(2, size, len(start))
        self._inverse, self._curvatures = start.new_zeros(size, size), start.new_zeros(size)
        self._scale = start.new_ones(())
        self._index = torch.zeros(1, dtype=torch.long, device=start.device)

    def add_step(self, step: Tensor, change: Tensor) -> None:
        index = self._index
        self._steps.index_copy_(0, index, step[None])
        self._changes.index_copy_(0, index, change[None])
        products, squared_change = self._steps @ change, change @ change
        curvature = products.index_select(0, index)
        is_convex = curvature > (squared_change * (step @ step)).sqrt_().mul_(self._min_curvature).add_(1e-20)
        self._inverse.index_fill_(0, index, 0).index_fill_(1, index, 0)
        column = (
            (self._inverse @ products)
            .index_fill_(0, index, -1)
            .mul_(torch.where(is_convex, -1 / curvature, 0))
        )
        self._inverse.index_copy_(1, index, column[:, None])
        self._curvatures.index_copy_(0, index, curvature)
        self._scale.copy_(torch.where(is_convex, curvature / squared_change, self._scale)[0])
        index.add_(1).remainder_(len(self._steps))

    def apply_inverse_hessian(self, gradient: Tensor) -> Tensor:
        alphas = self._inverse @ (self._steps @ gradient)
        direction = gradient.addmv(self._changes.T, alphas, alpha=-1).mul_(self._scale)
        betas = (self._curvatures * alphas).addmv_(self._changes, direction, alpha=-1) @ self._inverse
        return direction.addmv_(self._steps.T, betas)
