"""A finished registration. Its transform node stores or references everything, so a saved scene keeps it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import slicer
import vtk

from isareg.data.grid import Array
from isareg.errors import IsaregError
from isareg.report import COLUMNS, Report
from ISARegistrationLib.Scene import Geometry, Keys, Nodes, Transforms
from ISARegistrationLib.Translation import _

_MAP_NAMES = ("jacobian", "displacement", "mismatch", "uncertainty")
_DEFORMATION_METRICS = ("folded_share", "jacobian_min", "jacobian_max", "sd_log_jacobian")


class _NodeReference:
    """A node that the transform references in `role`, or None once it has been deleted."""

    def __init__(self, role: str) -> None:
        self._role = role

    def __get__(self, result: Result, owner: type) -> slicer.vtkMRMLNode:
        return result.transform.GetNodeReference(self._role)

    def __set__(self, result: Result, node: slicer.vtkMRMLNode | None) -> None:
        result.transform.SetNodeReferenceID(self._role, node.GetID() if node else None)


class Result:
    """`transform` moves the subject onto the template, and `inverse` the template onto the subject.

    The inverse and the maps are None until they have been computed.
    """

    template = _NodeReference(slicer.vtkMRMLTransformNode.GetFixedNodeReferenceRole())
    subject = _NodeReference(slicer.vtkMRMLTransformNode.GetMovingNodeReferenceRole())
    volume = _NodeReference(Keys.VOLUME_ROLE)
    inverse = _NodeReference(Keys.INVERSE_ROLE)
    table = _NodeReference(Keys.TABLE_ROLE)
    jacobian = _NodeReference(Keys.JACOBIAN_ROLE)
    displacement = _NodeReference(Keys.DISPLACEMENT_ROLE)
    mismatch = _NodeReference(Keys.MISMATCH_ROLE)
    uncertainty = _NodeReference(Keys.UNCERTAINTY_ROLE)
    matches = _NodeReference(Keys.MATCHES_ROLE)
    model = _NodeReference(Keys.MODEL_ROLE)
    previousTransform = _NodeReference(Keys.PREVIOUS_ROLE)

    def __init__(self, transform: slicer.vtkMRMLTransformNode) -> None:
        self.transform = transform

    @classmethod
    def fromTransform(cls, transform: slicer.vtkMRMLNode | None) -> Result | None:
        """Return the result that `transform` stores, or None if it is any other node."""
        version = transform.GetAttribute(Keys.RESULT_ATTRIBUTE) if transform else None
        return cls(transform) if version == Keys.RESULT_FORMAT_VERSION else None

    @classmethod
    def getAll(cls) -> list[Result]:
        """Return the scene's results, oldest first."""
        return list(filter(None, map(cls.fromTransform, slicer.util.getNodesByClass("vtkMRMLTransformNode"))))

    @property
    def runReport(self) -> Report:
        """The run's metrics alone."""
        return self._readReport(Keys.REPORT_ATTRIBUTE)

    @property
    def report(self) -> Report:
        """The run's metrics, with those of the latest evaluation against labels and landmarks."""
        report = self.runReport
        if not self.transform.GetAttribute(Keys.SCORES_ATTRIBUTE):
            return report
        scores = self._readReport(Keys.SCORES_ATTRIBUTE)
        if report.folded_share is None:  # the run has left these metrics to the evaluation
            report = replace(report, **{name: getattr(scores, name) for name in _DEFORMATION_METRICS})
        return replace(
            report,
            labels_are_guides=scores.labels_are_guides,
            landmarks_are_guides=scores.landmarks_are_guides,
            labels=scores.labels,
            landmarks=scores.landmarks,
            landmark_error_before_mm=scores.landmark_error_before_mm,
            landmark_error_after_mm=scores.landmark_error_after_mm,
            warnings=tuple(dict.fromkeys(report.warnings + scores.warnings)),
            notes=tuple(dict.fromkeys(report.notes + scores.notes)),
        )

    @property
    def settings(self) -> dict[str, str]:
        """The run's settings as display text. Empty for a batch's result or one saved by 0.4.0."""
        return dict(json.loads(self.transform.GetAttribute(Keys.SETTINGS_ATTRIBUTE) or "[]"))

    @property
    def detailNodes(self) -> list[slicer.vtkMRMLNode]:
        """The table, maps and matches: the nodes that are meaningless without the transform."""
        return list(filter(None, (self.table, *(getattr(self, name) for name in _MAP_NAMES), self.matches)))

    @property
    def manualTransform(self) -> slicer.vtkMRMLTransformNode | None:
        """The transform that the user has put the result's transform, or else its volume, under."""
        if parent := self.transform.GetParentTransformNode():
            return parent
        if self.volume is None or self.getDoubleTransformError(self.volume):
            return None
        return self.volume.GetParentTransformNode()

    def getTransformFromWorld(self) -> vtk.vtkAbstractTransform:
        """Return the mapping of template points to subject points, including `manualTransform`."""
        parts = [self.transform.GetTransformFromParent()]
        if manualTransform := self.manualTransform:
            parts.insert(0, Transforms.getTransformFromWorld(manualTransform))
        return Transforms.concatenateTransforms(parts)

    def hasCurrentMap(self, name: str) -> bool:
        """Return whether the map `name` exists, and the transform has not changed since `stampMap`."""
        if (volume := getattr(self, name)) is None or not volume.GetImageData():
            return False
        stamp = volume.GetAttribute(Keys.MAPPED_POINTS_ATTRIBUTE)
        return not stamp or bool(np.allclose(json.loads(stamp), self._mapSamplePoints(volume), atol=1e-3))

    def stampMap(self, volume: slicer.vtkMRMLVolumeNode) -> None:
        """Record that the map `volume` describes the present transform, with `manualTransform`."""
        volume.SetAttribute(Keys.MAPPED_POINTS_ATTRIBUTE, json.dumps(self._mapSamplePoints(volume).tolist()))

    def setReport(self, report: Report, settings: Mapping[str, str] | None = None) -> None:
        """Store a run's `report` and `settings`, discard earlier scores, and mark the node as a result."""
        self.transform.SetAttribute(Keys.REPORT_ATTRIBUTE, json.dumps(report.to_dict()))
        self.transform.SetAttribute(Keys.SETTINGS_ATTRIBUTE, json.dumps(list((settings or {}).items())))
        self.transform.RemoveAttribute(Keys.SCORES_ATTRIBUTE)
        self._updateTable({})
        self.transform.SetAttribute(Keys.RESULT_ATTRIBUTE, Keys.RESULT_FORMAT_VERSION)

    def setScores(self, scores: Report, labelNames: Mapping[int, str]) -> None:
        """Store an evaluation. `labelNames` maps the label values in `scores` to their names in the table."""
        self.transform.SetAttribute(Keys.SCORES_ATTRIBUTE, json.dumps(scores.to_dict()))
        self._updateTable(labelNames)

    def getTableRows(self) -> list[Sequence[str]]:
        """Return the quality table as (measure, before, after) rows."""
        if (table := self.table) is None:
            return self._createRows({})
        columns = range(len(COLUMNS))
        return [
            [table.GetCellText(row, column) for column in columns] for row in range(table.GetNumberOfRows())
        ]

    def getDoubleTransformError(self, *nodes: slicer.vtkMRMLTransformableNode | None) -> str:
        """Return a message if one of `nodes` is already under this result's transform or inverse, else ""."""
        for node in filter(None, nodes):
            if any(Geometry.isUnderTransform(node, parent) for parent in (self.transform, self.inverse)):
                message = _("{name} is already under this result's transform: take it out first.")
                return message.format(name=node.GetName())
        return ""

    def releaseNodes(self, overwrittenNodes: Sequence[slicer.vtkMRMLNode]) -> None:
        """Drop the references to `overwrittenNodes`, which are the outputs of a later run."""
        if self.volume in overwrittenNodes:
            self.volume = None
        if self.inverse in overwrittenNodes:
            self.inverse = None
        if self.previousTransform in overwrittenNodes:
            self.previousTransform = None
        if self.transform in overwrittenNodes:
            self.transform.RemoveAttribute(Keys.RESULT_ATTRIBUTE)
            for name in ("inverse", "table", "matches", "previousTransform", *_MAP_NAMES):
                setattr(self, name, None)

    def _mapSamplePoints(self, volume: slicer.vtkMRMLVolumeNode) -> Array:
        grid = Geometry.getLocalGrid(volume)
        return Geometry.transformPoints(self.getTransformFromWorld(), (grid.corners + grid.centre) / 2)

    def _readReport(self, attributeName: str) -> Report:
        try:
            return Report.from_json(self.transform.GetAttribute(attributeName))
        except (ValueError, KeyError, TypeError) as error:
            message = _("{name}: its attribute {attribute} is not a valid report.")
            raise IsaregError(
                message.format(name=self.transform.GetName(), attribute=attributeName)
            ) from error

    def _createRows(self, labelNames: Mapping[int, str]) -> list[Sequence[str]]:
        return [*self.report.rows(labelNames), *((name, "", value) for name, value in self.settings.items())]

    def _updateTable(self, labelNames: Mapping[int, str]) -> None:
        if self.table is None:
            self.table = Nodes.addNode("vtkMRMLTableNode", f"{self.transform.GetName()} quality")
        columns = zip(*self._createRows(labelNames), strict=True)
        Nodes.fillTable(self.table, dict(zip(COLUMNS, columns, strict=True)))
