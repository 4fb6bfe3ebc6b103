"""Rounds of deformable optimization in one direction, with the regularization that the images support."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from isareg.core.diagnostics import log_decision
from isareg.core.losses.image import ImageLoss
from isareg.core.losses.regularization import (
    RegularizationWeights,
    compute_inter_subject_weights,
    compute_intra_subject_weights,
    compute_length_scale,
)
from isareg.core.losses.warped import warp_pair
from isareg.core.ops.displacement import Deformation
from isareg.core.ops.filtering import resize_volume
from isareg.core.pyramid.level import Level
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.stages.update import optimize_update
from isareg.data.grid import Array


@dataclass(frozen=True)
class Trial:
    deformation: Deformation
    gain: float  # by how much inter-subject weights lower a sample's mean loss
    loss: float  # with those weights


class DeformableOptimizer:
    """Optimizes a deformation before `matrix`. `smoothness` multiplies the regularization.

    `is_inter_subject` tells which of the two regularizations is in use.
    """

    def __init__(self, pyramid: Pyramid, matrix: Array, smoothness: float) -> None:
        self.pyramid, self.matrix, self._smoothness = pyramid, matrix, smoothness
        self._config = config = pyramid.config.deformable
        # An initial guess. In a multimodal pair, early flexibility converges to false correspondences.
        guess = all(pyramid.polarities)
        self.is_inter_subject = guess if config.is_inter_subject is None else config.is_inter_subject
        # The trial's loss is expensive, and the next round can reuse it for the same deformation.
        self._cached: tuple[Deformation, ImageLoss, Deformation] | None = None

    def get_level(self, scale: float) -> Level:
        is_dense = scale == self.pyramid.scales[-1] and self.is_inter_subject and not self.pyramid.is_large
        return self.pyramid.get_level(scale, "dense" if is_dense else "default")

    def run_round(self, deformation: Deformation, level: Level, iteration_count: int) -> Deformation:
        """Warps the moving volume by `deformation`, and composes it with the optimal update on `level`."""
        loss, deformation = self._create_loss(level, deformation)
        return deformation.compose_with(self._compute_update(loss, deformation, iteration_count))

    def run_trial(self, deformation: Deformation, level: Level, iteration_count: int) -> Trial:
        """Runs one round, and measures by how much inter-subject weights lower the loss.

        Flexibility always lowers the loss on the level that it is fitted on. Only real anatomical
        differences lower it on the finest level too, where the gain is measured.
        """
        config, selection = self._config, self._config.selection
        loss, deformation = self._create_loss(level, deformation)
        update = self._compute_update(loss, deformation, iteration_count)

        level_index, regularization = self._get_level_index(level), config.regularization

        def compute_alternative(weights: RegularizationWeights, trial_iteration_count: int) -> Tensor:
            return optimize_update(loss, deformation, weights, trial_iteration_count) - update

        if self.is_inter_subject:
            intra = compute_intra_subject_weights(level_index, 1, loss.third_order_scale, regularization)
            # Long steps overshoot a close fit, and the trial is too short to recover.
            intra = replace(
                intra, min_wavelength=0, preconditioner_offset=regularization.inter_preconditioner_offset
            )
            alternatives = compute_alternative(intra, selection.keep_iteration_count), 0 * update
        else:  # the intra-subject alternative is as flexible as the finest level will be
            scale = loss.third_order_scale * selection.switch_third_order_scale
            intra = compute_intra_subject_weights(level_index, 1, scale, regularization)
            intra = replace(intra, min_wavelength=0)
            inter = compute_inter_subject_weights(level_index, 1, regularization)
            intra_count, inter_count = selection.switch_iteration_counts
            alternatives = compute_alternative(intra, intra_count), compute_alternative(inter, inter_count)
        deformation = deformation.compose_with(update)
        intra_loss, inter_loss = self._compute_finest_losses(deformation, alternatives)
        return Trial(deformation, intra_loss - inter_loss, inter_loss)

    def select_regularization(self, trials: Sequence[Trial]) -> None:
        """Sets the regularization by the least gain and loss of the `trials` of all directions."""
        selection, gain = self._config.selection, min(trial.gain for trial in trials)
        threshold = selection.gain_to_switch
        if self.is_inter_subject:  # a field with more regularization has less to lose
            gain *= max(self._smoothness, 1) ** selection.smoothness_exponent
            threshold = selection.gain_to_keep / (min(trial.loss for trial in trials) + 1e-6)
        self.is_inter_subject = gain > threshold
        log_decision("regularization trial", "compared", gain=gain, threshold=threshold)

    def _compute_finest_losses(self, deformation: Deformation, updates: Sequence[Tensor]) -> list[float]:
        """Returns the mean loss on the finest level with each of `updates`, on the grid of `deformation`."""
        level, control = self.get_level(self.pyramid.scales[-1]), deformation.control
        loss, resampled = self._create_loss(level, deformation)
        self._cached = deformation, loss, resampled
        subsample = slice(None, None, 1 + len(level.weights) // self._config.selection.sample_count)
        factor = control.scale / level.control.scale
        fields = (resize_volume(update * factor, control.grid, level.control.grid) for update in updates)
        return [loss.compute_mean(level.gather_samples(field), subsample) for field in fields]

    def _create_loss(self, level: Level, deformation: Deformation) -> tuple[ImageLoss, Deformation]:
        """Returns the loss under `deformation`, and `deformation` on the control grid of `level`."""
        cached, self._cached = self._cached, None
        if cached and cached[0] is deformation and cached[1].level is level:
            return cached[1:]
        del cached  # frees its features before the next are computed
        deformation = deformation.resample_to_grid(level.control)
        # An intra-subject field must itself be smooth, and the sum of its updates drifts away from it.
        if not self.is_inter_subject:
            deformation = replace(deformation, accumulated_update=deformation.field)
        pair = warp_pair(self.pyramid, level, self.matrix, deformation)
        return ImageLoss(pair, is_inter_subject=self.is_inter_subject), deformation

    def _compute_update(self, loss: ImageLoss, deformation: Deformation, iteration_count: int) -> Tensor:
        config, level_index = self._config.regularization, self._get_level_index(loss.level)
        if self.is_inter_subject:
            weights = compute_inter_subject_weights(level_index, self._smoothness, config)
        else:
            length = min(volume.grid.extent.max() for volume in (self.pyramid.fixed, self.pyramid.moving))
            scale = loss.third_order_scale * compute_length_scale(length / self.pyramid.scales[-1], config)
            weights = compute_intra_subject_weights(level_index, self._smoothness, scale, config)
        return optimize_update(loss, deformation, weights, iteration_count)

    def _get_level_index(self, level: Level) -> float:
        return math.log2(level.volume.scale / self.pyramid.scales[-1])
