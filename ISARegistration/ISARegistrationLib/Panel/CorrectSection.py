"""Checking a result by its estimated error, and correcting it by guides."""

from __future__ import annotations

import time

import qt
import slicer

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.GuideView import GuideView
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.GuideEditor import GuideEditor
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.RegionControls import RegionControls
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import SEGMENT_EVENTS, createTimer, setListItems, setOptionalText
from ISARegistrationLib.Scene.GuidePoints import GuidePair, PairStatus
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Scene.Validation import getPairError
from ISARegistrationLib.Tasks.Proposals import Proposal
from ISARegistrationLib.Translation import _

_EDIT_DEBOUNCE_MILLISECONDS = 150  # dragging a point modifies it at every mouse move


class CorrectSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Correct")
        ui = self.ui
        self.regions = RegionControls(self)
        self.proposalBar, self.bar = JobBar(ui.proposalBar, logic), JobBar(ui.jobBar, logic)
        self.view: GuideView | None = None
        self._editor: GuideEditor | None = None
        self._observer = slicer.util.VTKObservationMixin()
        self._editTimer = createTimer(logic.requestGuiUpdate)
        self._editTimer.interval = _EDIT_DEBOUNCE_MILLISECONDS
        self._fitTimer = createTimer(self._fitViews)  # fires once the new views have their size
        self._startTime = 0.0
        ui.viewsButton.clicked.connect(lambda checked: self._openViews() if checked else self._closeViews())
        ui.addPairButton.clicked.connect(self._addPair)
        ui.acceptButton.clicked.connect(self._acceptPartner)
        ui.placePartnerButton.clicked.connect(self._placePartner)
        ui.removePairButton.clicked.connect(self._removePair)
        ui.pairList.clicked.connect(self._showSelectedPair)
        ui.pairList.currentRowChanged.connect(self._requestUpdate)
        ui.segmentList.itemChanged.connect(self._onSegmentTicked)
        ui.refineButton.clicked.connect(self._startRefinement)
        ui.undoButton.clicked.connect(self._undoRefinement)

    @property
    def editor(self) -> GuideEditor:
        self._editor = self._editor or GuideEditor(self.parameters)
        return self._editor

    def updateGuiFromParameters(self) -> None:
        parameters, ui, editor = self.parameters, self.ui, self.editor
        parameters.selectGuidesOfPair()
        pairError = getPairError(parameters.template, parameters.subject)
        if self.view and (pairError or Views.getCurrentLayout() not in Views.GUIDE_LAYOUTS):
            self._closeViews()
        self._observeGuides()
        editor.updateLists()
        if self.view:
            self._updateViews(self.view)
            if not self.logic.panelJob and editor.claimPendingProposals():
                self._startProposals()
        self.regions.updateGuiFromParameters()
        ui.viewsButton.enabled = ui.addPairButton.enabled = not pairError
        ui.viewsButton.checked = self.view is not None
        self._updatePairControls()
        self._updateSegmentList()
        error = editor.getRefinementError()
        self.updateJobButton(ui.refineButton, error)
        setOptionalText(ui.instruction, editor.getInstruction() or ("" if self.logic.panelJob else error))
        result = parameters.getResult()
        isRefined = result and Result.fromTransform(result.previousTransform)
        self.updateJobButton(ui.undoButton, "" if isRefined else _("The selected result is no refinement."))

    def releaseViews(self) -> None:
        self._closeViews()
        self.regions.releaseViews()

    def reset(self) -> None:
        if self.view:
            self.view.close()
        self.regions.releaseViews()
        self._observer.removeObservers()
        self._editTimer.stop()
        self.view = self._editor = None
        for bar in (self.bar, self.proposalBar, self.regions.bar):
            bar.clear()

    def _requestUpdate(self, *_event: object) -> None:
        self._editTimer.start()

    def _observeGuides(self) -> None:
        parameters, observer = self.parameters, self._observer
        observer.removeObservers()
        for node in {parameters.templateGuidePoints, parameters.subjectGuidePoints} - {None}:
            for event in (node.PointModifiedEvent, node.PointPositionDefinedEvent, node.PointRemovedEvent):
                observer.addObserver(node, event, self._requestUpdate)
        for node in {parameters.templateGuideLabels, parameters.subjectGuideLabels} - {None}:
            for event in SEGMENT_EVENTS:
                observer.addObserver(node, event, self._requestUpdate)
        if self.view:
            interaction = slicer.app.applicationLogic().GetInteractionNode()
            observer.addObserver(interaction, interaction.InteractionModeChangedEvent, self._requestUpdate)

    def _openViews(self) -> None:
        if self.view is None:
            self.view = GuideView()
            with slicer.util.RenderBlocker():
                self._updateViews(self.view)
            self.logic.requestGuiUpdate()

    def _updateViews(self, view: GuideView) -> None:
        parameters = self.parameters
        result, annotations = parameters.getResultOfPair(), parameters.getAnnotations()
        if view.show(parameters.template, parameters.subject, result, annotations):
            self._fitTimer.start()

    def _fitViews(self) -> None:
        if self.view:
            self.view.fitViews()
            if self.regions.regions:
                self.regions.regions.showRegion()

    def _closeViews(self) -> None:
        if self.view:
            self.editor.stopPlacing()
            with slicer.util.RenderBlocker():
                self.view.close()
            self.view = None
            self.logic.requestGuiUpdate()

    def _updatePairControls(self) -> None:
        ui, lines = self.ui, self.editor.formatPairs()
        row = (
            len(lines) - 1 if len(lines) > ui.pairList.count else min(ui.pairList.currentRow, len(lines) - 1)
        )
        setListItems(ui.pairList, lines)
        if row != ui.pairList.currentRow:
            ui.pairList.setCurrentRow(row)
        pair = self._getSelectedPair()
        ui.acceptButton.enabled = pair is not None and pair.status is PairStatus.PROPOSED
        ui.removePairButton.enabled = pair is not None
        ui.placePartnerButton.enabled = pair is not None and not self.proposalBar.isBusy
        if not any(pair.status is not PairStatus.ACCEPTED for pair in self.editor.getPairs()):
            self.proposalBar.clearMessage()

    def _updateSegmentList(self) -> None:
        (names, error), widget = self.editor.getSegmentChoices(), self.ui.segmentList
        setOptionalText(self.ui.segmentStatus, error)
        wasBlocked = widget.blockSignals(True)
        setListItems(widget, list(names.values()))
        for row, key in enumerate(names):
            isTicked = key in self.parameters.guideSegments
            widget.item(row).setCheckState(qt.Qt.Checked if isTicked else qt.Qt.Unchecked)
        widget.blockSignals(wasBlocked)

    def _onSegmentTicked(self, _item: qt.QListWidgetItem) -> None:
        keys, widget = self.editor.getSegmentChoices()[0], self.ui.segmentList
        self.parameters.guideSegments = [
            key for row, key in enumerate(keys) if widget.item(row).checkState() == qt.Qt.Checked
        ]

    def _getSelectedPair(self) -> GuidePair | None:
        return dict(enumerate(self.editor.getPairs())).get(self.ui.pairList.currentRow)

    def _showSelectedPair(self, *_index: object) -> None:
        self._openViews()
        if pair := self._getSelectedPair():
            qt.QTimer.singleShot(0, lambda: GuideView.jumpToPair(pair))  # after the views have been fitted

    def _addPair(self) -> None:
        self.editor.startAddingPair()
        self._openViews()
        self.logic.requestGuiUpdate()

    def _acceptPartner(self) -> None:
        if (pair := self._getSelectedPair()) and (points := self.editor.points):
            points.acceptPartner(points.getOrAddPartner(pair))
            self.logic.requestGuiUpdate()

    def _placePartner(self) -> None:
        if pair := self._getSelectedPair():
            self._openViews()
            self.editor.startPlacingPartner(pair)
            self.logic.requestGuiUpdate()

    def _removePair(self) -> None:
        if (pair := self._getSelectedPair()) and (points := self.editor.points):
            self.editor.stopPlacing()
            points.removePair(pair)
            self.logic.requestGuiUpdate()

    def _startProposals(self) -> None:
        parameters = self.parameters
        self.proposalBar.startJob(
            lambda: self.logic.proposePartners(
                parameters.template,
                parameters.subject,
                (parameters.templateGuidePoints, parameters.subjectGuidePoints),
                parameters.getResultOfPair(),
                parameters.model,
                parameters.device,
            ),
            self._onProposed,
            needsTorch=True,
        )

    def _onProposed(self, proposals: list[Proposal]) -> None:
        if proposals and self.view:
            self.proposalBar.showMessage(proposals[-1].formatMessage(), proposals[-1].isAmbiguous)
            Views.jumpToPoint(Views.getSliceNode(Views.SUBJECT), proposals[-1].point)

    def _startRefinement(self) -> None:
        self.editor.stopPlacing()
        request = self.parameters.createRefinementRequest()
        self.bar.startJob(
            lambda: self.logic.runRequest(request, show=False), self._onRefined, needsTorch=True
        )
        self._startTime = time.monotonic()

    def _onRefined(self, result: Result) -> None:
        timing = _("Refined in {seconds:.1f} s.").format(seconds=time.monotonic() - self._startTime)
        self.bar.showReport(result.report, timing)
        self.logic.announceResult(result, expand=False)

    def _undoRefinement(self) -> None:
        if result := self.parameters.getResult():
            self.logic.undoRefinement(result)
            self.bar.clear()
