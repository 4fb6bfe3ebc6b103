"""The task that joins and inverts transform nodes into one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import slicer

from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import Geometry, Nodes, Transforms
from ISARegistrationLib.Scene.Validation import getTypeError, getVolumeError
from ISARegistrationLib.Tasks.Export import exportTransform, exportVolume
from ISARegistrationLib.Translation import _


@dataclass(frozen=True)
class Inverse:
    """The inverse of the transform `node`, as an element of a chain."""

    node: slicer.vtkMRMLTransformNode


type Chain = Sequence[slicer.vtkMRMLTransformNode | Inverse]  # in the order in which they move a volume


def getNodes(chain: Chain) -> list[slicer.vtkMRMLTransformNode]:
    return [element.node if isinstance(element, Inverse) else element for element in chain]


def getValidationError(chain: Chain, reference: slicer.vtkMRMLVolumeNode | None) -> str:
    """Return why `chain` cannot be composed on the grid of `reference`, or ""."""
    if not isinstance(chain, Sequence):
        return _("transforms must be a list of transform nodes.")
    nodes = getNodes(chain)
    if not nodes or not all(nodes):
        return _("Select a transform.")
    typeErrors = (getTypeError("Each transform", node, "vtkMRMLTransformNode") for node in nodes)
    if typeError := next(filter(None, typeErrors), ""):
        return typeError
    for node, other in permutations(nodes, 2):
        if Geometry.isUnderTransform(node, other):
            message = _("{0} is under {1}, and so includes it already. Leave {1} out.")
            return message.format(node.GetName(), other.GetName())
    if reference is not None:
        return getVolumeError(reference)
    if node := next((node for node in nodes if _needsSampling(node)), None):
        message = _("{name} must be sampled on a grid: select the volume that the result moves data onto.")
        return message.format(name=node.GetName())
    return ""


def composeTransforms(
    job: Job, chain: Chain, reference: slicer.vtkMRMLVolumeNode | None
) -> Steps[slicer.vtkMRMLTransformNode]:
    """Run `isareg compose`. Each node of `chain` counts with its parent transforms."""
    outputPath, nodes = job.getPath("composed.h5"), getNodes(chain)
    isInverted = [isinstance(element, Inverse) for element in chain]
    name = _(" then ").join(
        _("inverse of {name}").format(name=node.GetName()) if invert else node.GetName()
        for node, invert in zip(nodes, isInverted, strict=True)
    )
    grid = Geometry.getWorldGrid(reference) if reference else None
    # Resampling maps points through the last transform first.
    steps = [
        (node, Transforms.getTransformFromWorld(node), invert)
        for node, invert in zip(nodes[::-1], isInverted[::-1], strict=True)
    ]
    if any(map(_needsSampling, nodes)):
        # Only the whole chain determines the region in which such a part must be sampled.
        parts = [part.GetInverse() if invert else part for _node, part, invert in steps]
        steps = [(None, Transforms.concatenateTransforms(parts), False)]
    arguments = []
    for index, (node, part, invert) in enumerate(steps):
        yield
        path = exportTransform(job, f"transform-{index}", node, Transforms.convertToItk(part, grid, name))
        arguments.append(f"[{path},1]" if invert else path)
    if grid:
        emptyImage = grid.to_image(np.zeros(grid.shape, np.uint8))
        arguments.append(f"--reference={exportVolume(job, 'reference', reference, emptyImage)}")
    finished = yield from job.run("compose", *arguments, f"--output={outputPath}")
    job.warnings = list(filter(None, [finished.result["warning"]]))
    fromParent = Transforms.readTransform(outputPath)
    output = Nodes.addNode("vtkMRMLTransformNode", name)
    Transforms.assignTransform(output, fromParent)
    return output


def _needsSampling(node: slicer.vtkMRMLTransformNode) -> bool:
    return not Transforms.isExactlyConvertible(Transforms.getTransformFromWorld(node))
