"""The base class of the panel's sections."""

from __future__ import annotations

import html

import qt
import slicer

from ISARegistrationLib.Panel.Bindings import createBindings
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Panel.Widgets import hideNodes, loadForm
from ISARegistrationLib.Scene import Ownership
from ISARegistrationLib.Translation import _


class Section:
    """The form `formName`, bound to the parameters. A section knows `logic` and no other section."""

    def __init__(self, logic: DesktopLogic, formName: str) -> None:
        self.logic = logic
        self.widget = loadForm(formName)
        # Otherwise a panel that scrolls squeezes a section whose messages have wrapped.
        self.widget.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Minimum)
        self.ui = slicer.util.childWidgetVariables(self.widget)
        # Bindings set the selectors' node types, which `addAttribute` needs and the scene should find set.
        self.bindings = createBindings(self.widget)
        for selector in slicer.util.findChildren(self.widget, className="qMRML*NodeComboBox"):
            selector.setMRMLScene(slicer.mrmlScene)
        self._toolTips = {
            button.objectName: button.toolTip for button in self.widget.findChildren(qt.QPushButton)
        }

    @property
    def parameters(self) -> Parameters:
        return self.logic.parameters

    def updateGuiFromParameters(self) -> None:
        """Called after the parameters, the scene, the layout or the running job have changed."""

    def releaseViews(self) -> None:
        """Restore the user's layout. Called when the module is left."""

    def reset(self) -> None:
        """Drop all state that belongs to the scene. Called when it is replaced or the module is unloaded."""

    def updateJobButton(self, button: qt.QPushButton, validationError: str) -> str:
        """Enable `button`, or disable it with the reason as its tooltip. Return the reason."""
        reason = validationError or (_("Another job is running.") if self.logic.panelJob else "")
        button.enabled = not reason
        # A tooltip that starts with a node's name could be parsed as rich text.
        button.toolTip = f"<p>{html.escape(reason)}</p>" if reason else self._toolTips[button.objectName]
        return reason

    def hideByproducts(
        self, selector: slicer.qMRMLNodeComboBox, *selectedNodes: slicer.vtkMRMLNode | None
    ) -> None:
        """Omit results' nodes and feature maps from `selector`, except `selectedNodes`."""
        hideNodes(selector, [node for node in Ownership.getByproducts() if node not in selectedNodes])
