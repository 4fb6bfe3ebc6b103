"""The task that computes all feature maps of a pair, so that browsing them needs no further job."""

from __future__ import annotations

import slicer

from isareg.featuremaps import read_archive
from isareg.io.models import read_model
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import ModelNodes
from ISARegistrationLib.Scene.PairFeatures import PairFeatures, computeFingerprint
from ISARegistrationLib.Tasks.Export import exportPair


def computeFeatures(
    job: Job,
    template: slicer.vtkMRMLVolumeNode,
    subject: slicer.vtkMRMLVolumeNode,
    model: slicer.vtkMRMLTextNode | None,
    device: str,
    maxVoxelCount: int | None,
) -> Steps[PairFeatures]:
    """Compute the maps with `model`, or with a model that is learned from the pair if it is None."""
    fingerprint = computeFingerprint(template, subject, model)
    archivePath, modelPath = job.getPath("maps.npz"), job.getPath("model.npz", model)
    arguments = [f"--archive={archivePath}", f"--device={device}"]
    arguments += [f"--max-voxels={maxVoxelCount}"] if maxVoxelCount else []
    arguments += yield from exportPair(job, template, subject)
    arguments.append(
        f"--model={ModelNodes.writeModel(model, modelPath)}" if model else f"--save-model={modelPath}"
    )
    yield from job.run("features", *arguments)
    maps = read_archive(archivePath)
    network = read_model(modelPath).networks[0]
    return PairFeatures((template, subject), maps, (network.layer1, network.layer2), fingerprint)
