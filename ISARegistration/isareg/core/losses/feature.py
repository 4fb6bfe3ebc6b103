"""One layer's responses at the samples of the fixed volume, and their distance to the moving one's."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from isareg.core.config import LossConfig
from isareg.core.ops.simplex import LocatedPoints
from isareg.core.runtime.tensors import sum_channels

_NOISE_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class DistanceWeights:
    """The settings of the distance between normalized responses a and b."""

    signed: float  # weighs |a - b|², or |a + b|² if negative
    squared: float  # weighs |aa' - bb'|²
    noise_factor: float  # multiplies the noise energies of both volumes


def estimate_noise_energy(responses: Tensor, config: LossConfig) -> Tensor:
    """Returns the energy that is added to that of `responses` (samples, filters) before normalization."""
    subsample = responses[:: 1 + len(responses) // _NOISE_SAMPLE_COUNT]
    return (config.noise_floor * sum_channels(subsample.square()).sqrt().mean()).square() + 1e-10


class SampledFeatures:
    """One layer's `responses` (samples, filters) in one volume."""

    def __init__(self, responses: Tensor, config: LossConfig) -> None:
        self.responses, self.energy = responses, sum_channels(responses.square())
        self.noise_energy = estimate_noise_energy(responses, config)

    def normalize_responses(self, noise_factor: float = 1) -> Tensor:
        """Returns the responses with a norm near one, except where the volume is constant."""
        return self.responses * (self.energy + noise_factor * self.noise_energy).rsqrt_()[:, None]


class FeatureDistance:
    """The `DistanceTerm` between the normalized responses a of `fixed` and b of `moving` (k, j, i, filters).

    With b linear in the step, the distance depends on 14 dot products, however many filters there are.
    """

    def __init__(
        self, fixed: SampledFeatures, moving: Tensor, noise_energy: Tensor, weights: DistanceWeights
    ) -> None:
        self._fixed, self._moving, self._weights = fixed, moving, weights
        self._noise_energy = weights.noise_factor * noise_energy
        self._fixed_gain = (fixed.energy + weights.noise_factor * fixed.noise_energy).rsqrt_()
        norm = fixed.energy * self._fixed_gain.square()
        self._constant = norm * (abs(weights.signed) + weights.squared * norm)
        # The products of b and its 3 derivatives with the same four, and then with a.
        self._products = norm.new_empty(4, 5, len(norm))

    def linearize(self, points: LocatedPoints, chunk: slice) -> None:
        vectors = [points.sample_volume(self._moving), *points.compute_differences(self._moving)]
        products, buffer = self._products[..., chunk], torch.empty_like(vectors[0])
        for column, other in enumerate([*vectors, self._fixed.responses[chunk]]):
            for row, vector in enumerate(vectors[: column + 1]):
                products[row, column] = sum_channels(torch.mul(vector, other, out=buffer))
                if row < column < 4:
                    products[column, row] = products[row, column]
        products[0, 0] += self._noise_energy
        products[:, 4] *= self._fixed_gain[chunk]
        products[1:] *= points.difference_weights[:, None]
        products[:, 1:4] *= points.difference_weights

    def compute_distance(self, steps: Tensor, chunk: slice, gradient: Tensor) -> Tensor:
        signed, squared, products = self._weights.signed, self._weights.squared, self._products[..., chunk]
        moved = products[0].addcmul(products[1], steps[0])
        moved.addcmul_(products[2], steps[1]).addcmul_(products[3], steps[2])
        energy = (
            moved[0].addcmul_(moved[1], steps[0]).addcmul_(moved[2], steps[1]).addcmul_(moved[3], steps[2])
        )
        gain = energy.rsqrt_()
        squared_gain = gain * gain
        noise_fraction = squared_gain * self._noise_energy
        norm, correlation = 1 - noise_fraction, moved[4].mul_(gain)  # the norm is squared
        distance = self._constant[chunk].add(norm, alpha=abs(signed)).sub_(correlation, alpha=2 * signed)
        by_energy = noise_fraction.add(correlation, alpha=math.copysign(1, signed)).mul_(abs(signed))
        by_product = gain * -signed
        if squared:
            distance.addcmul_(norm, norm, value=squared).addcmul_(
                correlation, correlation, value=-2 * squared
            )
            by_energy.addcmul_(norm, noise_fraction, value=2 * squared)
            by_energy.addcmul_(correlation, correlation, value=2 * squared)
            by_product.addcmul_(gain, correlation, value=-2 * squared)
        gradient.addcmul_(moved[1:4], by_energy.mul_(squared_gain)).addcmul_(products[1:, 4], by_product)
        return distance
