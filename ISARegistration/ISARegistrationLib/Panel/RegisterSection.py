"""The template and subject selectors, and the Register button."""

from __future__ import annotations

import time

import slicer

from ISARegistrationLib import Example
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.Comparison import View
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import setOptionalText
from ISARegistrationLib.Scene import Nodes
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Translation import _


class RegisterSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Register")
        self.bar = JobBar(self.ui.jobBar, logic)
        self._knownVolumes: list[slicer.vtkMRMLVolumeNode] = []
        self._startTime = 0.0
        self.ui.registerButton.clicked.connect(self._startRegistration)
        self.ui.exampleButton.clicked.connect(self._loadExample)

    def updateGuiFromParameters(self) -> None:
        self._selectNewVolumes()
        parameters, ui = self.parameters, self.ui
        self.hideByproducts(ui.templateSelector, parameters.template)
        self.hideByproducts(ui.subjectSelector, parameters.subject)
        error = parameters.getOptionsError() or parameters.createGuidedRequest().getValidationError()
        isGuided = parameters.guidesSteerRegister and not parameters.createGuides().isEmpty
        ui.registerButton.text = _("Register with guides") if isGuided else _("Register")
        reason = self.updateJobButton(ui.registerButton, error)
        setOptionalText(ui.reason, "" if self.bar.isBusy else reason)
        ui.exampleButton.visible = not (parameters.template and parameters.subject)

    def reset(self) -> None:
        self._knownVolumes = []
        self.bar.clear()

    def _selectNewVolumes(self) -> None:
        """Fill an empty selector with each new volume once, so that the user can still clear a selector."""
        parameters, volumes = self.parameters, Nodes.getInputVolumes()
        for volume in volumes:
            if volume not in (*self._knownVolumes, parameters.template, parameters.subject):
                if parameters.template is None:
                    parameters.template = volume
                elif parameters.subject is None:
                    parameters.subject = volume
        self._knownVolumes = volumes

    def _startRegistration(self) -> None:
        # The preview needs the user's views, without a flicker or an overlay.
        self.parameters.view = View.FADE
        Views.leaveLayout()
        request = self.parameters.createGuidedRequest()
        self.bar.startJob(
            lambda: self.logic.runPreviewedRequest(request), self._onRegistered, needsTorch=True
        )
        self._startTime = time.monotonic()

    def _onRegistered(self, result: Result) -> None:
        timing = _("Registered in {seconds:.1f} s.").format(seconds=time.monotonic() - self._startTime)
        self.bar.showReport(result.report, timing)
        self.logic.announceResult(result)

    def _loadExample(self) -> None:
        parameters = self.parameters
        with slicer.util.WaitCursor():
            template, subject = Example.load()
        parameters.template, parameters.templateLabels = template
        parameters.subject, parameters.subjectLabels = subject
        slicer.util.setSliceViewerLayers(
            parameters.template, parameters.subject, foregroundOpacity=0.5, fit=True
        )
