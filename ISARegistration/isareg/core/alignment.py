"""The result of the pipeline, and the measures that are computed from it on request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
import torch

from isareg.core.losses.similarity import SampledPair, compute_mismatch, compute_similarity
from isareg.core.ops.inversion import invert_mapping
from isareg.core.preprocessing.volume import Volume
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.runtime.devices import DeviceRunner
from isareg.core.runtime.tensors import to_array
from isareg.core.runtime.threads import run_in_parallel
from isareg.core.stages.base import State
from isareg.data.grid import Array
from isareg.data.mapping import Mapping
from isareg.data.model import Model


class StateSnapshot:
    """A final `state` that survives the failure of its device. `create_pyramid` rebuilds the rest."""

    def __init__(self, state: State, create_pyramid: Callable[[torch.device], Pyramid]) -> None:
        self.state, self._create_pyramid = state, create_pyramid
        self._host_field = state.deformation.field.cpu() if state.deformation else None

    def get_state(self, device: torch.device) -> State:
        previous, deformation = self.state.pyramid, self.state.deformation
        if previous.fixed.device.type != device.type:
            pyramid = self._create_pyramid(device)
            pyramid.polarities = previous.polarities
            if deformation and self._host_field is not None:
                field = self._host_field.to(device)
                deformation = replace(deformation, field=field, accumulated_update=field)
            self.state = replace(self.state, pyramid=pyramid, deformation=deformation)
        return self.state


@dataclass(frozen=True, eq=False)
class Alignment:
    """`mapping` takes template points to subject points. `matches` (count, 2, 3) are the key points."""

    mapping: Mapping
    matches: Array
    _snapshot: StateSnapshot
    _create_unregistered: (
        Callable[[torch.device], Volume] | None
    )  # if an initial transform resampled the subject
    _runner: DeviceRunner

    @property
    def model(self) -> Model:
        return self._snapshot.state.pyramid.model

    @property
    def device(self) -> str:
        return self._runner.device.type

    @property
    def notes(self) -> list[str]:
        return self._runner.notes

    @property
    def decisions(self) -> dict[str, str]:
        return self._snapshot.state.diagnostics.decisions

    @property
    def is_mirrored(self) -> bool:
        """Whether a mirror image of the subject fits the template clearly better than the subject does."""
        return self._snapshot.state.is_mirrored

    def compute_inverse(self) -> Mapping:
        config = self._snapshot.state.pyramid.config
        return self._runner.run(lambda device: invert_mapping(self.mapping, device, config))

    def compute_similarities(self) -> tuple[float, float]:
        """Returns the features' similarity before and after: about 0 by chance, 1 for equal volumes."""

        def compute_both(state: State) -> tuple[float, float]:
            pyramid = state.pyramid
            level, create = pyramid.get_report_level(), self._create_unregistered
            unregistered = replace(pyramid, moving=create(level.device)) if create else pyramid
            pyramid.moving.downsample(level.volume.scale)  # cached for both threads
            before, after = run_in_parallel(
                lambda s: compute_similarity(SampledPair(s.pyramid, level, s.matrix, s.deformation)).value,
                (State(unregistered, np.eye(4)), state),
                level.device,
            )
            return before, after

        return self._evaluate(compute_both)

    def is_doubtful(self, before: float, after: float) -> bool:
        """Whether the registration probably failed, given its similarities `before` and `after`."""
        config = self._snapshot.state.pyramid.config.verdict
        is_deformable = self._snapshot.state.deformation is not None
        minimum = config.min_similarity if is_deformable else config.min_linear_similarity
        if self.is_mirrored or not after >= max(minimum, before - config.similarity_tolerance):
            return True
        gain = self._snapshot.state.search_gain
        if gain is not None and gain < config.min_search_gain and after < config.unsupported_similarity:
            return True
        correlation = self._snapshot.state.pose_correlation
        is_unsupported = correlation is not None and correlation < config.min_pose_correlation
        return is_unsupported and after < config.sufficient_similarity

    def compute_mismatch(self) -> sitk.Image:
        """Returns a map over the template, from 0 where the features agree to 1 where they are unrelated."""

        def compute_map(state: State) -> sitk.Image:
            level = state.pyramid.get_level(state.pyramid.scales[-1])
            mismatch = compute_mismatch(SampledPair(state.pyramid, level, state.matrix, state.deformation))
            return level.control.grid.to_image(to_array(mismatch))

        return self._evaluate(compute_map)

    def _evaluate[Result](self, function: Callable[[State], Result]) -> Result:
        return self._runner.run(lambda device: function(self._snapshot.get_state(device)))
