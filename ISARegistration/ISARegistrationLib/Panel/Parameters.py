"""The panel's state, which is saved with the scene. This module does not import Qt."""

from __future__ import annotations

import math
from dataclasses import replace

import slicer

from isareg.errors import IsaregError
from isareg.options import CONTRASTS, DEVICES, PRESETS, REGULARIZATIONS, SMOOTHNESS_RANGE, STAGES, Options
from ISARegistrationLib.Display.Comparison import VIEW_LABELS, View, ViewRequest
from ISARegistrationLib.Display.Deformation import STYLE_LABELS, DeformationOptions
from ISARegistrationLib.Display.FeatureView import MODE_LABELS, FeatureMode
from ISARegistrationLib.Labels import Mask
from ISARegistrationLib.Scene import GuidePoints
from ISARegistrationLib.Scene.ParameterFields import (
    BoolField,
    ChoiceField,
    ListField,
    NodeField,
    NodePairsField,
    NumberField,
    TextField,
)
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import LABEL_CLASSES
from ISARegistrationLib.Tasks.Guides import Guides
from ISARegistrationLib.Tasks.Request import Request

_VOLUME, _TRANSFORM, _MODEL = "vtkMRMLScalarVolumeNode", "vtkMRMLTransformNode", "vtkMRMLTextNode"
_POINTS, _TABLE = "vtkMRMLMarkupsFiducialNode", "vtkMRMLTableNode"


