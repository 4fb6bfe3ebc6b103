"""Joining and inverting transform nodes into one."""

from __future__ import annotations

import slicer

from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Tasks import Composition
from ISARegistrationLib.Translation import _


class ComposeSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Compose")
        self.bar = JobBar(self.ui.jobBar, logic)
        self.ui.composeButton.clicked.connect(
            lambda: self.bar.startJob(
                lambda: logic.compose(self._getChain(), self.parameters.composeReference), self._onComposed
            )
        )

    def updateGuiFromParameters(self) -> None:
        reference = self.parameters.composeReference
        self.hideByproducts(self.ui.composeReferenceSelector, reference)
        self.updateJobButton(
            self.ui.composeButton, Composition.getValidationError(self._getChain(), reference)
        )

    def reset(self) -> None:
        self.bar.clear()

    def _getChain(self) -> Composition.Chain:
        parameters = self.parameters
        steps = (
            (parameters.firstTransform, parameters.invertFirst),
            (parameters.secondTransform, parameters.invertSecond),
        )
        return [Composition.Inverse(node) if invert else node for node, invert in steps if node]

    def _onComposed(self, transform: slicer.vtkMRMLTransformNode) -> None:
        self.bar.showMessage(_("Added {name} to the scene.").format(name=transform.GetName()))
