"""The operations on many volumes: cohorts, atlases and sequences."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import slicer

from isareg.cohort.outcomes import Outcome
from isareg.data.model import Architecture
from isareg.options import Options
from ISARegistrationLib.Cohort import Cohort
from ISARegistrationLib.Logic.JobRunner import JobRunner
from ISARegistrationLib.Logic.Settings import createOptions, createRequest
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene.Validation import getModelError, raiseIfInvalid
from ISARegistrationLib.Tasks import (
    Atlases,
    Batch,
    Learning,
    Sequences,
)
from ISARegistrationLib.Translation import _


class CohortLogic(JobRunner):
    def train(
        self,
        cohort: Cohort,
        architecture: Architecture | None = None,
        extend: slicer.vtkMRMLTextNode | None = None,
        newContrast: bool = False,
        device: str = Options.device,
        wait: bool = False,
    ) -> Job:
        """Learn a model from `cohort`, or `extend` one. The job's result is a new model node."""
        raiseIfInvalid(_getCohortError(cohort) or getModelError(extend))
        task = partial(
            Learning.trainModel,
            cohort=cohort,
            architecture=architecture or Architecture(),
            baseModel=extend,
            newContrast=newContrast,
            device=createOptions(device=device).device,
        )
        return self.startJob(task, [*cohort.volumes, extend], wait)

    def buildTemplate(
        self, cohort: Cohort, model: slicer.vtkMRMLTextNode | None = None, wait: bool = False, **options: Any
    ) -> Job:
        """Average `cohort` without bias. The job's result is a volume. `options` are `isareg.Options`."""
        raiseIfInvalid(_getCohortError(cohort) or getModelError(model))
        task = partial(Learning.buildTemplate, cohort=cohort, options=createOptions(**options), model=model)
        return self.startJob(task, [*cohort.volumes, model], wait)

    def batch(
        self,
        template: slicer.vtkMRMLScalarVolumeNode,
        cohort: Cohort,
        folder: str | Path,
        wait: bool = False,
        templateLabels: slicer.vtkMRMLNode | None = None,
        **settings: Any,
    ) -> Job:
        """Register `cohort` into the directory `folder`. The job's result is an Outcome for each subject.

        Subjects that have labels are scored against `templateLabels`, a label map or a segmentation.
        `settings` are `model`, `templateMask`, `templateContrasts` and the fields of `isareg.Options`.
        """
        request = createRequest(template, None, **settings)
        raiseIfInvalid(
            _getCohortError(cohort) or Batch.getValidationError(request, cohort, folder, templateLabels)
        )
        task = partial(
            Batch.registerCohort, request=request, cohort=cohort, directory=folder, labels=templateLabels
        )
        return self.startJob(task, [*request.inputs, request.model, templateLabels, *cohort.volumes], wait)

    def loadOutcome(
        self, folder: str | Path, outcome: Outcome, wait: bool = False, *, withExtraOutputs: bool = True
    ) -> Job:
        """Load one subject of the batch in the directory `folder`. The job's result is a Result.

        Without `withExtraOutputs`, it has no inverse and no maps, and no worker is needed.
        """
        task = partial(
            Batch.loadOutcome, directory=folder, outcome=outcome, withExtraOutputs=withExtraOutputs
        )
        return self.startJob(task, wait=wait)

    def segment(
        self,
        volume: slicer.vtkMRMLScalarVolumeNode,
        atlases: Sequence[Atlases.Atlas],
        model: slicer.vtkMRMLTextNode | None = None,
        wait: bool = False,
        **options: Any,
    ) -> Job:
        """Label `volume` from `atlases`, each a volume and its labels. The job's result is an AtlasResult."""
        raiseIfInvalid(Atlases.getValidationError(volume, atlases) or getModelError(model))
        task = partial(
            Atlases.segmentVolume,
            volume=volume,
            atlases=atlases,
            options=createOptions(**options),
            model=model,
        )
        return self.startJob(task, [volume, model, *(node for atlas in atlases for node in atlas)], wait)

    def registerSequence(
        self,
        sequence: slicer.vtkMRMLSequenceNode,
        frame: Sequences.Reference = 0,
        model: slicer.vtkMRMLTextNode | None = None,
        wait: bool = False,
        **options: Any,
    ) -> Job:
        """Register every frame of `sequence` to the 0-based `frame`, or to the "mean".

        The job's result is a SequenceResult. With `stages=("rigid",)` and no `model`, it needs no torch.
        """
        raiseIfInvalid(Sequences.getValidationError(sequence, frame) or getModelError(model))
        task = partial(
            Sequences.registerSequence,
            sequence=sequence,
            frame=frame,
            options=createOptions(**options),
            model=model,
        )
        return self.startJob(task, [sequence, model], wait)


def _getCohortError(cohort: object) -> str:
    if not isinstance(cohort, Cohort):
        return _("cohort must be a Cohort, not a {actual}.").format(actual=type(cohort).__name__)
    return cohort.getValidationError()
