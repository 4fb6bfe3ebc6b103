"""The inputs, outputs and options of one registration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import slicer

from isareg.options import Options
from ISARegistrationLib.Labels import Mask, getSegmentNames
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, Transforms
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import (
    LABEL_CLASSES,
    getModelError,
    getPairError,
    getTypeError,
    getVolumeError,
)
from ISARegistrationLib.Tasks import Evaluation
from ISARegistrationLib.Tasks.Export import (
    exportMethodArguments,
    exportResultTransform,
    exportSideInputs,
    exportTransform,
    exportVolume,
)
from ISARegistrationLib.Tasks.Guides import Guides
from ISARegistrationLib.Translation import _

EXTRA_OUTPUTS = ("inverse", "jacobian", "displacement", "mismatch", "uncertainty")


@dataclass(frozen=True)
class Request:
    """The nodes and options of one registration. Outputs that are None are created.

    `extraOutputs` names those of EXTRA_OUTPUTS that the run computes. With `refinedResult`, the run corrects
    that result by `guides` instead of starting anew.
    """

    template: slicer.vtkMRMLScalarVolumeNode
    subject: slicer.vtkMRMLScalarVolumeNode
    outputVolume: slicer.vtkMRMLScalarVolumeNode | None = None
    outputTransform: slicer.vtkMRMLTransformNode | None = None
    outputInverse: slicer.vtkMRMLTransformNode | None = None
    templateMask: Mask | None = None
    subjectMask: Mask | None = None
    initialTransform: slicer.vtkMRMLTransformNode | None = None
    model: slicer.vtkMRMLTextNode | None = None
    uncropped: bool = False
    templateContrasts: Sequence[slicer.vtkMRMLScalarVolumeNode] = ()
    subjectContrasts: Sequence[slicer.vtkMRMLScalarVolumeNode] = ()
    options: Options = field(default_factory=Options)
    guides: Guides = field(default_factory=Guides)
    extraOutputs: Sequence[str] = ("inverse", "jacobian", "displacement", "mismatch")
    refinedResult: Result | None = None

    @property
    def inputs(self) -> list[slicer.vtkMRMLTransformableNode]:
        masks = [mask.node for mask in (self.templateMask, self.subjectMask) if mask]
        volumes = (self.template, self.subject, *self.templateContrasts, *self.subjectContrasts)
        return [node for node in (*volumes, self.startTransform, *masks, *self.guides.nodes) if node]

    @property
    def startTransform(self) -> slicer.vtkMRMLTransformNode | None:
        return self.refinedResult.transform if self.refinedResult else self.initialTransform

    @property
    def outputs(self) -> list[slicer.vtkMRMLNode]:
        return [node for node in (self.outputVolume, self.outputTransform, self.outputInverse) if node]

    def getSettingsError(self) -> str:
        """Return which of the optional inputs and outputs has the wrong type, or ""."""
        if not all(isinstance(nodes, Sequence) for nodes in (self.templateContrasts, self.subjectContrasts)):
            return _("templateContrasts and subjectContrasts must be lists of volumes.")
        if not isinstance(self.guides, Guides):
            return _("guides must be a Guides, not a {actual}.").format(actual=type(self.guides).__name__)
        maskClasses = (*LABEL_CLASSES, "vtkMRMLScalarVolumeNode")
        errors = (
            getTypeError("outputVolume", self.outputVolume, "vtkMRMLScalarVolumeNode"),
            getTypeError("outputTransform", self.outputTransform, "vtkMRMLTransformNode"),
            getTypeError("outputInverse", self.outputInverse, "vtkMRMLTransformNode"),
            getTypeError("initialTransform", self.initialTransform, "vtkMRMLTransformNode"),
            getTypeError("templateMask", self.templateMask and self.templateMask.node, *maskClasses),
            getTypeError("subjectMask", self.subjectMask and self.subjectMask.node, *maskClasses),
            getModelError(self.model),
            getExtraOutputsError(self.extraOutputs),
            self.guides.getValidationError(),
            getVolumeError(*self.templateContrasts, *self.subjectContrasts),
        )
        return next(filter(None, errors), "")

    def getValidationError(self) -> str:
        """Return why this request cannot run, or ""."""
        if error := getPairError(self.template, self.subject) or self.getSettingsError():
            return error
        if len(self.templateContrasts) != len(self.subjectContrasts):
            return _("Select a further contrast for both volumes, or for neither.")
        if self.refinedResult and (error := self._getRefinementError(self.refinedResult)):
            return error
        if self.outputTransform and self.outputTransform is self.outputInverse:
            return _("The transform and its inverse need different output nodes.")
        for output in self.outputs:
            if output in self.inputs:
                return _("{name} is an input: choose another output.").format(name=output.GetName())
            if any(Geometry.isUnderTransform(node, output) for node in self.inputs):
                return _("{name} moves an input: choose another output.").format(name=output.GetName())
        return ""

    def exportInputs(self, job: Job) -> Steps[list[str]]:
        """Write the inputs into the directory of `job`, and return the arguments of `isareg register`."""
        arguments = exportMethodArguments(job, self.options, self.model)
        for side, volume, contrasts, mask in (
            ("template", self.template, self.templateContrasts, self.templateMask),
            ("subject", self.subject, self.subjectContrasts, self.subjectMask),
        ):
            yield
            arguments.append(exportVolume(job, side, volume))
            arguments += yield from exportSideInputs(job, side, volume, contrasts, mask)
        initial = self.initialTransform
        if self.refinedResult:
            yield
            arguments.append(f"--initial={exportResultTransform(job, self.refinedResult)}")
        # A transform that the subject is already under has moved it once, as the user sees it.
        elif initial and not Geometry.isUnderTransform(self.subject, initial):
            yield
            transform = Transforms.convertToItk(
                Transforms.getTransformFromWorld(initial),
                Geometry.getWorldGrid(self.template),
                initial.GetName(),
            )
            arguments.append(f"--initial={exportTransform(job, 'initial', initial, transform)}")
        return [*arguments, "--uncropped"] if self.uncropped else arguments

    def describeSettings(self) -> dict[str, str]:
        """Return the options and the optional inputs that are set, as rows for the result's table."""
        settings = {
            _("Preset"): self.options.preset,
            _("Stages"): ", ".join(self.options.stages),
            _("Smoothness"): f"{self.options.smoothness:g}",
            _("Regularization"): self.options.regularization,
            _("Contrast"): self.options.contrast,
            _("Template mask"): _describeMask(self.templateMask),
            _("Subject mask"): _describeMask(self.subjectMask),
            _("Initial transform"): _joinNames(self.initialTransform),
            _("Model"): _joinNames(self.model),
            _("Second contrast"): _joinNames(*self.templateContrasts, *self.subjectContrasts),
        }
        if self.refinedResult:
            settings = self.refinedResult.settings | {_("Refined from"): _joinNames(self.startTransform)}
        return {name: value for name, value in settings.items() if value}

    def _getRefinementError(self, result: Result) -> str:
        if error := Evaluation.getRegisteredPairError(result):
            return error
        if (result.template, result.subject) != (self.template, self.subject):
            message = _("The result is of {subject} to {template}: select those volumes, or register these.")
            return message.format(subject=result.subject.GetName(), template=result.template.GetName())
        if self.guides.isEmpty:
            return _("Add a pair of points, or tick a segment.")
        return result.getDoubleTransformError(*self.guides.nodes)


def getExtraOutputsError(names: object) -> str:
    if isinstance(names, list | tuple) and all(name in EXTRA_OUTPUTS for name in names):
        return ""
    return _("The extra outputs must be a list of {choices}.").format(choices=", ".join(EXTRA_OUTPUTS))


def _joinNames(*nodes: slicer.vtkMRMLNode | None) -> str:
    return ", ".join(node.GetName() or "" for node in nodes if node)


def _describeMask(mask: Mask | None) -> str:
    if mask is None:
        return ""
    name = getSegmentNames(mask.node).get(mask.segmentId) or _joinNames(mask.node)
    return _("all but {name}").format(name=name) if mask.excluded else name
