"""The task that labels a volume from atlases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer

from isareg.io.images import read_volume
from isareg.options import Options
from ISARegistrationLib import Labels
from ISARegistrationLib.Display import Overlays
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, Nodes
from ISARegistrationLib.Scene.Validation import LABEL_CLASSES, getTypeError, getVolumeError
from ISARegistrationLib.Tasks.Export import createFileStem, exportMethodArguments, exportVolume
from ISARegistrationLib.Tasks.LabelMatching import MatchedLabels
from ISARegistrationLib.Translation import _

type Atlas = tuple[slicer.vtkMRMLVolumeNode, slicer.vtkMRMLNode]  # a volume, then its labels


@dataclass(frozen=True)
class AtlasResult:
    """The labels of `volume`. `confidence` is from 0 to 1, and `table` has the volume of each segment."""

    volume: slicer.vtkMRMLVolumeNode
    segmentation: slicer.vtkMRMLSegmentationNode
    confidence: slicer.vtkMRMLScalarVolumeNode
    table: slicer.vtkMRMLTableNode


def getValidationError(volume: slicer.vtkMRMLVolumeNode | None, atlases: Sequence[Atlas]) -> str:
    """Return why `volume` cannot be labelled from `atlases`, or ""."""
    if volume is None:
        return _("Select the volume to label.")
    if not isinstance(atlases, Sequence) or not all(
        isinstance(atlas, tuple | list) and len(atlas) == 2 and all(atlas) for atlas in atlases
    ):
        return _("atlases must be a list of pairs: a volume, then its labels.")
    if not atlases:
        return _("Add at least one atlas.")
    typeErrors = (getTypeError("An atlas's labels", labels, *LABEL_CLASSES) for _volume, labels in atlases)
    return getVolumeError(volume, *(atlas[0] for atlas in atlases)) or next(filter(None, typeErrors), "")


def segmentVolume(
    job: Job,
    volume: slicer.vtkMRMLVolumeNode,
    atlases: Sequence[Atlas],
    options: Options,
    model: slicer.vtkMRMLTextNode | None,
) -> Steps[AtlasResult]:
    """Run `isareg segment`, and add its labels as a segmentation with the atlases' names and colours."""
    arguments = [exportVolume(job, "volume", volume), *exportMethodArguments(job, options, model)]
    yield
    matched = MatchedLabels([labels for _volume, labels in atlases])
    segments = matched.createSegments()
    for index, (atlasVolume, labels) in enumerate(atlases):
        yield
        image = matched.createImage(index, Geometry.getWorldGrid(atlasVolume))
        volumePath = exportVolume(job, createFileStem(job, f"atlas-{index}", atlasVolume), atlasVolume)
        arguments += ["--atlas", volumePath, exportVolume(job, f"atlas-labels-{index}", labels, image)]
    names = {"output": "labels.nrrd", "confidence": "confidence.nrrd"}
    paths = {flag: job.getPath(name) for flag, name in names.items()}
    finished = yield from job.run("segment", *arguments, *(f"--{f}={path}" for f, path in paths.items()))
    job.warnings = finished.result["warnings"]

    job.stage = _("Loading the result")
    labelImage, confidenceImage = read_volume(paths["output"]), read_volume(paths["confidence"])
    volumesByValue = {row["label"]: row["volume_mm3"] for row in finished.result["labels"]}
    yield
    name = volume.GetName()
    segmentation = Nodes.addNode("vtkMRMLSegmentationNode", _("{name} labels").format(name=name))
    segmentation.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    Labels.addSegments(segmentation, segments, labelImage)
    confidence = Overlays.addConfidenceMap(_("{name} confidence").format(name=name), confidenceImage)
    table = Nodes.addNode("vtkMRMLTableNode", _("{name} volumes").format(name=name))
    columns = {
        _("Segment"): [segment.GetName() for segment in segments.values()],
        _("Volume (mm³)"): np.round([volumesByValue.get(value, 0.0) for value in segments], 3),
    }
    Nodes.fillTable(table, columns)
    return AtlasResult(volume, segmentation, confidence, table)
