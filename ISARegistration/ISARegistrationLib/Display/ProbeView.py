"""A point on the template, with the subject's similarity to it as a heat map, a marker and a plot."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import slicer

from isareg.data.grid import Array
from isareg.probe import Probe, SimilarityMap
from ISARegistrationLib.Display import Overlays, Views
from ISARegistrationLib.Display.FeatureView import FeatureView
from ISARegistrationLib.Display.Plot import Color, Plot
from ISARegistrationLib.Scene import Geometry, Nodes
from ISARegistrationLib.Translation import _

_TEMPLATE_COLOR, _MATCH_COLOR, _COUNTERPART_COLOR = (0.1, 0.6, 1.0), (0.1, 0.8, 0.3), (0.95, 0.5, 0.1)
_ALTERNATIVE_COLOR = (0.95, 0.9, 0.2)


class ProbeView:
    """Calls `onMove` whenever the probe point moves. The caller then schedules `update`.

    The point starts at the LPS `position` (3,), or else on a strong response.
    """

    def __init__(self, view: FeatureView, onMove: Callable[[], None], position: Array | None = None) -> None:
        self._view = view
        Views.enterLayout(Views.Layout.PAIR_AND_PLOT)
        self._probe: Probe | None = None
        self._byIntensity = False
        self.point = _addMarker(_("Probe"), _TEMPLATE_COLOR, Views.TEMPLATE)
        position = self._findInitialPoint() if position is None else position
        self.point.SetNthControlPointPosition(0, Geometry.convertRasLps(position))
        Views.jumpToPoint(Views.getSliceNode(Views.TEMPLATE), position)
        self.point.AddObserver(self.point.PointModifiedEvent, lambda *_: onMove())
        self.match = _addMarker(_("Best match"), _MATCH_COLOR, Views.SUBJECT)
        self.match.SetLocked(True)
        self.alternative = _addMarker(_("Alternative"), _ALTERNATIVE_COLOR, Views.SUBJECT)
        self.alternative.SetLocked(True)
        curves = {
            _("Template point"): _TEMPLATE_COLOR,
            _("Best match in the subject"): _MATCH_COLOR,
            _("Same position in the subject"): _COUNTERPART_COLOR,
        }
        self.plot = Plot(_("Probe responses"), curves)
        plotView = slicer.mrmlScene.GetSingletonNode(Views.PLOT, "vtkMRMLPlotViewNode")
        plotView.SetPlotChartNodeID(self.plot.chart.GetID())

    @property
    def position(self) -> Array:
        """The probe point (3,) in LPS millimetres."""
        return Geometry.convertRasLps(self.point.GetNthControlPointPositionWorld(0))

    def update(self, byIntensity: bool, opacity: float) -> str:
        """Recompute the similarity, from intensity patches if `byIntensity`, and return a status message."""
        if self._probe is None or byIntensity != self._byIntensity:
            self._createProbe(byIntensity)
        assert self._probe
        isPlaced = self.point.GetNthControlPointPositionStatus(0) != self.point.PositionUndefined
        position = self.position
        similarity = self._probe.at(position, position - self._view.offset) if isPlaced else None
        self.match.SetDisplayVisibility(similarity is not None)
        self.alternative.SetDisplayVisibility(False)
        self._view.show(0, None, opacity)
        if similarity is None:
            self._view.show(1, None, opacity)
            self.plot.setCurves([])
            return _("Put the probe on some structure in the template.")
        self._showSimilarity(similarity, opacity)
        self.plot.setCurves(
            [similarity.template_responses, similarity.best_responses, similarity.expected_responses]
        )
        distance = np.linalg.norm(similarity.best_point + self._view.offset - position)
        text = _("Best match: similarity {score:.2f}, {distance:.3g} mm from the same position.")
        text = text.format(score=similarity.best_score, distance=round(distance, 3))
        if similarity.is_ambiguous and similarity.alternative_point is not None:
            point = Geometry.convertRasLps(similarity.alternative_point + self._view.offset)
            self.alternative.SetNthControlPointPosition(0, point)
            self.alternative.SetDisplayVisibility(True)
            distance = np.linalg.norm(similarity.alternative_point - similarity.best_point)
            ambiguity = _("It is ambiguous: a point {distance:.3g} mm from it has similarity {score:.2f}.")
            text += " " + ambiguity.format(distance=distance, score=similarity.alternative_score)
        elif similarity.is_ambiguous:
            text += " " + _("It is ambiguous, because its similarity is low.")
        return text

    def startPlacing(self) -> None:
        """Enter place mode: the probe follows the mouse until the next click in a view."""
        Views.startPlacing(self.point, 0)

    def close(self) -> None:
        Views.stopPlacing(self.point)
        Nodes.removeNodes(self.point, self.match, self.alternative)
        self.plot.close()

    def _findInitialPoint(self) -> Array:
        """Return the LPS point (3,) of strongest response near the centre of the template's view."""
        maps, sliceNode = self._view.features.maps[0], Views.getSliceNode(Views.TEMPLATE)
        plane = Geometry.convertMatrixToLps(sliceNode.GetSliceToRAS())
        steps = np.linspace(-1, 1, 31) * maps.grid.extent.max() / 8
        points = plane[:3, 3] + np.reshape(np.meshgrid(steps, steps), (2, -1)).T @ plane[:3, :2].T
        indices = np.rint(maps.grid.to_indices(points)).astype(int).clip(0, np.array(maps.grid.shape) - 1)
        return np.asarray(points[maps.layer2[tuple(indices.T)].sum(axis=1).argmax()])

    def _createProbe(self, byIntensity: bool) -> None:
        features = self._view.features
        self._probe = None  # frees one table before the other is made
        self._probe, self._byIntensity = Probe(features.maps[0], features.maps[1], byIntensity), byIntensity
        self.plot.chart.SetXAxisTitle(_("Sample of the patch") if byIntensity else _("Descriptor channel"))
        self.plot.chart.SetYAxisTitle(_("Contribution to the similarity (%)"))

    def _showSimilarity(self, similarity: SimilarityMap, opacity: float) -> None:
        assert self._probe
        heat = self._view.getOverlay(1, "similarity")
        Overlays.setColorScale(heat, Overlays.HEAT, 0, 1, _("Similarity"))
        Geometry.setVoxels(heat, similarity.heat, self._probe.heat_grid)
        self._view.show(1, heat, opacity)
        best = Geometry.convertRasLps(similarity.best_point + self._view.offset)
        self.match.SetNthControlPointPosition(0, best)
        Views.getSliceNode(Views.SUBJECT).JumpSliceByOffsetting(*best)


def _addMarker(name: str, color: Color, viewName: str) -> slicer.vtkMRMLMarkupsNode:
    marker = Nodes.addNode("vtkMRMLMarkupsFiducialNode", name, saved=False)
    marker.AddControlPoint([0.0, 0.0, 0.0], name)
    marker.SetFixedNumberOfControlPoints(True)
    display = marker.GetDisplayNode()
    display.SetSelectedColor(color)
    display.SetGlyphType(display.Cross2D)
    display.SetGlyphScale(4.0)
    display.SetViewNodeIDs([Views.getSliceNode(viewName).GetID()])
    return marker
