"""Builds the list of stages for a pair of scans, and runs it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
import SimpleITK as sitk
import torch

from isareg.core.alignment import Alignment, StateSnapshot
from isareg.core.config import Config, create_config
from isareg.core.isa.extractor import ExtractorFactory
from isareg.core.isa.learning import learn_model
from isareg.core.isa.network import IsaExtractor
from isareg.core.isa.training import require_matching_contrasts
from isareg.core.ops.displacement import finalize_transform, offset_control_points
from isareg.core.preprocessing.canonicalization import (
    AnalyzedScan,
    create_working_volume,
    require_comparable_sizes,
)
from isareg.core.preprocessing.initial_transform import InitialTransform
from isareg.core.preprocessing.volume import Volume
from isareg.core.pyramid.pyramid import LevelCache, Pyramid
from isareg.core.runtime.devices import DeviceRunner
from isareg.core.runtime.threads import run_in_background
from isareg.core.stages.base import Stage, State
from isareg.core.stages.contrast import ContrastStage
from isareg.core.stages.deformable import DeformableStage, SymmetrizationStage
from isareg.core.stages.discrete import DiscreteSearchStage
from isareg.core.stages.keypoints import KeypointStage
from isareg.core.stages.linear import POSE_INITIALIZERS, FineLinearStage, LinearStage
from isareg.core.stages.pose_search import propose_scaled_rotations
from isareg.core.stages.reflection import ReflectionCheckStage
from isareg.data.mapping import Mapping
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.options import Options

type ProgressCallback = Callable[[str, float], None]


class Registrar:
    """Aligns subjects with one `template`, which is preprocessed only once.

    Without `model`, features are learned from each pair. `config` replaces the one that `options` select.
    """

    def __init__(
        self,
        template: Scan,
        options: Options,
        model: Model | None = None,
        config: Config | None = None,
        extractor_factory: ExtractorFactory = IsaExtractor,
    ) -> None:
        require_matching_contrasts(template, model)
        self._template, self._options, self._model = template, options, model
        self._config, self._extractor_factory = config or create_config(options), extractor_factory
        self._runner = DeviceRunner(options.device)
        self._analyzed_template: AnalyzedScan | None = None
        # The template's volume and features at the latest working scale and device.
        self._cache: dict[tuple[float, str], tuple[Volume, LevelCache]] = {}

    def align(
        self,
        subject: Scan,
        initial: sitk.Transform | None = None,
        on_progress: ProgressCallback | None = None,
        on_level: Callable[[Mapping], None] | None = None,
    ) -> Alignment:
        """`on_progress` gets the stage's name and the fraction done, `on_level` the mapping so far."""
        report_progress = self._runner.wrap_callback(on_progress or (lambda _stage, _fraction: None))
        on_level = on_level and self._runner.wrap_callback(on_level)
        if initial is None:  # an initial transform may convert the unit
            require_comparable_sizes(self._template, subject, self._config.preprocessing)
        return self._runner.run(
            partial(self._run_stages, subject, InitialTransform(initial), report_progress, on_level)
        )

    def _run_stages(
        self,
        subject: Scan,
        initial: InitialTransform,
        report_progress: ProgressCallback,
        on_level: Callable[[Mapping], None] | None,
        device: torch.device,
    ) -> Alignment:
        config, is_deformable = self._config, "deformable" in self._options.stages
        report_progress("Learning features", 0.0)
        pyramid = self._create_pyramid(subject, initial, device)
        # A volume cannot be registered to a single slice, so that pair has one direction.
        is_symmetric = config.deformable.is_symmetric and pyramid.fixed.dimension == pyramid.moving.dimension
        # The stages get the volumes in an order that does not depend on which one is the template.
        is_swapped = is_symmetric and pyramid.moving.compute_sort_key() < pyramid.fixed.compute_sort_key()

        def orient_state(state: State) -> State:
            return state.swap_volumes() if is_swapped else state

        def create_mapping(state: State) -> Mapping:
            mapping = Mapping(state.matrix)
            if state.deformation:
                steps, grid = offset_control_points(state.deformation, config.finalization)
                mapping = finalize_transform(state.matrix, steps, grid, config)
            return initial.compose_with(mapping, state.pyramid.fixed.grid, device, config)

        def report_level(state: State) -> None:
            assert state.deformation
            fraction = state.pyramid.scales[-1] / state.deformation.control.scale
            report_progress("Deformable", 0.35 + 0.6 * min(fraction, 1))
            if on_level and fraction < 1:
                on_level(create_mapping(orient_state(state)))

        state = orient_state(State(pyramid, initial.matrix))
        state.diagnostics.record_decision("working resolution", f"{pyramid.fixed.scale:.3g} mm")
        report_progress("Linear", 0.1)
        # The linear stage's tensors are too small to keep several cores busy.
        has_idle_cores = is_deformable and device.type == "cpu" and pyramid.is_large
        with (
            run_in_background(partial(pyramid.build_fine_levels, is_symmetric))
            if has_idle_cores
            else nullcontext()
        ):
            for stage in self._create_linear_stages(initial):
                state = stage.run(state)
        if on_level:
            on_level(create_mapping(orient_state(state)))
        deformable_stages: list[tuple[str, float, Stage]] = [
            ("Discrete search", 0.25, DiscreteSearchStage()),
            ("Discrete search", 0.3, ContrastStage()),
            ("Key points", 0.3, KeypointStage()),
            ("Deformable", 0.35, DeformableStage(self._options.smoothness, is_symmetric, report_level)),
        ]
        for name, fraction, stage in deformable_stages if is_deformable else ():
            report_progress(name, fraction)
            state = stage.run(state)
        state = SymmetrizationStage().run(orient_state(state))
        matches = np.stack([state.matches[:, 0], initial.map_to_subject(state.matches[:, 1])], 1)
        snapshot = StateSnapshot(state, partial(self._create_pyramid, subject, initial))
        create_unregistered = partial(
            create_working_volume, subject, config=config.preprocessing, min_scale=pyramid.fixed.scale
        )
        return Alignment(
            create_mapping(state),
            matches,
            snapshot,
            None if initial.is_linear else create_unregistered,
            self._runner.fork(),
        )

    def _create_linear_stages(self, initial: InitialTransform) -> list[Stage]:
        names = self._options.stages
        is_rigid = "affine" not in names
        stages: list[Stage] = []
        if "rigid" in names or "affine" in names:
            initializers = POSE_INITIALIZERS if is_rigid else (*POSE_INITIALIZERS, propose_scaled_rotations)
            stages += [
                LinearStage(is_rigid, () if initial.is_given else initializers),
                ReflectionCheckStage(is_rigid),
            ]
        if "deformable" not in names:
            stages += [ContrastStage(), FineLinearStage(is_rigid)]
        return stages

    def _create_pyramid(self, subject: Scan, initial: InitialTransform, device: torch.device) -> Pyramid:
        """Returns the pyramid with the template fixed, at the finest scale that both volumes support."""
        config = self._config
        template = self._analyzed_template = self._analyzed_template or AnalyzedScan(
            self._template, config.preprocessing
        )
        if 1 in subject.images[0].GetSize() and 1 not in template.bounding_grid.shape:
            raise IsaregError(
                f"{subject.name} is a single slice, which cannot fill a volume. Make it the template instead."
            )
        analyzed = AnalyzedScan(
            initial.resample_subject(subject, template.working_grid), config.preprocessing
        )
        scale = max(template.scale, analyzed.scale)
        if (key := (scale, device.type)) not in self._cache:
            self._cache = {key: (template.create_volume(scale, device), {})}
        (fixed, levels), moving = self._cache[key], analyzed.create_volume(scale, device)
        model = self._model or learn_model(
            sorted([fixed, moving], key=Volume.compute_sort_key), config.training
        )
        return Pyramid(fixed, moving, model, config, self._extractor_factory, levels if self._model else {})
