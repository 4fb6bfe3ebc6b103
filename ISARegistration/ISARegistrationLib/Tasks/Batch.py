"""The tasks that register a cohort into a directory, and load one subject's result from it."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer

from isareg.cohort.outcomes import INDEX_NAME, Outcome, read_outcomes, read_template_path, sort_by_severity
from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.io.atomic import write_outputs
from isareg.io.images import read_volume, write_volume
from isareg.options import Options
from ISARegistrationLib import Labels
from ISARegistrationLib.Cohort import Cohort
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, Keys, Nodes
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import LABEL_CLASSES, getTemplateError, getTypeError
from ISARegistrationLib.Tasks.Evaluation import getRegisteredPairError
from ISARegistrationLib.Tasks.Export import (
    exportCohort,
    exportMethodArguments,
    exportSideInputs,
    exportVolume,
    getAbsolutePath,
)
from ISARegistrationLib.Tasks.ExtraOutputs import addExtraOutputs
from ISARegistrationLib.Tasks.Registration import Outputs, getOutputPath
from ISARegistrationLib.Tasks.Request import Request
from ISARegistrationLib.Translation import _

_SCENE_INPUT_DIRECTORY = "from Slicer"
_MAP_NAMES = ("jacobian", "displacement")


def getValidationError(
    request: Request, cohort: Cohort, directory: str | Path, labels: slicer.vtkMRMLNode | None
) -> str:
    """Return why `registerCohort` cannot run with these arguments, or ""."""
    return (
        getTemplateError(request.template)
        or cohort.getValidationError()
        or request.getSettingsError()
        or getTypeError("templateLabels", labels, *LABEL_CLASSES, "vtkMRMLScalarVolumeNode")
        or ("" if directory else _("Name a folder for the results."))
    )


def registerCohort(
    job: Job, request: Request, cohort: Cohort, directory: str | Path, labels: slicer.vtkMRMLNode | None
) -> Steps[list[Outcome]]:
    """Register `cohort` into `directory`, with the template's inputs and the options of `request`.

    Subjects that have labels are scored against `labels`, a label map or a segmentation, by label value.
    """
    directory = Path(getAbsolutePath(directory))

    def writeInput(volume: slicer.vtkMRMLVolumeNode) -> str:
        return job.getPath(_writeInput(volume, directory), volume)

    arguments = [f"--output-dir={directory}", *exportMethodArguments(job, request.options, request.model)]
    arguments += yield from exportSideInputs(
        job, "template", request.template, request.templateContrasts, request.templateMask
    )
    if labels:
        labelMap = Labels.createLabelMap(labels, Geometry.getWorldGrid(request.template))
        arguments.append(f"--template-labels={exportVolume(job, 'template-labels', labels, labelMap)}")
    # These are written last, so that an invalid setting leaves `directory` untouched.
    arguments += [writeInput(request.template), *(yield from exportCohort(job, cohort, writeInput))]
    yield from job.run("batch", *arguments)
    return read_outcomes(directory)


def getIndexStamp(directory: str | Path) -> object:
    """Return a value that changes whenever the batch index in `directory` does."""
    with suppress(OSError, ValueError):
        return directory, Path(getAbsolutePath(directory), INDEX_NAME).stat().st_mtime_ns
    return None


def readSortedOutcomes(directory: str | Path) -> list[Outcome]:
    """Return the outcomes, failed and doubtful subjects first. Empty if `directory` holds no batch."""
    try:
        return sort_by_severity(read_outcomes(getAbsolutePath(directory))) if directory else []
    except IsaregError:
        return []


def loadOutcome(job: Job, directory: str | Path, outcome: Outcome, withExtraOutputs: bool) -> Steps[Result]:
    """Add the result of `outcome` to the scene, unless it is already there, and return it.

    If `withExtraOutputs`, it has the Jacobian, the displacement and any inverse that the batch has written.
    """
    if outcome.report is None or outcome.transform is None:
        raise IsaregError(outcome.error)
    inputs = read_template_path(getAbsolutePath(directory)), outcome.subject
    identity = f"{inputs} {outcome.transform} {outcome.report.to_dict()}"
    identity = hashlib.sha256(identity.encode()).hexdigest()
    for result in Result.getAll():
        if (
            result.transform.GetAttribute(Keys.BATCH_RESULT_ATTRIBUTE) == identity
            and result.template
            and result.volume
        ):
            if withExtraOutputs and not getRegisteredPairError(result):
                names = [*_MAP_NAMES, *(["inverse"] if outcome.inverse else [])]
                yield from addExtraOutputs(job, result, names, Options.device)
            return result

    files: dict[str, str | Path | None] = {"output": outcome.registered, "transform": outcome.transform}
    if withExtraOutputs:
        maps = {name: getOutputPath(job, name) for name in _MAP_NAMES}
        arguments = [f"--{name}={path}" for name, path in maps.items()]
        yield from job.run("evaluate", inputs[0], f"--transform={outcome.transform}", *arguments)
        files |= {"inverse": outcome.inverse, **maps}
    outputs = yield from Outputs({name: str(path) for name, path in files.items() if path}).readFiles(job)
    images = []
    for path in inputs:
        images.append(read_volume(path))
        yield
    template, subject = map(_findOrAddVolume, images, (_("Batch template"), outcome.name))
    result = outputs.addToScene(Request(template, subject), outcome.report)
    result.transform.SetAttribute(Keys.BATCH_RESULT_ATTRIBUTE, identity)
    return result


def _writeInput(volume: slicer.vtkMRMLVolumeNode, directory: Path) -> str:
    """Write `volume` beside the results, which refer to it. The name is a hash of the content."""
    image = Geometry.getWorldImage(volume)
    digest = hashlib.sha256(sitk.Hash(image).encode() + Grid.from_image(image).matrix.tobytes()).hexdigest()
    path = directory / _SCENE_INPUT_DIRECTORY / f"{digest[:16]}.nrrd"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise IsaregError(
            _("{path}: cannot be written ({cause}).").format(path=directory, cause=error.strerror)
        ) from error
    write_outputs({path: lambda staged: write_volume(image, staged)})
    return str(path)


def _findOrAddVolume(image: sitk.Image, name: str) -> slicer.vtkMRMLScalarVolumeNode:
    """Return the scene's volume with the voxels and geometry of `image`, or add one called `name`."""
    grid = Grid.from_image(image)
    for volume in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode"):
        if (
            volume.GetImageData()
            and not volume.GetHideFromEditors()
            and Geometry.isSameGrid(Geometry.getWorldGrid(volume), grid)
            and np.array_equal(
                slicer.util.arrayFromVolume(volume), sitk.GetArrayViewFromImage(image), equal_nan=True
            )
        ):
            return volume
    volume = Nodes.addNode("vtkMRMLScalarVolumeNode", name)
    Geometry.setImage(volume, image)
    return volume
