"""A plot inside a section."""

from __future__ import annotations

import qt
import slicer

from ISARegistrationLib.Display.Plot import Plot
from ISARegistrationLib.Scene import Nodes


class PlotView:
    """Shows a plot in `container`, which has a form layout, and removes its nodes when it is replaced."""

    def __init__(self, container: qt.QWidget, heightPixels: int) -> None:
        self._container, self._heightPixels = container, heightPixels
        self._view: slicer.qMRMLPlotView | None = None
        self._viewNode: slicer.vtkMRMLPlotViewNode | None = None
        self.plot: Plot | None = None
        container.visible = False

    def showPlot(self, plot: Plot) -> None:
        self.clear()
        self.plot = plot
        if self._view is None:  # created on demand, since it holds an OpenGL context
            self._view = slicer.qMRMLPlotView()
            self._view.setFixedHeight(self._heightPixels)
            self._view.setMRMLScene(slicer.mrmlScene)
            self._container.layout().addRow(self._view)
        self._viewNode = Nodes.addNode("vtkMRMLPlotViewNode", f"{plot.chart.GetName()} view", saved=False)
        self._viewNode.SetPlotChartNodeID(plot.chart.GetID())
        self._view.setMRMLPlotViewNode(self._viewNode)
        self._container.visible = True

    def clear(self) -> None:
        if self.plot and self._view:
            self._view.setMRMLPlotViewNode(None)
            Nodes.removeNodes(self._viewNode)
            self.plot.close()
        self.plot, self._container.visible = None, False