class Parameters:
    """Typed access to the module's parameter `node`.

    The first argument of each field is its key in saved scenes, and must not change. The attribute's name
    is what the `SlicerParameterName` property in the .ui files refers to.
    """

    formatVersion = NumberField("formatVersion", 1, 1, math.inf)

    template = NodeField("template", _VOLUME)
    subject = NodeField("subject", _VOLUME)

    preset = ChoiceField("preset", Options.preset, PRESETS)
    rigid = BoolField("rigid", "rigid" in Options.stages)
    affine = BoolField("affine", "affine" in Options.stages)
    deformable = BoolField("deformable", "deformable" in Options.stages)
    smoothness = NumberField("smoothness", Options.smoothness, *SMOOTHNESS_RANGE)
    regularization = ChoiceField("regularization", Options.regularization, REGULARIZATIONS)
    contrast = ChoiceField("contrast", Options.contrast, CONTRASTS)
    device = ChoiceField("device", Options.device, DEVICES)
    templateMask = NodeField("templateMask", *LABEL_CLASSES)
    templateSegment = TextField("templateSegment")
    templateMaskExcluded = BoolField("templateMaskExcluded")
    subjectMask = NodeField("subjectMask", *LABEL_CLASSES)
    subjectSegment = TextField("subjectSegment")
    subjectMaskExcluded = BoolField("subjectMaskExcluded")
    templateContrast = NodeField("templateContrast", _VOLUME)
    subjectContrast = NodeField("subjectContrast", _VOLUME)
    initialTransform = NodeField("initialTransform", _TRANSFORM)
    model = NodeField("model", _MODEL)

    templateGuidePoints = NodeField("templateGuidePoints", _POINTS)
    subjectGuidePoints = NodeField("subjectGuidePoints", _POINTS)
    templateGuideLabels = NodeField("templateGuideLabels", *LABEL_CLASSES)
    subjectGuideLabels = NodeField("subjectGuideLabels", *LABEL_CLASSES)
    guideSegments = ListField("guideSegments")  # keys of MatchedLabels
    guidesSteerRegister = BoolField("guidesSteerRegister", True)
    guideTemplate = NodeField("guideTemplate", _VOLUME)  # the pair for which the guides were selected
    guideSubject = NodeField("guideSubject", _VOLUME)

    outputVolume = NodeField("outputVolume", _VOLUME)
    outputTransform = NodeField("outputTransform", _TRANSFORM)
    outputInverse = NodeField("outputInverse", _TRANSFORM)
    uncropped = BoolField("uncropped")

    result = NodeField("result", _TRANSFORM)
    comparedResult = NodeField("comparedResult", _TRANSFORM)
    view = ChoiceField("view", ViewRequest.view, VIEW_LABELS)
    before = BoolField("before")
    opacity = NumberField("opacity", ViewRequest.opacity, 0, 1)
    deformationShown = BoolField("deformationShown")
    deformationStyle = ChoiceField("deformationStyle", DeformationOptions.style, STYLE_LABELS)
    deformationSpacing = NumberField("deformationSpacing", DeformationOptions.spacingPercent, 1, 10)
    nonlinearOnly = BoolField("nonlinearOnly", DeformationOptions.nonlinearOnly)
    deformationIn3D = BoolField("deformationIn3D", DeformationOptions.in3D)
    matchesShown = BoolField("matchesShown")
    templateLabels = NodeField("templateLabels", *LABEL_CLASSES)
    subjectLabels = NodeField("subjectLabels", *LABEL_CLASSES)
    templateLandmarks = NodeField("templateLandmarks", _POINTS)
    subjectLandmarks = NodeField("subjectLandmarks", _POINTS)

    featuresRegistered = BoolField("featuresRegistered", True)
    featureMode = ChoiceField("featureMode", FeatureMode.OVERVIEW, MODE_LABELS)
    featureOpacity = NumberField("featureOpacity", 0.7, 0, 1)
    layer = ChoiceField("layer", 1, (1, 2))
    subspace = NumberField("subspace", 1, 1, 1024)
    probeByIntensity = BoolField("probeByIntensity")

    carried = NodeField(
        "carried",
        _VOLUME,
        "vtkMRMLSegmentationNode",
        "vtkMRMLModelNode",
        _POINTS,
        "vtkMRMLMarkupsLineNode",
        "vtkMRMLMarkupsAngleNode",
        "vtkMRMLMarkupsCurveNode",
        "vtkMRMLMarkupsPlaneNode",
        "vtkMRMLMarkupsROINode",
    )

    cohortPath = TextField("cohortPath")
    batchDirectory = TextField("batchFolder")
    extendedModel = NodeField("extendedModel", _MODEL)
    newContrast = BoolField("newContrast")

    sequence = NodeField("sequence", "vtkMRMLSequenceNode")
    fixedFrame = NumberField("fixedFrame", 0, 0, 100_000)
    registerToMean = BoolField("registerToMean")
    rigidMotionOnly = BoolField("rigidMotionOnly", True)
    motionTable = NodeField("motionTable", _TABLE)

    regions = NodeField("regions", *LABEL_CLASSES)
    excludeAffine = BoolField("excludeAffine")
    volumeChangeTable = NodeField("volumeChangeTable", _TABLE)
    volumeChangeResult = NodeField("volumeChangeResult", _TRANSFORM)  # the result that the table describes

    firstTransform = NodeField("firstTransform", _TRANSFORM)
    invertFirst = BoolField("invertFirst")
    secondTransform = NodeField("secondTransform", _TRANSFORM)
    invertSecond = BoolField("invertSecond")
    composeReference = NodeField("composeReference", _VOLUME)

    atlasTarget = NodeField("atlasTarget", _VOLUME)
    atlasVolume = NodeField("atlasVolume", _VOLUME)
    atlasLabels = NodeField("atlasLabels", *LABEL_CLASSES)
    atlases = NodePairsField("atlases")
    atlasTable = NodeField("atlasTable", _TABLE)

    def __init__(self, node: slicer.vtkMRMLScriptedModuleNode) -> None:
        self.node = node

    def getResult(self) -> Result | None:
        """Return the selected result."""
        return Result.fromTransform(self.result)

    def getResultOfPair(self) -> Result | None:
        """Return the selected result if it is of the selected template and subject."""
        result = self.getResult()
        return (
            result if result and (result.template, result.subject) == (self.template, self.subject) else None
        )

    def getAnnotations(self) -> tuple[list[slicer.vtkMRMLNode], list[slicer.vtkMRMLNode]]:
        """Return the selected labels, points and masks of the template, and those of the subject."""
        names = ("Labels", "Landmarks", "Mask", "GuidePoints", "GuideLabels")
        template, subject = (
            [node for name in names if (node := getattr(self, side + name))]
            for side in ("template", "subject")
        )
        return template, subject

    def selectGuidesOfPair(self) -> None:
        """After a change of template or subject, replace the guides by the points placed for the new pair."""
        if (pair := (self.template, self.subject)) == (self.guideTemplate, self.guideSubject):
            return
        with slicer.util.NodeModify(self.node):
            self.guideTemplate, self.guideSubject = pair
            self.templateGuidePoints, self.subjectGuidePoints = GuidePoints.findLists(*pair)
            self.templateGuideLabels = self.subjectGuideLabels = None
            self.guideSegments = []

    def addMissingGuideLists(self) -> None:
        """Select a point list for each side that has none: the pair's earlier one, or a new one."""
        pair = self.template, self.subject
        for index, name in enumerate(("templateGuidePoints", "subjectGuidePoints")):
            if getattr(self, name) is None:
                setattr(self, name, GuidePoints.findLists(*pair)[index] or GuidePoints.addList(index, *pair))

    def createGuides(self) -> Guides:
        """Return the guides that are selected for both sides. Labels guide only if a segment is ticked."""
        if (self.template, self.subject) != (self.guideTemplate, self.guideSubject):
            return Guides()
        points = self.templateGuidePoints, self.subjectGuidePoints
        labels = self.templateGuideLabels, self.subjectGuideLabels
        return Guides(
            points if all(points) else (None, None),
            labels if all(labels) and self.guideSegments else (None, None),
            self.guideSegments,
        )

    def getOptions(self) -> Options:
        """Return the engine's options. Raises IsaregError if no stage is selected."""
        stages = tuple(stage for stage in STAGES if getattr(self, stage))
        return Options(
            preset=self.preset,
            stages=stages,
            smoothness=self.smoothness,
            device=self.device,
            contrast=self.contrast,
            regularization=self.regularization,
        )

    def getOptionsError(self) -> str:
        try:
            self.getOptions()
        except IsaregError as error:
            return str(error)
        return ""

    def createRequest(self) -> Request:
        return Request(
            self.template,
            self.subject,
            self.outputVolume,
            self.outputTransform,
            self.outputInverse,
            self.templateMask and Mask(self.templateMask, self.templateSegment, self.templateMaskExcluded),
            self.subjectMask and Mask(self.subjectMask, self.subjectSegment, self.subjectMaskExcluded),
            self.initialTransform,
            self.model,
            self.uncropped,
            [self.templateContrast] if self.templateContrast else [],
            [self.subjectContrast] if self.subjectContrast else [],
            self.getOptions(),
            extraOutputs=(),
        )

    def createGuidedRequest(self) -> Request:
        """Return the request of the Register button."""
        return replace(
            self.createRequest(), guides=self.createGuides() if self.guidesSteerRegister else Guides()
        )

    def createRefinementRequest(self) -> Request:
        """Return the request of the Refine button. Its outputs are new nodes, so that it can be undone."""
        return replace(
            self.createRequest(),
            outputVolume=None,
            outputTransform=None,
            outputInverse=None,
            guides=self.createGuides(),
            refinedResult=self.getResult(),
        )

    def createViewRequest(self) -> ViewRequest:
        """Omit the parameters that the view ignores, so that changing them does not redraw it."""
        view = self.view
        return ViewRequest(
            self.result,
            view,
            self.before and view.hasBefore,
            self.opacity,
            self.nonlinearOnly or not view.hasNonlinearOnly,
            self.comparedResult if view is View.OTHER_RESULT else None,
        )

    def createDeformationOptions(self) -> DeformationOptions:
        return DeformationOptions(
            self.deformationStyle, self.deformationSpacing, self.nonlinearOnly, self.deformationIn3D
        )
