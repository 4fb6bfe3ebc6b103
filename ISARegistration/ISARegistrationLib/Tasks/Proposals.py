"""The task that finds the subject's partners of template points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer

from isareg.data.grid import Array
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene import ModelNodes
from ISARegistrationLib.Scene.GuidePoints import GuidePoints, PairStatus
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks.Export import exportModelArguments, exportPair, exportResultTransform
from ISARegistrationLib.Translation import _


@dataclass(frozen=True, eq=False)
class Proposal:
    """The partner `point` (3,) in LPS millimetres that was proposed for the template point `name`."""

    name: str
    point: Array
    score: float
    isAmbiguous: bool

    def formatMessage(self) -> str:
        if self.isAmbiguous:
            message = _("The partner of {name} is ambiguous: check it.")
        else:
            message = _("The partner of {name} has similarity {score:.2f}.")
        return message.format(name=self.name, score=self.score)


def proposePartners(
    job: Job,
    volumes: tuple[slicer.vtkMRMLVolumeNode, slicer.vtkMRMLVolumeNode],
    guidePoints: GuidePoints,
    points: Sequence[tuple[float, ...]],
    result: Result | None,
    model: slicer.vtkMRMLTextNode | None,
    device: str,
) -> Steps[list[Proposal]]:
    """Propose a partner for each template guide at `points` (LPS), near where `result` maps it.

    A guide that the user has meanwhile moved, removed or given a partner is skipped.
    """
    arguments = yield from exportPair(job, *volumes)
    if result:
        yield
        arguments.append(f"--transform={exportResultTransform(job, result)}")
    arguments += exportModelArguments(job, ModelNodes.selectModel(model or (result and result.model), 1))
    arguments += [f"--point={','.join(map(str, point))}" for point in points]
    finished = yield from job.run("match", *arguments, f"--device={device}")
    matches, proposals = dict(zip(points, finished.result["matches"], strict=True)), []
    for index in range(len(guidePoints.getPairs())):
        pair = guidePoints.getPairs()[index]  # a proposal may add control points for later pairs
        if pair.status is not PairStatus.ACCEPTED and (match := matches.get(pair.templatePoint)):
            proposals.append(
                Proposal(pair.name, np.array(match["point"]), match["score"], match["is_ambiguous"])
            )
            guidePoints.proposePartner(pair, proposals[-1].point)
    return proposals
