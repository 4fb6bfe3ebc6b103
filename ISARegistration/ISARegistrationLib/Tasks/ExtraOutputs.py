"""The task that adds the inverse or maps to a finished result."""

from __future__ import annotations

from collections.abc import Sequence

from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, ModelNodes, Ownership, Transforms
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks.Export import (
    exportModelArguments,
    exportPair,
    exportResultTransform,
    exportTransform,
)
from ISARegistrationLib.Tasks.Registration import Outputs, getOutputPath
from ISARegistrationLib.Translation import _


def listMissingOutputs(result: Result, names: Sequence[str]) -> list[str]:
    """Return those of `names` that `result` lacks, or that describe an earlier state of its transform."""
    return [
        name for name in names if not (result.inverse if name == "inverse" else result.hasCurrentMap(name))
    ]


def addExtraOutputs(job: Job, result: Result, names: Sequence[str], device: str) -> Steps[Result]:
    """Compute the missing outputs among `names`. Maps include a manual transform; the inverse does not."""
    paths = {name: getOutputPath(job, name) for name in listMissingOutputs(result, names)}
    if "inverse" in paths:
        job.stage = _("Inverting")
        forward = Transforms.convertToItk(
            result.transform.GetTransformFromParent(),
            Geometry.getWorldGrid(result.template),
            result.transform.GetName(),
        )
        forwardPath = exportTransform(job, "forward", result.transform, forward)
        yield from job.run("compose", forwardPath, "--invert", f"--output={paths['inverse']}")
    if paths.keys() - {"inverse"}:
        volumePaths = yield from exportPair(job, result.template, result.subject)
        yield
        transformArgument = f"--transform={exportResultTransform(job, result)}"
        if flags := _formatFlags(paths, jacobian="jacobian", displacement="displacement"):
            yield from job.run("evaluate", volumePaths[0], transformArgument, *flags)
        if flags := _formatFlags(paths, uncertainty="output", mismatch="mismatch"):
            flags += exportModelArguments(job, ModelNodes.selectModel(result.model, 1))
            yield from job.run("uncertainty", *volumePaths, transformArgument, f"--device={device}", *flags)
    outputs = yield from Outputs(paths).readFiles(job)
    staleNodes = [
        node for name in paths if (node := getattr(result, name)) in Ownership.getOwnedNodes(result)
    ]
    if nodes := outputs.addExtraNodes(result):
        Ownership.addToResultFolder(result, nodes)
        Ownership.removeUnusedNodes(staleNodes)
    return result


def _formatFlags(paths: dict[str, str], **flagsByName: str) -> list[str]:
    return [f"--{flag}={paths[name]}" for name, flag in flagsByName.items() if name in paths]
