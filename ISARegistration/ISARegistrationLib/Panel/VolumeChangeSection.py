"""The selected result's change of volume, as a map and by region."""

from __future__ import annotations

from functools import partial

import slicer

from ISARegistrationLib.Display.Comparison import View
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import showTable
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks import VolumeChange
from ISARegistrationLib.Translation import _


class VolumeChangeSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "VolumeChange")
        self.bar = JobBar(self.ui.jobBar, logic)
        self.ui.measureButton.clicked.connect(self._startMeasurement)

    def updateGuiFromParameters(self) -> None:
        parameters = self.parameters
        result, table = parameters.getResult(), parameters.volumeChangeTable
        self.updateJobButton(
            self.ui.measureButton, VolumeChange.getValidationError(result, parameters.regions)
        )
        isCurrent = result is not None and result.transform is parameters.volumeChangeResult
        showTable(self.ui.volumeChangeTable, table if isCurrent else None, isWide=True)

    def reset(self) -> None:
        self.bar.clear()

    def _startMeasurement(self) -> None:
        parameters = self.parameters
        if result := parameters.getResult():
            self.bar.startJob(
                lambda: self.logic.measureVolumeChange(result, parameters.regions, parameters.excludeAffine),
                partial(self._onMeasured, result),
            )

    def _onMeasured(self, result: Result, change: VolumeChange.VolumeChangeResult) -> None:
        parameters = self.parameters
        with slicer.util.NodeModify(parameters.node):
            parameters.volumeChangeTable, parameters.volumeChangeResult = change.table, result.transform
            # Unlike the new volume, this view has a transparent background.
            parameters.view, parameters.nonlinearOnly = View.JACOBIAN, parameters.excludeAffine
        self.bar.showMessage(_("Added {name} to the scene.").format(name=change.logJacobian.GetName()))
