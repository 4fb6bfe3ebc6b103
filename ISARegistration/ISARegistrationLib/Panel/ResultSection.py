"""Inspecting a result: views, maps, the quality table, and the comparison with another result."""

from __future__ import annotations

import qt
import slicer

from isareg.errors import IsaregError
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.Comparison import Comparison, View, ViewRequest
from ISARegistrationLib.Display.ComparisonTable import ComparisonTable
from ISARegistrationLib.Panel.DeformationControls import DeformationControls
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.ScoreControls import ScoreControls
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import createTimer, setOptionalText, showTable
from ISARegistrationLib.Scene import Keys
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks import Evaluation, ExtraOutputs
from ISARegistrationLib.Translation import _

_FLICKER_INTERVAL_MILLISECONDS = 500
_BUTTON_OUTPUTS = ("inverse", "jacobian", "displacement")


class ResultSection(Section):
    """Changes the slice views only when its own parameters change, so that the user's changes persist."""

    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Result")
        self.deformation, self.scores = DeformationControls(self), ScoreControls(self)
        self.comparison, self._comparisonTable = Comparison(), ComparisonTable()
        self.flickerTimer = createTimer(self.comparison.toggleForeground, _FLICKER_INTERVAL_MILLISECONDS)
        self._fitTimer = createTimer(self.comparison.fitViews)  # fires once the new views have their size
        self._shownRequest: ViewRequest | None = None
        self._shownManualTransform: slicer.vtkMRMLTransformNode | None = None
        self._displayError = ""
        self.mapBar, self.outputsBar = JobBar(self.ui.mapBar, logic), JobBar(self.ui.outputsBar, logic)
        self._isMapMissing = self._isMapRequested = False  # for the request on display
        self.ui.addOutputsButton.clicked.connect(self._addExtraOutputs)
        self._observer = slicer.util.VTKObservationMixin()
        for selector in (self.ui.resultSelector, self.ui.comparedResultSelector):
            selector.addAttribute("vtkMRMLTransformNode", Keys.RESULT_ATTRIBUTE, Keys.RESULT_FORMAT_VERSION)
        self.ui.deleteButton.clicked.connect(self._deleteResult)
        logic.resultListeners.append(self._onNewResult)

    def updateGuiFromParameters(self) -> None:
        parameters, ui = self.parameters, self.ui
        self._selectValidResult()
        result, compared = parameters.getResult(), Result.fromTransform(parameters.comparedResult)
        self._observer.removeObservers()
        for node in filter(None, (result.transform, result.volume) if result else ()):
            self._observer.addObserver(node, node.TransformModifiedEvent, self.logic.requestGuiUpdate)
        self._updateViews(parameters.createViewRequest())
        self._requestMissingMap(parameters.createViewRequest())
        error = Evaluation.getRegisteredPairError(result)
        if result and not error and not ExtraOutputs.listMissingOutputs(result, _BUTTON_OUTPUTS):
            error = _("They are in the result's folder in the Data module.")
        self.updateJobButton(ui.addOutputsButton, error)
        view = parameters.view
        ui.viewComboBox.enabled = result is not None
        ui.beforeCheckBox.enabled = result is not None and view.hasBefore
        ui.opacitySlider.enabled = result is not None and view.hasOpacity
        ui.comparedResultSelector.visible = ui.comparedResultSelectorLabel.visible = len(Result.getAll()) > 1
        self.updateJobButton(ui.deleteButton, "" if result else _("Register a pair first."))
        try:
            setOptionalText(ui.verdict, self._getStatusText(result) if result else "")
            showTable(ui.qualityTable, self._comparisonTable.getTable(result, compared))
        except IsaregError as error:
            setOptionalText(ui.verdict, str(error))
            showTable(ui.qualityTable, None)
        self.deformation.updateGuiFromParameters()
        self.scores.updateGuiFromParameters()

    def releaseViews(self) -> None:
        if self.parameters.view in (View.FLICKER, View.SIDE_BY_SIDE):
            self._revertToFade()

    def reset(self) -> None:
        self.flickerTimer.stop()
        self._observer.removeObservers()
        self.comparison.clear()
        self._comparisonTable.clear()
        self.deformation.reset()
        for bar in (self.scores.bar, self.scores.pageBar, self.mapBar, self.outputsBar):
            bar.clear()
        self._shownRequest, self._isMapMissing = None, False

    def _onNewResult(self, result: Result, expand: bool) -> None:
        self.widget.collapsed &= not expand
        self._showRequest(self.parameters.createViewRequest())
        self.scores.scoreNewResult(result)

    def _selectValidResult(self) -> None:
        """Replace a selection that is no result by the one on display, or else by the newest."""
        parameters, results = self.parameters, Result.getAll()
        if parameters.getResult() is None:
            transforms = [result.transform for result in results]
            shown = self._shownRequest.transform if self._shownRequest else None
            if transforms and shown is None:
                self._shownRequest = None  # a script has added it with show=False
            parameters.result = shown if shown in transforms else transforms[-1] if transforms else None

    def _getStatusText(self, result: Result) -> str:
        error = self.parameters.createViewRequest().getValidationError() or self._displayError
        sentences = [error] if error else [*result.report.warnings, *result.report.guide_remarks]
        if manualTransform := result.manualTransform:
            message = _("Views, Carry and Score include {name}. Click Score to update the table's scores.")
            sentences.append(message.format(name=manualTransform.GetName()))
        return " ".join(sentences)

    def _updateViews(self, request: ViewRequest) -> None:
        layout, result = Views.getCurrentLayout(), self.parameters.getResult()
        if self._shownRequest is None:
            # A loaded scene has restored the fade. Other views are made of nodes that scenes do not save.
            self._shownRequest, self._shownManualTransform = request, None
            if not request.view.hasOpacity or request.getMissingMap():
                self._revertToFade()
            elif request.view is not View.FADE:
                self._showRequest(request)
        elif request != self._shownRequest or (
            result and result.manualTransform is not self._shownManualTransform
        ):
            if request.view is not self._shownRequest.view and layout in Views.GUIDE_LAYOUTS:
                Views.leaveLayout()
            self._showRequest(request)
        elif self._isMapMissing != bool(request.getMissingMap()):
            self._showRequest(request, closeFeatureViews=False)
        elif request.opacity != self._shownRequest.opacity:
            self._shownRequest = request
            self.comparison.setOpacity(request.opacity)
        elif request.view is View.FLICKER and layout:
            self._revertToFade()
        elif (
            request.view is View.SIDE_BY_SIDE
            and layout is not Views.Layout.BEFORE_AND_AFTER
            and not request.getValidationError()
        ):
            self._revertToFade()  # the user or the feature maps have changed the layout

    def _requestMissingMap(self, request: ViewRequest) -> None:
        """Compute the map that the user's views lack. If that job fails or is cancelled, show the fade."""
        if not (name := request.getMissingMap()) or self.logic.panelJob or Views.getCurrentLayout():
            return
        if self._isMapRequested:
            self._revertToFade()
            return
        self._isMapRequested = True
        result, device = Result(request.transform), self.parameters.device
        self.mapBar.startJob(lambda: self.logic.addExtraOutputs(result, [name], device), needsTorch=True)

    def _addExtraOutputs(self) -> None:
        if result := self.parameters.getResult():
            message = _("Added the inverse, the Jacobian and the displacement to the result's folder.")
            self.outputsBar.startJob(
                lambda: self.logic.addExtraOutputs(result, _BUTTON_OUTPUTS),
                lambda _result: self.outputsBar.showMessage(message),
            )

    def _revertToFade(self) -> None:
        self.parameters.view = View.FADE
        self._showRequest(self.parameters.createViewRequest(), closeFeatureViews=False)

    def _showRequest(self, request: ViewRequest, closeFeatureViews: bool = True) -> None:
        parameters, result = self.parameters, Result.fromTransform(request.transform)
        if self._shownRequest and self._shownRequest.transform is not request.transform:
            self.mapBar.clearMessage()
            self.outputsBar.clearMessage()
        self._shownRequest, self._displayError = request, ""
        self._shownManualTransform = result.manualTransform if result else None
        self._isMapMissing, self._isMapRequested = bool(request.getMissingMap()), False
        self.flickerTimer.stop()
        if result is None or request.getValidationError():
            self.comparison.clear()
            if result and result.template:  # the views must not keep showing another result
                Views.showInUserViews(result.template, None, request.opacity)
            return
        if closeFeatureViews and Views.getCurrentLayout() in Views.FEATURE_LAYOUTS:
            Views.leaveLayout()
        annotations = parameters.getAnnotations() if parameters.getResultOfPair() else ([], [])
        try:
            # WaitCursor processes events, which takes longer than showing the fade.
            with slicer.util.WaitCursor(request.view is not View.FADE):
                self.comparison.show(request, *annotations)
        except IsaregError as error:
            self._displayError = str(error)
            return
        if request.view is View.FLICKER:
            self.flickerTimer.start()
        elif request.view is View.SIDE_BY_SIDE:
            self._fitTimer.start()

    def _deleteResult(self) -> None:
        if result := self.parameters.getResult():
            question = _("Delete {name} with its registered volume and the rest of its folder?")
            if slicer.util.confirmOkCancelDisplay(
                question.format(name=result.transform.GetName()), textFormat=qt.Qt.PlainText
            ):
                self.logic.removeResult(result)
