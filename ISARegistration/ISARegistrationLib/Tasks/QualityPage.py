"""The task that saves a result's quality page."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk
import slicer

from isareg.metrics.volumes import measure_label_volumes
from isareg.report import LabelScore, LandmarkScore, Report
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene.GuideRecord import GuideRecord
from ISARegistrationLib.Scene.Keys import SIDES
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks import Evaluation
from ISARegistrationLib.Tasks.Evaluation import NodePair
from ISARegistrationLib.Tasks.Export import createFileStem, exportVolume, getAbsolutePath
from ISARegistrationLib.Tasks.LabelMatching import MatchedLabels
from ISARegistrationLib.Translation import _


def savePage(
    job: Job, result: Result, path: str | Path, labels: NodePair, landmarks: NodePair
) -> Steps[Path]:
    """Run `isareg evaluate --html-report`, and return the absolute path of the page."""
    templateName = createFileStem(job, "template", result.template)
    command = yield from Evaluation.exportCommand(job, result, landmarks, templateName)
    if result.subject and result.subject.GetImageData():
        yield
        command.append(_exportArgument(job, "subject", result.subject))
    record, guideValues = GuideRecord.readFromNode(result.transform), []
    if all(labels):
        matched = MatchedLabels(labels)
        Evaluation.requireCommonLabel(matched, labels)
        for index, (side, node) in enumerate(zip(SIDES, labels, strict=True)):
            yield
            image = matched.createImage(index)
            if index == 0:
                volumes = measure_label_volumes(image)
                names = {matched.getValue(key): name for key, name in matched.getCommonNames().items()}
                guideValues = [
                    v for v, name in names.items() if record.isGuideLabel(labels, name, volumes.get(v))
                ]
            for segmentIndex, (value, segment) in enumerate(matched.createSegments().items()):
                image.SetMetaData(f"Segment{segmentIndex}_LabelValue", str(value))
                image.SetMetaData(f"Segment{segmentIndex}_Name", segment.GetName())
            command.append(_exportArgument(job, f"{side}-labels", node, image))
    report = _createRunReport(result, guideValues, record.findGuideNames(landmarks[0], result.template))
    Path(reportPath := job.getPath("run.json")).write_text(report.to_json(), encoding="utf-8")
    settings = {_("Transform"): result.transform.GetName(), **result.settings}
    if manualTransform := result.manualTransform:
        settings[_("Adjusted after the run by")] = manualTransform.GetName()
    command += [
        f"--run-report={reportPath}",
        *(f"--setting={title}={text}" for title, text in settings.items()),
    ]
    yield from job.run(*command, f"--html-report={getAbsolutePath(path)}")
    return Path(getAbsolutePath(path))


def _createRunReport(result: Result, guideValues: list[int], guideNames: set[str]) -> Report:
    """Return the run's report with an entry for each guide. The engine reads only their marks."""
    report = replace(
        result.runReport,
        labels=tuple(LabelScore(value, None, 0.0, None, None) for value in guideValues),
        landmarks=tuple(LandmarkScore(name, None, 0.0) for name in guideNames),
    )
    if result.manualTransform:  # the run's similarity is of another transform than the page shows
        report = replace(report, similarity_before=None, similarity_after=None)
    return report.mark_guides(guideValues, range(len(guideNames)))


def _exportArgument(job: Job, flag: str, node: slicer.vtkMRMLNode, image: sitk.Image | None = None) -> str:
    return f"--{flag}={exportVolume(job, createFileStem(job, flag, node), node, image)}"
