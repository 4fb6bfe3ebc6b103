"""Mapping other nodes through the selected result."""

from __future__ import annotations

import slicer

from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Scene import Keys
from ISARegistrationLib.Tasks import Carrying
from ISARegistrationLib.Translation import _

_INTERPOLATION_MESSAGES = {
    "nearest": _("It was resampled as a label map, by nearest neighbour."),
    "linear": _("It was resampled as an image, by linear interpolation."),
}


class CarrySection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Carry")
        self.bar = JobBar(self.ui.jobBar, logic)
        self.ui.toTemplateButton.clicked.connect(lambda: self._startCarrying(toTemplate=True))
        self.ui.toSubjectButton.clicked.connect(lambda: self._startCarrying(toTemplate=False))

    def updateGuiFromParameters(self) -> None:
        result, node = self.parameters.getResult(), self.parameters.carried
        self.updateJobButton(self.ui.toTemplateButton, Carrying.getValidationError(result, node, True))
        self.updateJobButton(self.ui.toSubjectButton, Carrying.getValidationError(result, node, False))

    def reset(self) -> None:
        self.bar.clear()

    def _startCarrying(self, toTemplate: bool) -> None:
        if result := self.parameters.getResult():
            self.bar.startJob(
                lambda: self.logic.carry(result, self.parameters.carried, toTemplate), self._onCarried
            )

    def _onCarried(self, copy: slicer.vtkMRMLNode) -> None:
        message = _("Added {name} to the scene.").format(name=copy.GetName())
        interpolation = _INTERPOLATION_MESSAGES.get(copy.GetAttribute(Keys.INTERPOLATION_ATTRIBUTE), "")
        self.bar.showMessage(f"{message} {interpolation}".strip())
