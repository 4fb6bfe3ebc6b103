"""Pairs of guide points: one point list on the template and one on the subject."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass

import slicer

from isareg.data.grid import Array
from isareg.metrics.landmarks import normalize_name
from ISARegistrationLib.Scene import Geometry, Keys, Nodes
from ISARegistrationLib.Translation import _

_NAME_FORMAT, _NAME_PATTERN = "G%d", re.compile(r"g([0-9]{1,6})")
_ACCEPTED_COLOR, _PROPOSED_COLOR = (0.2, 0.9, 0.4), (1.0, 0.8, 0.1)


class PairStatus(enum.Enum):
    UNMATCHED = enum.auto()  # the subject has no placed partner
    PROPOSED = enum.auto()
    ACCEPTED = enum.auto()


@dataclass(frozen=True)
class GuidePair:
    """A placed template point and its partner. Indices are of control points, and points are world LPS."""

    name: str
    status: PairStatus
    templateIndex: int
    subjectIndex: int | None
    templatePoint: tuple[float, ...]
    subjectPoint: tuple[float, ...] | None


@dataclass(frozen=True)
class GuidePoints:
    """Points are paired by name, or by order if the user's own lists share no name."""

    templateList: slicer.vtkMRMLMarkupsNode
    subjectList: slicer.vtkMRMLMarkupsNode

    def getPairs(self) -> list[GuidePair]:
        """Return a pair for each placed point of the template, in its order."""
        templateKeys, subjectKeys = map(_getKeys, (self.templateList, self.subjectList))
        if self._isPairedByName():
            subjectIndices = {key: index for index, key in enumerate(subjectKeys)}
            partners = [subjectIndices.get(key) for key in templateKeys]
        else:
            partners = [index if index < len(subjectKeys) else None for index in range(len(templateKeys))]
        return [
            self._createPair(index, partner)
            for index, partner in enumerate(partners)
            if _isPlaced(self.templateList, index)
        ]

    def getValidationError(self) -> str:
        """Return why the pairs cannot guide a registration yet, or ""."""
        lists = self.templateList, self.subjectList
        for node in lists if self._isPairedByName() else ():
            if len(set(keys := _getKeys(node))) < len(keys):
                return _("The points of {name} need distinct names.").format(name=node.GetName())
        if not self._isPairedByName() and len({node.GetNumberOfControlPoints() for node in lists}) > 1:
            message = _("{0} and {1} share no name and differ in length, so their points cannot be paired.")
            return message.format(*(node.GetName() for node in lists))
        for pair in self.getPairs():
            if pair.status is PairStatus.PROPOSED:
                return _("Accept, drag or remove the proposed partner of {name}.").format(name=pair.name)
            if pair.status is PairStatus.UNMATCHED and self._isCreatedByModule():
                return _("Place the partner of {name}, or remove that point.").format(name=pair.name)
        return ""

    def getAcceptedPairs(self) -> list[GuidePair]:
        return [pair for pair in self.getPairs() if pair.status is PairStatus.ACCEPTED]

    def getOrAddPartner(self, pair: GuidePair) -> int:
        """Return the index of the partner of `pair`, adding an unplaced control point if it has none."""
        node = self.subjectList
        if pair.subjectIndex is not None:
            return pair.subjectIndex
        isPairedByName = self._isPairedByName()
        for _count in range(
            1 if isPairedByName else pair.templateIndex + 1 - node.GetNumberOfControlPoints()
        ):
            index: int = node.AddControlPoint([0.0, 0.0, 0.0], pair.name if isPairedByName else "")
            node.UnsetNthControlPointPosition(index)
        return index

    def proposePartner(self, pair: GuidePair, point: Array) -> None:
        """Put the partner of `pair` at the LPS `point` (3,), as a proposal that does not guide yet."""
        node = self.subjectList
        with slicer.util.NodeModify(node):
            index = self.getOrAddPartner(pair)
            node.SetNthControlPointPositionWorld(index, *Geometry.convertRasLps(point))
            node.SetNthControlPointDescription(index, _describeProposal(node, index))
            node.SetNthControlPointSelected(index, False)  # selects the display node's second colour

    def acceptPartner(self, index: int) -> None:
        """Accept the proposal that is the subject's control point `index`."""
        if self._hasProposalDescription(index):
            self.subjectList.SetNthControlPointDescription(index, "")
            self.subjectList.SetNthControlPointSelected(index, True)

    def acceptMovedPartners(self) -> None:
        """Accept the proposals that the user has dragged or placed again."""
        for index in range(self.subjectList.GetNumberOfControlPoints()):
            if not self._isProposal(index):
                self.acceptPartner(index)

    def reservePartnerNames(self) -> None:
        """Keep Slicer from naming a new template point like a partner whose own point was deleted."""
        node = self.templateList
        if node.GetAttribute(Keys.GUIDE_SIDE_ATTRIBUTE):
            numbers = [
                int(match[1]) for key in _getKeys(self.subjectList) if (match := _NAME_PATTERN.fullmatch(key))
            ]
            if max(numbers, default=0) > node.GetLastUsedControlPointNumber():
                node.SetLastUsedControlPointNumber(max(numbers))

    def removePair(self, pair: GuidePair) -> None:
        if pair.subjectIndex is not None:
            self.subjectList.RemoveNthControlPoint(pair.subjectIndex)
        self.templateList.RemoveNthControlPoint(pair.templateIndex)

    def _createPair(self, index: int, partner: int | None) -> GuidePair:
        name, point = self.templateList.GetNthControlPointLabel(index), _getPoint(self.templateList, index)
        if partner is None or not _isPlaced(self.subjectList, partner):
            return GuidePair(name, PairStatus.UNMATCHED, index, partner, point, None)
        status = PairStatus.PROPOSED if self._isProposal(partner) else PairStatus.ACCEPTED
        return GuidePair(name, status, index, partner, point, _getPoint(self.subjectList, partner))

    def _isCreatedByModule(self) -> bool:
        return any(
            node.GetAttribute(Keys.GUIDE_SIDE_ATTRIBUTE) for node in (self.templateList, self.subjectList)
        )

    def _isPairedByName(self) -> bool:
        templateKeys, subjectKeys = map(_getKeys, (self.templateList, self.subjectList))
        if self._isCreatedByModule() or not subjectKeys:
            return True
        return templateKeys != subjectKeys and bool(set(templateKeys) & set(subjectKeys) - {""})

    def _isProposal(self, index: int) -> bool:
        node = self.subjectList
        return bool(node.GetNthControlPointDescription(index) == _describeProposal(node, index))

    def _hasProposalDescription(self, index: int) -> bool:
        description = self.subjectList.GetNthControlPointDescription(index)
        return bool(description.startswith(Keys.PROPOSAL_DESCRIPTION_PREFIX))


