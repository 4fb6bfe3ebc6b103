"""The part of the Result section that displays the deformation and the key-point matches."""

from __future__ import annotations

import slicer

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.Deformation import DeformationDisplay
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import createTimer
from ISARegistrationLib.Scene import Nodes
from ISARegistrationLib.Scene.Result import Result


class DeformationControls:
    def __init__(self, section: Section) -> None:
        self._section = section
        self.display = DeformationDisplay()
        self._resetCameraTimer = createTimer(slicer.util.resetThreeDViews)
        for checkBox in (section.ui.deformationIn3DCheckBox, section.ui.matchesShownCheckBox):
            checkBox.clicked.connect(lambda checked: self._resetCameraTimer.start() if checked else None)

    def updateGuiFromParameters(self) -> None:
        parameters, ui = self._section.parameters, self._section.ui
        result = parameters.getResult()
        for widget in (
            ui.deformationSpacingSliderLabel,
            ui.deformationSpacingSlider,
            ui.deformationIn3DCheckBox,
        ):
            widget.visible = parameters.deformationShown
        ui.nonlinearOnlyCheckBox.visible = parameters.deformationShown or parameters.view.hasNonlinearOnly
        ui.matchesShownCheckBox.enabled = bool(result and result.matches)

        # Both are in the template's space, so they are hidden while a layout shows the subject.
        isUserLayout = Views.getCurrentLayout() is None
        for other in Result.getAll():
            if other.matches:
                isSelected = parameters.matchesShown and other.transform is parameters.result
                other.matches.SetDisplayVisibility(isUserLayout and isSelected)
        transform, template = self._section.logic.preview
        if not Nodes.isPresent(transform):
            transform, template = (result.transform, result.template) if result else (None, None)
        if isUserLayout and parameters.deformationShown and template and template.GetImageData():
            self.display.show(transform, template, parameters.createDeformationOptions())
        else:
            self.display.hide()

    def reset(self) -> None:
        self.display.hide()
