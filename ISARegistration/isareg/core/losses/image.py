"""The data term: how much the features and intensities of two volumes differ."""

from __future__ import annotations

from statistics import fmean

import torch
from torch import Tensor

from isareg.core.losses.base import DistanceTerm
from isareg.core.losses.feature import DistanceWeights, FeatureDistance
from isareg.core.losses.intensity import IntensityDistance
from isareg.core.losses.warped import WarpedPair
from isareg.core.runtime.tensors import split_into_chunks


class ImageLoss:
    """The `LossTerm` log(1 + distance), summed over the samples of `pair` by their weights.

    The logarithm limits the gradient of structures that have no counterpart. `is_inter_subject`
    raises the noise floor of a monomodal pair.

    Only `linearize` reads the volumes. Around its displacements the moving volume is taken as linear,
    and a penalty on the distance from them keeps that model valid.
    """

    def __init__(self, pair: WarpedPair, *, is_inter_subject: bool = False) -> None:
        self.level, self.weights = pair.level, pair.weights
        level, config = pair.level, pair.level.config.loss
        self._contrast_count = len(pair.layers)
        self._terms: list[DistanceTerm] = []
        contrast_weights = []
        noise_floor = config.inter_noise_floor if is_inter_subject else config.intra_noise_floor
        for contrast, layers in enumerate(pair.layers):
            polarity = pair.polarities[contrast] if pair.polarities else 0
            weights = config.monomodal if polarity else config.multimodal
            contrast_weights.append(weights)
            noise_factor = (noise_floor / config.noise_floor) ** 2 if polarity else 1
            layer_weights = (weights.signed * (polarity or 1), weights.squared), (weights.layer2, 0)
            for layer, (signed, squared) in zip(layers, layer_weights, strict=False):
                settings = DistanceWeights(signed, squared, noise_factor)
                self._terms.append(FeatureDistance(layer.fixed, layer.moving, layer.noise_energy, settings))
            if pair.polarities and weights.intensity:
                self._terms.append(IntensityDistance(pair, contrast, weights.intensity))
        self.third_order_scale = fmean(weights.third_order_scale for weights in contrast_weights)
        self.is_adaptive = all(weights.is_adaptive for weights in contrast_weights)
        self._origin = torch.empty_like(level.indices)
        self._chunks = split_into_chunks(len(self.weights), level.config.chunks.loss_samples, level.device)

    def linearize(self, displacements: Tensor) -> None:
        """Makes the loss exact with the samples moved by `displacements` (3, samples)."""
        for chunk in self._chunks:
            self._linearize_chunk(displacements, chunk)

    def compute_value_and_gradient(self, displacement: Tensor, gradient: Tensor) -> Tensor:
        value, sample_gradient = self.compute_at_samples(self.level.gather_samples(displacement))
        self.level.scatter_samples(sample_gradient, gradient)
        return value

    def compute_at_samples(self, displacements: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the value with the samples moved by `displacements` (3, samples), and its gradient."""
        steps, damping = displacements - self._origin, self.level.config.loss.damping
        gradient = torch.zeros_like(steps)
        losses = torch.cat([self._compute_chunk(steps[:, c], c, gradient[:, c]) for c in self._chunks])
        gradient.add_(steps, alpha=damping).mul_(2 * self.weights)
        return losses.add_(steps.square_().sum(0), alpha=damping) @ self.weights, gradient

    def compute_mean(self, displacements: Tensor, subsample: slice = slice(None)) -> float:
        """Linearizes `subsample` at its part of `displacements` (3, samples), and returns its mean loss."""
        self._linearize_chunk(displacements, subsample)
        weights, zeros = self.weights[subsample], torch.zeros_like(displacements[:, subsample])
        return float(self._compute_chunk(zeros, subsample, zeros.clone()) @ weights / (weights.sum() + 1e-6))

    def _linearize_chunk(self, displacements: Tensor, chunk: slice) -> None:
        level = self.level
        self._origin[:, chunk] = displacements[:, chunk]
        indices = level.indices[:, chunk].addcmul(displacements[:, chunk], level.tap_spacing)
        points = level.interpolator.locate_points(indices)
        for term in self._terms:
            term.linearize(points, chunk)

    def _compute_chunk(self, steps: Tensor, chunk: slice, gradient: Tensor) -> Tensor:
        """Returns the loss of each sample of `chunk`. `gradient` starts at 0, and gets half its gradient."""
        total = torch.full_like(steps[0], self._contrast_count)
        for term in self._terms:
            total += term.compute_distance(steps, chunk, gradient)
        gradient /= total
        return total.div_(self._contrast_count).log_()
