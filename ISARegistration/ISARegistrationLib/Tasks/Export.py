"""Writes nodes into a job's directory, and returns the engine's arguments for them."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import SimpleITK as sitk
import slicer

from isareg.cli.arguments import format_options
from isareg.options import Options
from ISARegistrationLib.Cohort import Cohort
from ISARegistrationLib.Labels import Mask
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, ModelNodes, Transforms
from ISARegistrationLib.Scene.Result import Result

_MAX_STEM_LENGTH = 50


def getAbsolutePath(path: str | Path) -> str:
    """Expand `path` for the engine, which runs in another working directory."""
    return str(Path(path).expanduser().absolute())


def createFileStem(job: Job, directoryName: str, node: slicer.vtkMRMLNode) -> str:
    """Return a stem named after `node` in a new subdirectory, for outputs that name inputs by their files."""
    (job.directory / directoryName).mkdir()
    stem = re.sub(r"[^\w -]", "_", node.GetName() or directoryName)[:_MAX_STEM_LENGTH]
    return f"{directoryName}/{stem}"


def exportVolume(job: Job, name: str, node: slicer.vtkMRMLNode, image: sitk.Image | None = None) -> str:
    """Write `image`, or else the volume `node` in world coordinates, to `name`.nrrd and return the path."""
    path = job.getPath(f"{name}.nrrd", node)
    sitk.WriteImage(Geometry.getWorldImage(node) if image is None else image, path)
    return path


def exportTransform(job: Job, name: str, node: slicer.vtkMRMLNode | None, transform: sitk.Transform) -> str:
    """Write `transform`, which was converted from `node`, to `name`.h5 and return the path."""
    path = job.getPath(f"{name}.h5", node)
    sitk.WriteTransform(transform, path)
    return path


def exportPoints(
    job: Job, name: str, node: slicer.vtkMRMLMarkupsNode, indices: Iterable[int], labels: Iterable[str]
) -> str:
    """Write the control points `indices` of `node`, with `labels` and their status, and return the path."""
    controlPoints = [
        {
            "label": label,
            "position": Geometry.convertRasLps(node.GetNthControlPointPositionWorld(index)).tolist(),
            "positionStatus": node.GetPositionStatusAsString(node.GetNthControlPointPositionStatus(index)),
        }
        for index, label in zip(indices, labels, strict=True)
    ]
    document = {"markups": [{"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": controlPoints}]}
    path = job.getPath(f"{name}.mrk.json", node)
    Path(path).write_text(json.dumps(document), encoding="utf-8")
    return path


def exportResultTransform(job: Job, result: Result) -> str:
    """Write the transform of `result` as the user sees it, and return the path."""
    transform = Transforms.convertToItk(
        result.getTransformFromWorld(), Geometry.getWorldGrid(result.template), result.transform.GetName()
    )
    return exportTransform(job, "result", result.transform, transform)


def exportMethodArguments(job: Job, options: Options, model: slicer.vtkMRMLTextNode | None) -> list[str]:
    return [*format_options(options), *exportModelArguments(job, model)]


def exportModelArguments(job: Job, model: slicer.vtkMRMLTextNode | None) -> list[str]:
    return [f"--model={ModelNodes.writeModel(model, job.getPath('model.npz', model))}"] if model else []


def exportPair(
    job: Job, template: slicer.vtkMRMLVolumeNode, subject: slicer.vtkMRMLVolumeNode
) -> Steps[list[str]]:
    """Write both volumes in world coordinates, and return their paths."""
    templatePath = exportVolume(job, "template", template)
    yield
    return [templatePath, exportVolume(job, "subject", subject)]


def exportSideInputs(
    job: Job,
    side: str,
    volume: slicer.vtkMRMLVolumeNode,
    contrasts: Sequence[slicer.vtkMRMLVolumeNode],
    mask: Mask | None,
) -> Steps[list[str]]:
    """Write the additional `contrasts` and the `mask` of `volume`. `side` is "template" or "subject"."""
    arguments = []
    for index, contrast in enumerate(contrasts):
        yield
        arguments.append(f"--{side}-contrast={exportVolume(job, f'{side}-{index}', contrast)}")
    if mask:
        yield
        image = mask.createImage(Geometry.getWorldGrid(volume))
        arguments.append(f"--{side}-mask={exportVolume(job, f'{side}-mask', mask.node, image)}")
    return arguments


def exportCohort(
    job: Job, cohort: Cohort, writeVolume: Callable[[slicer.vtkMRMLVolumeNode], str] | None = None
) -> Steps[list[str]]:
    """Return the positional arguments for `cohort`. `writeVolume` replaces the default export of a node."""
    rows = []
    for index, volume in enumerate(cohort.volumes):
        yield
        path = writeVolume(volume) if writeVolume else exportVolume(job, f"volume-{index}", volume)
        rows.append((path, volume.GetName()))
    tablePaths = [writeSubjectTable(job, rows)] if rows else []
    return [*tablePaths, *map(getAbsolutePath, cohort.paths)]


def writeSubjectTable(job: Job, pathsAndNames: Iterable[tuple[str, str]]) -> str:
    """Write a cohort table. Unlike a command line, it holds the subjects' names and has no length limit."""
    path = job.getPath("volumes.csv")
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("subject", "name"), *pathsAndNames])
    return path
