"""Connects the widgets of a form to the parameters that their `SlicerParameterName` properties name."""

from __future__ import annotations

import qt

from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Scene.ParameterFields import BoolField, ChoiceField, NodeField, NumberField


class Binding:
    """Writes the user's changes of `widget` to the parameter `name`. `updateWidget` does the reverse."""

    def __init__(self, widget: qt.QWidget, name: str) -> None:
        self._widget, self._name, self._field = widget, name, vars(Parameters)[name]
        self.parameters: Parameters | None = None
        self._isUpdating = False
        match self._field:
            case NodeField():
                widget.nodeTypes = list(self._field.classNames)
                widget.currentNodeChanged.connect(self._onNodeSelected)
                # Switching between two nodes of the same name emits no currentNodeChanged.
                widget.connect("nodeActivated(vtkMRMLNode*)", self._onNodeSelected)
            case ChoiceField():
                choices = list(self._field.labels)
                widget.addItems(list(self._field.labels.values()))
                widget.connect("currentIndexChanged(int)", lambda index: self._setParameter(choices[index]))
            case NumberField():
                widget.minimum, widget.maximum = self._field.minimum, self._field.maximum
                if isinstance(self._field.default, int) and widget.inherits("ctkSliderWidget"):
                    widget.decimals = 0
                widget.valueChanged.connect(
                    lambda value: self._setParameter(type(self._field.default)(value))
                )
            case BoolField():
                widget.toggled.connect(self._setParameter)
            case _:
                widget.textChanged.connect(self._setParameter)

    def updateWidget(self) -> None:
        if self.parameters is None:
            return
        widget, value = self._widget, getattr(self.parameters, self._name)
        self._isUpdating = True
        try:
            match self._field:
                case NodeField():
                    if widget.currentNode() is not value:
                        widget.setCurrentNode(value)
                case ChoiceField():
                    widget.currentIndex = list(self._field.labels).index(value)
                case NumberField():
                    widget.value = value
                case BoolField():
                    widget.checked = value
                case _ if widget.text != value:  # an assignment would move the cursor
                    widget.text = value
        finally:
            self._isUpdating = False

    def _onNodeSelected(self, node: object) -> None:
        self._setParameter(node)

    def _setParameter(self, value: object) -> None:
        if self.parameters is not None and not self._isUpdating:
            setattr(self.parameters, self._name, value)


def createBindings(form: qt.QWidget) -> list[Binding]:
    names = {widget: widget.property("SlicerParameterName") for widget in form.findChildren(qt.QWidget)}
    return [Binding(widget, name) for widget, name in names.items() if name]
