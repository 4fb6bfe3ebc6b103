"""L-BFGS, on problems with a known minimum."""

import torch

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.ops.lbfgs import minimize_objective
from phantoms import create_noise_tensor

MINIMUM = create_noise_tensor(30)


def create_quadratic(curvatures, calls):
    """Appends each call's `is_exact` to `calls`."""

    def compute_objective(point, *, is_exact):
        calls.append(is_exact)
        return curvatures @ (point - MINIMUM).square() / 2, curvatures * (point - MINIMUM)

    return compute_objective


def test_it_minimizes_an_ill_conditioned_quadratic():
    calls = []
    objective = create_quadratic(torch.logspace(-1, 1.5, 30), calls)
    actual = minimize_objective(objective, torch.zeros(30), 20, 4, DEFAULT_CONFIG.lbfgs)
    torch.testing.assert_close(actual, MINIMUM, atol=0.01, rtol=0)
    assert calls[:10] == [True, False, False, False, False] * 2


def test_it_stops_once_the_value_falls_by_less_than_the_tolerance():
    calls = []
    objective = create_quadratic(torch.logspace(-0.5, 0.5, 30), calls)
    actual = minimize_objective(objective, torch.zeros(30), 40, 2, DEFAULT_CONFIG.lbfgs, 1e-3)
    assert len(calls) < 20
    torch.testing.assert_close(actual, MINIMUM, atol=0.02, rtol=0)


def test_it_reaches_the_minimum_through_models_that_miss_it():
    """Each model has the true gradient at its origin, but twice the curvature."""
    origin = torch.zeros(30)

    def compute_objective(point, *, is_exact):
        if is_exact:
            origin.copy_(point)
        residual, step = point - MINIMUM, point - origin
        return (residual @ residual + step @ step) / 2, residual + step

    actual = minimize_objective(compute_objective, torch.zeros(30), 12, 2, DEFAULT_CONFIG.lbfgs)
    torch.testing.assert_close(actual, MINIMUM, atol=0.01, rtol=0)


def test_an_almost_flat_objective_does_not_cause_a_huge_step():
    """Its curvature is almost 0 along the first step, and its minimum is at 10."""

    def compute_objective(point, **_keywords):
        distance = ((point - 10).square() + 0.01).sqrt()
        return distance.sum(), (point - 10) / distance

    actual = minimize_objective(compute_objective, torch.zeros(1), 1, 1, DEFAULT_CONFIG.lbfgs)
    assert 1 < float(actual) < 10
