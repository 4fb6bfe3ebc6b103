"""A line plot whose nodes are not saved with the scene."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import slicer
from vtk.util import numpy_support

from isareg.cohort.motion.parameters import PARAMETER_COLUMNS
from isareg.data.grid import Array
from isareg.data.model import Network
from ISARegistrationLib.Scene import Nodes
from ISARegistrationLib.Translation import _

type Color = tuple[float, float, float]

# Red, green and blue for x, y and z: dark for translations and light for rotations.
_MOTION_COLORS = (
    (0.8, 0.1, 0.1),
    (0.1, 0.55, 0.1),
    (0.1, 0.3, 0.85),
    (1, 0.6, 0.5),
    (0.55, 0.85, 0.4),
    (0.5, 0.75, 1),
)
_MIN_MOTION_RANGE = (-0.1, 0.1)


class Plot:
    def __init__(self, name: str, colors: Mapping[str, Color], firstX: int = 1) -> None:
        """`colors` maps the name of each curve to its RGB colour. `firstX` is the x of its first value."""
        self._firstX = firstX
        self.table = Nodes.addNode("vtkMRMLTableNode", name, saved=False)
        self.chart = Nodes.addNode("vtkMRMLPlotChartNode", name, saved=False)
        self.chart.SetXAxisRangeAuto(False)
        self.chart.SetYAxisRangeAuto(False)
        self._series = [self._addSeries(curve, color) for curve, color in colors.items()]

    def setCurves(self, curves: Sequence[Array | None], includedValues: Sequence[float] = ()) -> None:
        """Plot `curves` of equal length in steps of 1. The y axis also spans `includedValues`."""
        curvesBySeries = {
            s: curve for s, curve in zip(self._series, curves, strict=False) if curve is not None
        }
        with slicer.util.NodeModify(self.chart):
            self.chart.RemoveAllPlotSeriesNodeIDs()
            if not curvesBySeries:
                return
            values = np.array(list(curvesBySeries.values()), float)
            columns = {series.GetName(): curve for series, curve in curvesBySeries.items()}
            x = np.arange(values.shape[1]) + self._firstX
            Nodes.fillTable(self.table, {"x": x, **columns})
            rangeValues = np.append(values, includedValues)
            self.chart.SetXAxisRange(x[0], x[-1])
            self.chart.SetYAxisRange(rangeValues.min(), rangeValues.max())
            for series in curvesBySeries:
                self.chart.AddAndObservePlotSeriesNodeID(series.GetID())

    def close(self) -> None:
        Nodes.removeNodes(self.chart, *self._series, self.table)

    def _addSeries(self, name: str, color: Color) -> slicer.vtkMRMLPlotSeriesNode:
        series = Nodes.addNode("vtkMRMLPlotSeriesNode", name, saved=False)
        series.SetPlotType(series.PlotTypeScatter)
        series.SetMarkerStyle(series.MarkerStyleNone)
        series.SetColor(color)
        series.SetAndObserveTableNodeID(self.table.GetID())
        series.SetXColumnName("x")
        series.SetYColumnName(series.GetName())
        return series


def plotLosses(network: Network) -> Plot:
    """Plot the training loss of both layers of `network`, in percent of its initial value."""
    plot = Plot(_("Training loss"), {_("Layer 1"): (0.1, 0.6, 1.0), _("Layer 2"): (0.95, 0.5, 0.1)})
    plot.chart.SetXAxisTitle(_("Step"))
    plot.chart.SetYAxisTitle(_("Loss (% of start)"))
    plot.setCurves([100 * layer.losses / layer.losses[0] for layer in (network.layer1, network.layer2)])
    return plot


def plotMotion(table: slicer.vtkMRMLTableNode) -> Plot | None:
    """Plot a sequence's motion `table` in millimetres and degrees. Return None if it lacks a column."""
    columns = [table.GetTable().GetColumnByName(n) for n in (*PARAMETER_COLUMNS, "framewise_displacement")]
    if not table.GetNumberOfRows() or not all(column and column.IsNumeric() for column in columns):
        return None
    curves = np.array([numpy_support.vtk_to_numpy(column) for column in columns], float)
    curves[3:6] = np.degrees(curves[3:6])
    colors = dict(zip(PARAMETER_COLUMNS, _MOTION_COLORS, strict=True)) | {_("FD"): (0, 0, 0)}
    plot = Plot(_("Motion"), colors, firstX=0)
    plot.chart.SetXAxisTitle(_("Frame"))
    plot.chart.SetYAxisTitle(_("mm or degrees"))
    plot.chart.SetLegendFontSize(10)
    plot.setCurves(list(curves), _MIN_MOTION_RANGE)
    return plot
