"""The registration's options and optional inputs. The choices and tooltips come from the engine."""

from __future__ import annotations

from dataclasses import fields
from functools import partial

import ctk
import slicer

from isareg.options import STAGES, Options
from ISARegistrationLib import Labels
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import SEGMENT_EVENTS, parseTypedPath
from ISARegistrationLib.Scene.Keys import SIDES
from ISARegistrationLib.Translation import _


class SettingsSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Settings")
        ui, helpTexts = self.ui, {field.name: field.metadata["help"] for field in fields(Options)}
        for name in ("preset", "regularization", "contrast", "device"):
            getattr(ui, f"{name}ComboBox").toolTip = helpTexts[name]
        ui.smoothnessSlider.toolTip = helpTexts["smoothness"]
        for stage in STAGES:
            getattr(ui, f"{stage}CheckBox").toolTip = helpTexts["stages"]
        ui.pythonPath.filters = ctk.ctkPathLineEdit.Files
        ui.pythonPath.currentPath = self.logic.externalPython
        ui.pythonPath.currentPathChanged.connect(self._setExternalPython)
        for side in SIDES:
            getattr(ui, f"{side}SegmentComboBox").connect(
                "activated(int)", partial(self._selectSegment, side)
            )
        self._maskObserver = slicer.util.VTKObservationMixin()

    def updateGuiFromParameters(self) -> None:
        parameters = self.parameters
        self.ui.smoothnessSlider.enabled = parameters.deformable
        self._updateTitle()
        self.hideByproducts(self.ui.templateContrastSelector, parameters.templateContrast)
        self.hideByproducts(self.ui.subjectContrastSelector, parameters.subjectContrast)
        self._maskObserver.removeObservers()
        for side in SIDES:
            mask, selected = getattr(parameters, f"{side}Mask"), getattr(parameters, f"{side}Segment")
            self._listSegments(side, mask, selected)

    def reset(self) -> None:
        self._maskObserver.removeObservers()

    def _updateTitle(self) -> None:
        """List the selected inputs in the title, so that they stay visible while the section is collapsed."""
        parameters = self.parameters
        inputs = {
            _("mask"): parameters.templateMask or parameters.subjectMask,
            _("initial transform"): parameters.initialTransform,
            _("second contrast"): parameters.templateContrast or parameters.subjectContrast,
        }
        selected = ", ".join(name for name, node in inputs.items() if node)
        self.widget.text = _("Settings ({selected})").format(selected=selected) if selected else _("Settings")

    def _listSegments(self, side: str, mask: slicer.vtkMRMLNode | None, selected: str) -> None:
        comboBox, names = getattr(self.ui, f"{side}SegmentComboBox"), Labels.getSegmentNames(mask)
        comboBox.visible = bool(names)
        getattr(self.ui, f"{side}MaskExcludedCheckBox").visible = mask is not None
        if selected and selected not in names:
            setattr(self.parameters, f"{side}Segment", "")
        comboBox.clear()
        for key, name in {"": _("All segments"), **names}.items():
            comboBox.addItem(name, key)
        comboBox.currentIndex = max(comboBox.findData(selected), 0)
        for event in SEGMENT_EVENTS if mask else ():
            if not self._maskObserver.hasObserver(mask, event, self.logic.requestGuiUpdate):
                self._maskObserver.addObserver(mask, event, self.logic.requestGuiUpdate)

    def _setExternalPython(self, path: str) -> None:
        self.logic.externalPython = parseTypedPath(path)

    def _selectSegment(self, side: str, index: int) -> None:
        setattr(self.parameters, f"{side}Segment", getattr(self.ui, f"{side}SegmentComboBox").itemData(index))
