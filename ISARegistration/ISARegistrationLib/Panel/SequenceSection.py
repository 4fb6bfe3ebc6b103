"""Registering the frames of a sequence to one of them or to their mean."""

from __future__ import annotations

from dataclasses import asdict

import slicer

from ISARegistrationLib.Display.Plot import plotMotion
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.PlotView import PlotView
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import showTable
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Tasks import Sequences
from ISARegistrationLib.Translation import _

_PLOT_HEIGHT_PIXELS = 240


class SequenceSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Sequence")
        self.bar = JobBar(self.ui.jobBar, self.logic)
        self._observer = slicer.util.VTKObservationMixin()
        self.plotView = PlotView(self.ui.plot, _PLOT_HEIGHT_PIXELS)
        self._plottedTable: slicer.vtkMRMLTableNode | None = None
        self.ui.sequenceButton.clicked.connect(
            lambda: self.bar.startJob(
                self._createJob, self._onRegistered, needsTorch=not self.parameters.rigidMotionOnly
            )
        )

    def updateGuiFromParameters(self) -> None:
        parameters = self.parameters
        self._observer.removeObservers()
        if parameters.sequence:
            self._observer.addObserver(parameters.sequence, "ModifiedEvent", self.logic.requestGuiUpdate)
        self.ui.fixedFrameSlider.enabled = parameters.sequence is not None and not parameters.registerToMean
        self.ui.fixedFrameSlider.maximum = (
            max(parameters.sequence.GetNumberOfDataNodes() - 1, 1) if parameters.sequence else 1
        )
        self.updateJobButton(
            self.ui.sequenceButton,
            Sequences.getValidationError(parameters.sequence, self._getReference())
            or ("" if parameters.rigidMotionOnly else parameters.getOptionsError()),
        )
        table = parameters.motionTable
        showTable(self.ui.motionTable, table, isWide=True)
        if table is not self._plottedTable:
            self._plottedTable = table
            self.plotView.clear()
            if plot := table and plotMotion(table):
                self.plotView.showPlot(plot)

    def reset(self) -> None:
        self._observer.removeObservers()
        self.bar.clear()
        self.plotView.clear()
        self._plottedTable = None

    def _getReference(self) -> Sequences.Reference:
        return "mean" if self.parameters.registerToMean else self.parameters.fixedFrame

    def _createJob(self) -> Job:
        parameters = self.parameters
        if parameters.rigidMotionOnly:
            return self.logic.registerSequence(parameters.sequence, self._getReference(), stages=("rigid",))
        return self.logic.registerSequence(
            parameters.sequence, self._getReference(), parameters.model, **asdict(parameters.getOptions())
        )

    def _onRegistered(self, result: Sequences.SequenceResult) -> None:
        self.parameters.motionTable = result.table
        slicer.util.setSliceViewerLayers(background=result.proxyVolume, foreground=None)
        if frames := ", ".join(map(str, result.doubtfulFrames)):
            self.bar.showMessage(
                _("These frames probably failed: {frames}.").format(frames=frames), isWarning=True
            )
        else:
            self.bar.showMessage(
                _("Added {name}. Play it with the sequence toolbar.").format(name=result.volumes.GetName())
            )
