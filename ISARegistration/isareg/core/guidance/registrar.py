"""Registration with guides, and the refinement of an existing transform by them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk
import torch

from isareg.core.alignment import Alignment, StateSnapshot
from isareg.core.guidance.config import GuidanceConfig
from isareg.core.guidance.conversion import convert_to_deformation, convert_to_mapping
from isareg.core.guidance.correction import follow_guides
from isareg.core.guidance.guides import Guides
from isareg.core.guidance.pose import GuidedLinearStage
from isareg.core.pipeline import ProgressCallback, Registrar
from isareg.core.preprocessing.initial_transform import InitialTransform
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.stages.base import DeformationCandidate, Stage, State
from isareg.core.stages.contrast import ContrastStage
from isareg.core.stages.linear import LinearStage
from isareg.data.grid import Grid
from isareg.data.mapping import Mapping
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.options import Options

_ALIGNED_FRACTION = 0.9  # of a guided registration's progress, before the correction


class GuidedRegistrar(Registrar):
    """Aligns the one subject that `guides` belong to with `template`."""

    def __init__(self, template: Scan, options: Options, model: Model | None, guides: Guides) -> None:
        super().__init__(template, options, model)
        self._guides, self._guidance = guides, GuidanceConfig()

    def align(
        self,
        subject: Scan,
        initial: sitk.Transform | None = None,
        on_progress: ProgressCallback | None = None,
        on_level: Callable[[Mapping], None] | None = None,
    ) -> Alignment:
        """Like `Registrar.align`. The guides check the linear stage, and correct the deformable one."""
        report_progress = on_progress or (lambda _stage, _fraction: None)
        alignment = super().align(
            subject, initial, lambda stage, done: report_progress(stage, _ALIGNED_FRACTION * done), on_level
        )
        if "deformable" not in self._options.stages:
            alignment.notes.append("Without the deformable stage, the guides only check the linear fit.")
            return alignment
        report_progress("Following guides", _ALIGNED_FRACTION)
        self._model = alignment.model
        corrected = self._correct_transform(subject, alignment.mapping.to_transform(), alignment.is_mirrored)
        corrected.decisions.update(alignment.decisions)
        return replace(corrected, matches=alignment.matches)

    def refine(
        self, subject: Scan, transform: sitk.Transform, on_progress: ProgressCallback | None = None
    ) -> Alignment:
        """Returns `transform`, which maps the template to `subject`, corrected near the guides only."""
        if on_progress:
            on_progress("Following guides", 0.0)
        return self._correct_transform(subject, transform, is_mirrored=False)

    def _correct_transform(self, subject: Scan, transform: sitk.Transform, is_mirrored: bool) -> Alignment:
        template = Grid.from_image(self._template.images[0])
        with torch.inference_mode():
            mapping = convert_to_mapping(transform, template, self._config, self._guidance)
            mapping, notes = follow_guides(mapping, self._guides, template, self._config, self._guidance)
        create_pyramid = partial(self._create_pyramid, subject, InitialTransform(None))

        def create_snapshot(device: torch.device) -> StateSnapshot:
            """The images take no part in the correction, but the report compares them."""
            pyramid = create_pyramid(device)
            deformation = convert_to_deformation(mapping, pyramid.fixed)
            state = State(
                pyramid,
                mapping.matrix,
                deformation,
                candidates=(DeformationCandidate("guides", deformation),),
                is_mirrored=is_mirrored,
            )
            return StateSnapshot(ContrastStage().run(state), create_pyramid)

        snapshot, runner = self._runner.run(create_snapshot), self._runner.fork()
        runner.notes += notes
        return Alignment(mapping, np.zeros((0, 2, 3)), snapshot, None, runner)

    def _create_pyramid(self, subject: Scan, initial: InitialTransform, device: torch.device) -> Pyramid:
        pyramid = super()._create_pyramid(subject, initial, device)
        self._template_volume = pyramid.fixed
        return pyramid

    def _create_linear_stages(self, initial: InitialTransform) -> list[Stage]:
        # After a non-linear initial transform, the linear stage sees a resampled subject without guides.
        return [
            GuidedLinearStage(stage, self._guides, self._template_volume, self._guidance.pose)
            if isinstance(stage, LinearStage) and initial.is_linear
            else stage
            for stage in super()._create_linear_stages(initial)
        ]
