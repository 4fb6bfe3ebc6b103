"""The decisions behind the guide controls. This module does not import Qt."""

from __future__ import annotations

import numpy as np
import slicer

from isareg.errors import IsaregError
from ISARegistrationLib import Labels
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Scene import Geometry
from ISARegistrationLib.Scene.GuidePoints import GuidePair, GuidePoints, PairStatus
from ISARegistrationLib.Tasks.LabelMatching import LabelKey, MatchedLabels
from ISARegistrationLib.Translation import _


class GuideEditor:
    """Edits the guides that `parameters` select."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self._attemptedPoints: set[tuple[float, ...]] = set()
        self._labelStamp: object = None
        self._segmentChoices: tuple[dict[LabelKey, str], str] = {}, ""

    @property
    def points(self) -> GuidePoints | None:
        nodes = self.parameters.templateGuidePoints, self.parameters.subjectGuidePoints
        return GuidePoints(*nodes) if all(nodes) else None

    def getPairs(self) -> list[GuidePair]:
        return self.points.getPairs() if self.points else []

    def updateLists(self) -> None:
        """Complete the user's edits of the two point lists."""
        if self.points:
            self.points.acceptMovedPartners()
            self.points.reservePartnerNames()

    def startAddingPair(self) -> None:
        self.parameters.addMissingGuideLists()
        self.parameters.templateGuidePoints.SetDisplayVisibility(True)
        Views.startPlacing(self.parameters.templateGuidePoints)

    def startPlacingPartner(self, pair: GuidePair) -> None:
        assert self.points
        self._attemptedPoints.add(pair.templatePoint)
        index = self.points.getOrAddPartner(pair)
        self.points.acceptPartner(index)
        Views.startPlacing(self.points.subjectList, index)

    def stopPlacing(self) -> None:
        Views.stopPlacing(self.parameters.templateGuidePoints, self.parameters.subjectGuidePoints)

    def claimPendingProposals(self) -> bool:
        """Return whether a template point needs a proposal. Each position is claimed only once."""
        if Views.isPlacing(self.parameters.subjectGuidePoints):
            return False
        points = {pair.templatePoint for pair in self.getPairs() if pair.status is not PairStatus.ACCEPTED}
        isPending = not points <= self._attemptedPoints
        self._attemptedPoints = points
        return isPending

    def formatPairs(self) -> list[str]:
        """Return a line for each pair, with how far the selected result maps it from its partner."""
        result, lines = self.parameters.getResultOfPair(), []
        statusTexts = {PairStatus.UNMATCHED: [_("no partner yet")], PairStatus.PROPOSED: [_("proposed")]}
        for pair in self.getPairs():
            details = statusTexts.get(pair.status, [_("accepted")])
            if result and pair.subjectPoint:
                mapped = Geometry.transformPoints(
                    result.getTransformFromWorld(), np.array([pair.templatePoint])
                )
                distance = round(float(np.linalg.norm(mapped - pair.subjectPoint)), 2)
                details = [*details, _("the result is {distance:.3g} mm off").format(distance=distance)]
            lines.append(f"{pair.name}: {', '.join(details)}")
        return lines

    def getInstruction(self) -> str:
        """Return what the next click in a view does, or ""."""
        if Views.isPlacing(self.parameters.templateGuidePoints):
            return _("Click a recognizable point in the Template view.")
        if Views.isPlacing(self.parameters.subjectGuidePoints):
            return _("Click the same point in the Subject view.")
        return ""

    def getSegmentChoices(self) -> tuple[dict[LabelKey, str], str]:
        """Return the names of the labels that both guide nodes have, or else why there are none.

        Ticked segments that are no longer among them are unticked.
        """
        parameters = self.parameters
        nodes = parameters.templateGuideLabels, parameters.subjectGuideLabels
        if (stamp := [_getLabelStamp(node) for node in nodes]) != self._labelStamp:
            self._labelStamp = stamp
            try:
                names = MatchedLabels(nodes).getCommonNames() if all(nodes) else {}
                self._segmentChoices = (
                    names,
                    _("They have no label in common.") if all(nodes) and not names else "",
                )
            except IsaregError as error:
                self._segmentChoices = {}, str(error)
            parameters.guideSegments = [
                key for key in parameters.guideSegments if key in self._segmentChoices[0]
            ]
        return self._segmentChoices

    def getRefinementError(self) -> str:
        """Return why the selected result cannot be refined, or ""."""
        parameters = self.parameters
        if parameters.getResult() is None:
            return _("Register a pair first.")
        return parameters.getOptionsError() or parameters.createRefinementRequest().getValidationError()


def _getLabelStamp(node: slicer.vtkMRMLNode | None) -> object:
    """Return a value that changes with the set of labels of `node`."""
    if node is None:
        return None
    if node.IsA("vtkMRMLSegmentationNode"):
        return node, Labels.getSegmentNames(node), node.GetSegmentation().GetMTime()
    return node, node.GetImageData() and node.GetImageData().GetMTime()
