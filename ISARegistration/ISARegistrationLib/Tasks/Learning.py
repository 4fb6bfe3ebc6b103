"""The tasks that learn a model or a population template from a cohort."""

from __future__ import annotations

from dataclasses import asdict

import slicer

from isareg.data.model import Architecture
from isareg.io.images import read_volume
from isareg.options import Options
from ISARegistrationLib.Cohort import Cohort
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, ModelNodes, Nodes
from ISARegistrationLib.Tasks.Export import exportCohort, exportMethodArguments
from ISARegistrationLib.Translation import _


def trainModel(
    job: Job,
    cohort: Cohort,
    architecture: Architecture,
    baseModel: slicer.vtkMRMLTextNode | None,
    newContrast: bool,
    device: str,
) -> Steps[slicer.vtkMRMLTextNode]:
    """Learn a model, or extend `baseModel`. `architecture` applies to a new model or a `newContrast`."""
    outputPath = job.getPath("learned.npz")
    arguments = [*(yield from exportCohort(job, cohort)), f"--output={outputPath}", f"--device={device}"]
    if baseModel:
        arguments.append(f"--extend={ModelNodes.writeModel(baseModel, job.getPath('base.npz', baseModel))}")
        arguments += ["--new-contrast"] if newContrast else []
    if newContrast or not baseModel:
        arguments += [f"--{name.replace('_', '-')}={size}" for name, size in asdict(architecture).items()]
    yield from job.run("train", *arguments)
    name = _("{name} extended").format(name=baseModel.GetName()) if baseModel else _("Cohort model")
    return ModelNodes.loadModel(outputPath, name)


def buildTemplate(
    job: Job, cohort: Cohort, options: Options, model: slicer.vtkMRMLTextNode | None
) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    """Add the unbiased average of `cohort`. The job's `warnings` name any subject that was left out."""
    outputPath = job.getPath("average.nrrd")
    arguments = [*(yield from exportCohort(job, cohort)), *exportMethodArguments(job, options, model)]
    finished = yield from job.run("template", *arguments, f"--output={outputPath}")
    job.warnings = [line for line in finished.summary.splitlines() if line.startswith("Warning:")]
    image = read_volume(outputPath)
    volume = Nodes.addNode("vtkMRMLScalarVolumeNode", _("Population template"))
    Geometry.setImage(volume, image)
    return volume