def findLists(*volumes: slicer.vtkMRMLVolumeNode | None) -> list[slicer.vtkMRMLMarkupsNode | None]:
    """Return the template's and the subject's list that `addList` created for these two `volumes`."""
    listsBySide = {
        node.GetAttribute(Keys.GUIDE_SIDE_ATTRIBUTE): node
        for node in slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")
        if all(volumes) and tuple(map(node.GetNodeReference, Keys.GUIDE_VOLUME_ROLES)) == volumes
    }
    return [listsBySide.get(side) for side in Keys.SIDES]


def addList(sideIndex: int, *volumes: slicer.vtkMRMLVolumeNode) -> slicer.vtkMRMLMarkupsNode:
    """Add an empty list for the template (`sideIndex` 0) or the subject (1) of the two `volumes`."""
    node = Nodes.addNode(
        "vtkMRMLMarkupsFiducialNode", _("{name} guides").format(name=volumes[sideIndex].GetName())
    )
    node.SetAttribute(Keys.GUIDE_SIDE_ATTRIBUTE, Keys.SIDES[sideIndex])
    for role, volume in zip(Keys.GUIDE_VOLUME_ROLES, volumes, strict=True):
        node.SetNodeReferenceID(role, volume.GetID())
    node.SetControlPointLabelFormat(_NAME_FORMAT)
    display = node.GetDisplayNode()
    display.SetSelectedColor(_ACCEPTED_COLOR)
    display.SetColor(_PROPOSED_COLOR)
    display.SetActiveColor(1.0, 0.3, 1.0)
    display.SetGlyphType(display.CrossDot2D)
    display.SetGlyphScale(4.0)
    display.SetTextScale(4.0)
    return node


def _getKeys(node: slicer.vtkMRMLMarkupsNode) -> list[str]:
    return [normalize_name(node.GetNthControlPointLabel(n)) for n in range(node.GetNumberOfControlPoints())]


def _isPlaced(node: slicer.vtkMRMLMarkupsNode, index: int) -> bool:
    return bool(node.GetNthControlPointPositionStatus(index) == node.PositionDefined)


def _getPoint(node: slicer.vtkMRMLMarkupsNode, index: int) -> tuple[float, ...]:
    return tuple(Geometry.convertRasLps(node.GetNthControlPointPositionWorld(index)).tolist())


def _describeProposal(node: slicer.vtkMRMLMarkupsNode, index: int) -> str:
    """The description holds the position, so that a moved point is no proposal, also in a saved scene."""
    position = ", ".join(f"{value:z.2f}" for value in node.GetNthControlPointPosition(index))
    return f"{Keys.PROPOSAL_DESCRIPTION_PREFIX}{position}"
