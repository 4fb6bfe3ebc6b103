"""The task that scores a result against labels and landmarks."""

from __future__ import annotations

import itertools
from dataclasses import replace

import SimpleITK as sitk
import slicer

from isareg.errors import IsaregError
from isareg.report import Report
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene.GuideRecord import GuideRecord
from ISARegistrationLib.Scene.Keys import SIDES
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import LABEL_CLASSES, getTypeError, getVolumeError
from ISARegistrationLib.Tasks.Export import exportPoints, exportResultTransform, exportVolume
from ISARegistrationLib.Tasks.LabelMatching import MatchedLabels, assignValues
from ISARegistrationLib.Translation import _

type NodePair = tuple[slicer.vtkMRMLNode, slicer.vtkMRMLNode]  # the template's node, then the subject's


def getResultError(result: Result | None, *nodes: slicer.vtkMRMLTransformableNode | None) -> str:
    """Return why `result` cannot be evaluated with the annotations `nodes`, or ""."""
    if not isinstance(result, Result):
        return _("Register a pair first.")
    if result.template is None:
        return _("The result's template was deleted.")
    return getVolumeError(result.template) or result.getDoubleTransformError(result.template, *nodes)


def getRegisteredPairError(result: Result | None) -> str:
    """Return why the engine cannot compare the two volumes of `result` through its transform, or ""."""
    if error := getResultError(result):
        return error
    assert result
    if result.subject is None:
        return _("The result's subject was deleted.")
    return getVolumeError(result.subject) or result.getDoubleTransformError(result.subject)


def getAnnotationTypeError(labels: NodePair, landmarks: NodePair, landmarksName: str = "landmarks") -> str:
    """Return which argument is not a pair of label nodes or of markups, or ""."""
    for name, pair, classNames in (
        ("labels", labels, (*LABEL_CLASSES, "vtkMRMLScalarVolumeNode")),
        (landmarksName, landmarks, ("vtkMRMLMarkupsNode",)),
    ):
        if not isinstance(pair, tuple | list) or len(pair) != len(SIDES):
            return _("{name} must be a pair: the template's node, then the subject's.").format(name=name)
        if typeError := getTypeError(name, pair[0], *classNames) or getTypeError(name, pair[1], *classNames):
            return typeError
    return ""


def getValidationError(
    result: Result | None, labels: NodePair, landmarks: NodePair, needsGroundTruth: bool = True
) -> str:
    """Return why `result` cannot be scored against `labels` and `landmarks`, or ""."""
    if resultError := getResultError(result):
        return resultError
    if typeError := getAnnotationTypeError(labels, landmarks):
        return typeError
    isMissing = needsGroundTruth and not (all(labels) or all(landmarks))
    if isMissing or any(any(pair) != all(pair) for pair in (labels, landmarks)):
        return _("Select labels or landmarks for both volumes.")
    return getResultError(result, *labels, *landmarks)


def exportCommand(
    job: Job, result: Result, landmarks: NodePair = (None, None), templateName: str = "template"
) -> Steps[list[str]]:
    """Return `isareg evaluate`'s command for `result`, including a manual transform above it."""
    command = ["evaluate", exportVolume(job, templateName, result.template)]
    yield
    command.append(f"--transform={exportResultTransform(job, result)}")
    if all(landmarks):
        command += [_exportLandmarks(job, side, node) for side, node in zip(SIDES, landmarks, strict=True)]
    yield
    return command


def requireCommonLabel(matched: MatchedLabels, nodes: NodePair) -> None:
    templateLabels, subjectLabels = matched.labelsByNode
    if not templateLabels.keys() & subjectLabels.keys():
        raise IsaregError(_("{0} and {1} have no label in common.").format(*(n.GetName() for n in nodes)))


def evaluateResult(job: Job, result: Result, labels: NodePair, landmarks: NodePair) -> Steps[Report]:
    """Score `result`, and store the scores in its table."""
    command = yield from exportCommand(job, result, landmarks)
    labelNames, argumentLists = (yield from _exportLabels(job, labels)) if all(labels) else ({}, [[]])
    reports = []
    for arguments in argumentLists:
        finished = yield from job.run(*command, *arguments)
        reports.append(Report.from_dict(finished.result))
    scores = replace(
        reports[0],
        labels=tuple(score for report in reports for score in report.labels),
        warnings=tuple(warning for report in reports for warning in report.warnings),
        notes=tuple(note for report in reports for note in report.notes),
    )
    record = GuideRecord.readFromNode(result.transform)
    guideNames = record.findGuideNames(landmarks[0], result.template)
    scores = scores.mark_guides(
        [
            s.label
            for s in scores.labels
            if record.isGuideLabel(labels, labelNames[s.label], s.template_volume_mm3)
        ],
        [index for index, score in enumerate(scores.landmarks) if score.name in guideNames],
    )
    result.setScores(scores, labelNames)
    return result.report


def _exportLandmarks(job: Job, side: str, markups: slicer.vtkMRMLMarkupsNode) -> str:
    """Write every control point with its status, so that the engine pairs them before it drops any."""
    indices = range(markups.GetNumberOfControlPoints())
    labels = map(markups.GetNthControlPointLabel, indices)
    return f"--{side}-landmarks={exportPoints(job, side, markups, indices, labels)}"


def _exportLabels(job: Job, nodes: NodePair) -> Steps[tuple[dict[int, str], list[list[str]]]]:
    """Return label names by reported value, and the arguments for each pair of layers that share labels.

    Two segmentations are paired by segment name, ignoring case and spaces; anything else by label value.
    """
    matched = MatchedLabels(nodes)
    requireCommonLabel(matched, nodes)
    templateLabels, subjectLabels = matched.labelsByNode
    values, getKey = assignValues(templateLabels), matched.getKey
    # A label that the subject lacks scores 0, as on the command line, in the first run that contains it.
    missingKeys = templateLabels.keys() - subjectLabels.keys()
    argumentLists: list[list[str]] = []
    for layers in itertools.product(*matched.layersByNode):
        templateKeys, subjectKeys = ({getKey(label) for label in layer.labels} for layer in layers)
        if not (scoredKeys := templateKeys & (subjectKeys | missingKeys)):
            continue
        missingKeys -= scoredKeys
        argumentLists.append([])
        for side, node, layer in zip(SIDES, nodes, layers, strict=True):
            yield
            # The subject keeps its unscored labels under one value: the engine rejects an empty label map.
            unscoredValue = max(*values.values(), 0) + 1 if side == "subject" else 0
            changes = {
                label.value: values[getKey(label)] if getKey(label) in scoredKeys else unscoredValue
                for label in layer.labels
            }
            image = sitk.ChangeLabel(sitk.Cast(layer.image, sitk.sitkInt64), changes)
            path = exportVolume(job, f"{side}-labels-{len(argumentLists)}", node, image)
            argumentLists[-1].append(f"--{side}-labels={path}")
    return {values[key]: label.name for key, label in templateLabels.items()}, argumentLists
