"""The operations that measure or apply a finished result or other transforms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import SimpleITK as sitk
import slicer

from isareg.io.temporary import create_temporary_directory
from isareg.io.transforms import read_transform
from isareg.options import Options
from ISARegistrationLib.Logic.JobRunner import JobRunner
from ISARegistrationLib.Logic.Settings import createOptions
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene import Nodes, Transforms
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import raiseIfInvalid
from ISARegistrationLib.Tasks import (
    Carrying,
    Composition,
    Evaluation,
    ExtraOutputs,
    QualityPage,
    VolumeChange,
)
from ISARegistrationLib.Tasks.Export import getAbsolutePath
from ISARegistrationLib.Tasks.Request import EXTRA_OUTPUTS, getExtraOutputsError


class ResultLogic(JobRunner):
    def addExtraOutputs(
        self,
        result: Result,
        names: Sequence[str] = EXTRA_OUTPUTS,
        device: str = Options.device,
        wait: bool = False,
    ) -> Job:
        """Compute those of the outputs `names` that `result` lacks. The job's result is `result`."""
        raiseIfInvalid(Evaluation.getRegisteredPairError(result) or getExtraOutputsError(names))
        device = createOptions(device=device).device
        task = partial(ExtraOutputs.addExtraOutputs, result=result, names=names, device=device)
        return self.startJob(task, [result.transform, result.template, result.subject], wait)

    def evaluate(
        self,
        result: Result,
        labels: Evaluation.NodePair = (None, None),
        landmarks: Evaluation.NodePair = (None, None),
        wait: bool = False,
    ) -> Job:
        """Add overlap, landmark error and missing Jacobian metrics to the table of `result`.

        The job's result is the whole Report.
        """
        raiseIfInvalid(Evaluation.getValidationError(result, labels, landmarks, needsGroundTruth=False))
        task = partial(Evaluation.evaluateResult, result=result, labels=labels, landmarks=landmarks)
        return self.startJob(task, [result.transform, result.template, *labels, *landmarks], wait)

    def saveQualityPage(
        self,
        result: Result,
        path: str | Path,
        labels: Evaluation.NodePair = (None, None),
        landmarks: Evaluation.NodePair = (None, None),
        wait: bool = False,
    ) -> Job:
        """Write the pictures and metrics of `result` to the .html file `path`, which is the job's result."""
        raiseIfInvalid(Evaluation.getValidationError(result, labels, landmarks, needsGroundTruth=False))
        task = partial(QualityPage.savePage, result=result, path=path, labels=labels, landmarks=landmarks)
        return self.startJob(task, [result.transform, result.template, *labels, *landmarks], wait)

    def measureVolumeChange(
        self,
        result: Result,
        regions: slicer.vtkMRMLNode | None = None,
        excludeAffine: bool = False,
        wait: bool = False,
    ) -> Job:
        """Compute the log Jacobian of `result`, and the volume change of the template's labels `regions`.

        The job's result is a VolumeChangeResult. `excludeAffine` applies to the map; the table has both.
        """
        raiseIfInvalid(VolumeChange.getValidationError(result, regions))
        task = partial(
            VolumeChange.measureVolumeChange, result=result, regions=regions, excludeAffine=excludeAffine
        )
        return self.startJob(task, [result.transform, result.template, regions], wait)

    def carry(
        self, result: Result, node: slicer.vtkMRMLNode, toTemplate: bool = True, wait: bool = False
    ) -> Job:
        """Map a volume, label map, segmentation, model or markup `node`. The job's result is the copy."""
        raiseIfInvalid(Carrying.getValidationError(result, node, toTemplate))
        task = partial(Carrying.carryNode, result=result, node=node, toTemplate=toTemplate)
        return self.startJob(
            task, [node, result.transform, Carrying.getTargetVolume(result, toTemplate)], wait
        )

    def compose(
        self,
        transforms: Composition.Chain,
        reference: slicer.vtkMRMLVolumeNode | None = None,
        wait: bool = False,
    ) -> Job:
        """Join `transforms`, each a node or `Inverse(node)`, in the order in which they move a volume.

        The job's result is a transform node: with `reference`, one displacement field on that volume's grid.
        """
        raiseIfInvalid(Composition.getValidationError(transforms, reference))
        task = partial(Composition.composeTransforms, chain=transforms, reference=reference)
        return self.startJob(task, [*Composition.getNodes(transforms), reference], wait)

    def loadTransform(self, path: str | Path) -> slicer.vtkMRMLTransformNode:
        """Load the transform file at `path` so that it maps points as in ITK. This starts no job."""
        # The engine's reader rejects truncated, singular and non-ITK files that Slicer's would load.
        transform = read_transform(getAbsolutePath(path))
        with create_temporary_directory() as directory:
            sitk.WriteTransform(transform, checkedPath := str(directory / "transform.h5"))
            fromParent = Transforms.readTransform(checkedPath)
        node = Nodes.addNode("vtkMRMLTransformNode", Path(path).stem)
        Transforms.assignTransform(node, fromParent)
        return node
