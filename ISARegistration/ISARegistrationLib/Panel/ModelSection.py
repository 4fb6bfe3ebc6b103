"""Choosing, loading and saving a model, with its loss curves and filters."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import qt
import slicer

from isareg.errors import IsaregError
from ISARegistrationLib.Display.Plot import plotLosses
from ISARegistrationLib.Panel import Gallery
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.PlotView import PlotView
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Scene import Keys, ModelNodes
from ISARegistrationLib.Translation import _

_PLOT_HEIGHT_PIXELS = 220


class ModelSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Model")
        self.bar = JobBar(self.ui.jobBar, self.logic)
        self.plotView = PlotView(self.ui.plot, _PLOT_HEIGHT_PIXELS)
        self._shownState: object = None
        self._knownModels: list[slicer.vtkMRMLTextNode] | None = None
        self.ui.modelSelector.addAttribute("vtkMRMLTextNode", Keys.MODEL_ATTRIBUTE)
        self.ui.loadModelButton.clicked.connect(self._loadModel)
        self.ui.saveModelButton.clicked.connect(self._saveModel)
        self.ui.contrastSpinBox.valueChanged.connect(lambda _number: self.logic.requestGuiUpdate())
        self.widget.contentsCollapsed.connect(lambda _collapsed: self.logic.requestGuiUpdate())

    def updateGuiFromParameters(self) -> None:
        node = self.parameters.model
        if node and self._knownModels is not None and node not in self._knownModels:
            self.widget.collapsed = False  # the model has just been learned or loaded
        self._knownModels = slicer.util.getNodesByClass("vtkMRMLTextNode")
        self.widget.text = _("Model (chosen)") if node else _("Model")
        self.ui.saveModelButton.enabled = node is not None
        state = (node, self.ui.contrastSpinBox.value) if node and not self.widget.collapsed else None
        if state != self._shownState:
            self.plotView.clear()
            self._shownState = state
            if state:
                self._runAndReportErrors(lambda: self._showModel(node))
        self.ui.details.visible = self.plotView.plot is not None

    def reset(self) -> None:
        self.plotView.clear()
        self._shownState = self._knownModels = None
        self.bar.clear()

    def _showModel(self, node: slicer.vtkMRMLTextNode) -> None:
        networks, ui = ModelNodes.readModel(node).networks, self.ui
        ui.contrastSpinBox.maximum = len(networks)
        ui.contrastSpinBox.visible = ui.contrastSpinBoxLabel.visible = len(networks) > 1
        network = networks[ui.contrastSpinBox.value - 1]
        Gallery.fillGallery(ui.gallery1, network.layer1)
        Gallery.fillGallery(ui.gallery2, network.layer2)
        self.plotView.showPlot(plotLosses(network))

    def _loadModel(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.widget, _("Load a model"), "", _("Models (*.npz)")):
            self._runAndReportErrors(
                lambda: setattr(self.parameters, "model", ModelNodes.loadModel(path, Path(path).stem))
            )

    def _saveModel(self) -> None:
        if path := qt.QFileDialog.getSaveFileName(
            self.widget, _("Save the model"), "model.npz", _("Models (*.npz)")
        ):
            self._runAndReportErrors(lambda: ModelNodes.saveModel(self.parameters.model, path))

    def _runAndReportErrors(self, action: Callable[[], object]) -> None:
        self.bar.clear()
        try:
            action()
        except IsaregError as error:
            self.bar.showMessage(str(error), isWarning=True)
