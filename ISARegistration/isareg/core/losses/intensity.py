"""Predicts the moving volume's intensities from the fixed volume's, so that they can be subtracted."""

from __future__ import annotations

import torch
from torch import Tensor

from isareg.core.config import LossConfig
from isareg.core.losses.warped import WarpedPair
from isareg.core.ops.filtering import blur_volume
from isareg.core.ops.simplex import LocatedPoints
from isareg.core.pyramid.level import Level


class IntensityDistance:
    """The `DistanceTerm` of one `contrast`: `weight` times the squared error of the predicted intensity."""

    def __init__(self, pair: WarpedPair, contrast: int, weight: float) -> None:
        level = pair.level
        self._moving = level.smooth_intensities(pair.warped_moving[contrast])
        self._predicted, slope, gain = predict_intensities(
            level, contrast, level.gather_voxels(self._moving)[:, 0], pair.weights, pair.polarities[contrast]
        )
        self._derivatives, self._gain = level.intensity_derivatives[contrast] * slope, weight**0.5 * gain
        self._expansion = gain.new_empty(4, len(gain))  # of the weighted residual

    def linearize(self, points: LocatedPoints, chunk: slice) -> None:
        expansion = self._expansion[:, chunk]
        torch.sub(points.sample_volume(self._moving)[:, 0], self._predicted[chunk], out=expansion[0])
        # The mean of both volumes' derivatives converges faster than either (Benhimane and Malis 2004).
        derivatives = points.compute_differences(self._moving)[..., 0].mul_(points.difference_weights)
        expansion[1:] = derivatives.lerp_(self._derivatives[:, chunk], 0.5)
        expansion *= self._gain[chunk]

    def compute_distance(self, steps: Tensor, chunk: slice, gradient: Tensor) -> Tensor:
        expansion = self._expansion[:, chunk]
        residual = expansion[0].addcmul(expansion[1], steps[0])
        residual.addcmul_(expansion[2], steps[1]).addcmul_(expansion[3], steps[2])
        gradient.addcmul_(expansion[1:], residual)
        return residual.square_()


def predict_intensities(
    level: Level, contrast: int, moving: Tensor, weights: Tensor, polarity: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the prediction (samples,) of `moving`, its derivative by the fixed intensity, and a gain.

    The gain converts a residual to the fixed volume's scale.
    """
    config, fixed = level.config.loss, level.intensities[contrast]
    if not polarity:
        prediction, slope = estimate_conditional_mean(fixed, moving, weights, config)
        # Where one fixed value has many moving ones, as CT's soft tissue has in MR, the prediction misleads.
        variance, _ = estimate_conditional_mean(fixed, (moving - prediction).square(), weights, config)
        return (
            prediction,
            slope,
            config.conditional_deviation**2 / (config.conditional_deviation**2 + variance),
        )
    fixed = fixed - level.volume.background[contrast]
    bias, gain = _estimate_bias_field(level, fixed, moving, weights, polarity)
    prediction = polarity * match_histogram(fixed * bias, polarity * moving, weights, config)
    gain = gain / bias.clamp(*config.bias_range)
    return prediction, 1 / gain, gain


def _estimate_bias_field(
    level: Level, fixed: Tensor, moving: Tensor, weights: Tensor, polarity: int
) -> tuple[Tensor, Tensor]:
    """Returns the smooth factor (samples,) that takes `fixed` to `moving`, and the latter's global gain."""
    config, grid = level.config.loss, level.control.grid
    moving_mean, moving_deviation = _compute_moments(moving, weights)
    width = max(
        config.bias_width_fraction * grid.extent.max(), config.bias_min_width * level.volume.finest_scale
    )
    bias = torch.ones_like(fixed)
    # The bias inflates the deviation that gives the gain, and smoothing flattens it at the outline.
    for _ in range(config.bias_iteration_count):
        fixed_mean, fixed_deviation = _compute_moments(fixed * bias, weights)
        gain = polarity * fixed_deviation / moving_deviation
        both = torch.stack([fixed * bias, (moving - moving_mean) * gain + fixed_mean]).abs()
        local = blur_volume(level.scatter_samples(both * both.amin(0) * weights), width / grid.spacing)
        fixed_local, moving_local = level.gather_samples(local) + 1e-4
        bias = bias * moving_local / fixed_local
    return bias, gain


def match_histogram(source: Tensor, reference: Tensor, weights: Tensor, config: LossConfig) -> Tensor:
    """Maps `source` (samples,) by the monotonic function that gives it the quantiles of `reference`."""
    subsample = slice(None, None, 1 + len(source) // config.quantile_sample_count)
    ordered, order = torch.stack([source[subsample], reference[subsample]]).sort()
    ranks = weights[subsample][order].cumsum(1)
    quantiles = ranks[:, -1:] * torch.linspace(1e-4, 1 - 1e-4, config.quantile_count, device=source.device)
    knots, values = ordered.gather(1, torch.searchsorted(ranks, quantiles))
    low = (torch.bucketize(source, knots) - 1).clamp_(0, config.quantile_count - 2)
    fractions = ((source - knots[low]) / (knots.diff()[low] + 1e-6)).clamp_(0, 1)
    return torch.addcmul(values[low], values.diff()[low], fractions)


def estimate_conditional_mean(
    fixed: Tensor, moving: Tensor, weights: Tensor, config: LossConfig
) -> tuple[Tensor, Tensor]:
    """Returns the mean of `moving` at each sample's `fixed` value (0..1), and the mean's slope."""
    knots = torch.arange(config.conditional_mean_knot_count, device=moving.device)
    positions = fixed * (len(knots) - 1)
    memberships = (positions - knots[:, None]).abs_().neg_().add_(1).clamp_(min=0)
    means = memberships @ (moving * weights) / (memberships @ weights + 1e-3)
    low = positions.long().clamp_(0, len(knots) - 2)
    differences = means.diff()[low]
    return means[low].addcmul_(differences, positions - low), differences * (len(knots) - 1)


def _compute_moments(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the weighted mean and standard deviation."""
    fractions = weights / (weights.sum() + 1e-6)
    mean = values @ fractions
    return mean, ((values - mean).square() @ fractions + 1e-6).sqrt()
