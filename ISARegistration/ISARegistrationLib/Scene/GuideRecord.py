"""What guided a result, so that scores which are measured on the same data can be marked."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import slicer

from ISARegistrationLib.Scene import Geometry, Keys


@dataclass(frozen=True)
class GuideRecord:
    """`points` are the template's guide points in LPS millimetres.

    `labels` has the name and the template's volume in cubic millimetres of each guiding label, and
    `labelNodes` the nodes that they came from.
    """

    points: tuple[tuple[float, ...], ...] = ()
    labels: tuple[tuple[str, float], ...] = ()
    labelNodes: tuple[slicer.vtkMRMLNode, ...] = ()

    @classmethod
    def readFromNode(cls, node: slicer.vtkMRMLNode | None) -> GuideRecord:
        """Return the record that the transform `node` stores, which is empty for any other node."""
        if not (node and (text := node.GetAttribute(Keys.GUIDES_ATTRIBUTE))):
            return cls()
        stored, role = json.loads(text), Keys.GUIDE_LABELS_ROLE
        nodes = (node.GetNthNodeReference(role, n) for n in range(node.GetNumberOfNodeReferences(role)))
        points, labels = (tuple(map(tuple, stored[key])) for key in ("points", "labels"))
        return cls(points, labels, tuple(filter(None, nodes)))

    def writeToNode(self, node: slicer.vtkMRMLNode) -> None:
        text = json.dumps({"points": self.points, "labels": self.labels})
        node.SetAttribute(Keys.GUIDES_ATTRIBUTE, None if self == GuideRecord() else text)
        node.RemoveNodeReferenceIDs(Keys.GUIDE_LABELS_ROLE)
        for labels in self.labelNodes:
            node.AddNodeReferenceID(Keys.GUIDE_LABELS_ROLE, labels.GetID())

    def mergeWith(self, other: GuideRecord) -> GuideRecord:
        return GuideRecord(
            tuple(dict.fromkeys(self.points + other.points)),
            tuple(dict.fromkeys(self.labels + other.labels)),
            tuple(dict.fromkeys(self.labelNodes + other.labelNodes)),
        )

    def isGuideLabel(self, nodes: Sequence[slicer.vtkMRMLNode], name: str, volumeMm3: float | None) -> bool:
        """Return whether the label `name` of `nodes` guided, or one of the same volume in another node."""
        hasGuideNode = any(node in self.labelNodes for node in nodes)
        return any(
            name == guideName if hasGuideNode else math.isclose(volumeMm3 or 0, guideVolume, rel_tol=1e-6)
            for guideName, guideVolume in self.labels
        )

    def findGuideNames(
        self, markups: slicer.vtkMRMLMarkupsNode | None, template: slicer.vtkMRMLVolumeNode
    ) -> set[str]:
        """Return the report's names of the landmarks `markups` within a voxel of `template` from a guide."""
        names, toleranceMm = set(), max(template.GetSpacing())
        for index in range(markups.GetNumberOfControlPoints() if markups else 0):
            assert markups
            point = Geometry.convertRasLps(markups.GetNthControlPointPositionWorld(index))
            if any(math.dist(point, guide) < toleranceMm for guide in self.points):
                names.add(markups.GetNthControlPointLabel(index) or f"number {index + 1}")
        return names
