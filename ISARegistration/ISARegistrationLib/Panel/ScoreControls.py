"""The part of the Result section that scores against labels and landmarks, and saves the quality page."""

from __future__ import annotations

from pathlib import Path

import qt

from isareg.report import Report
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks import Evaluation
from ISARegistrationLib.Tasks.Evaluation import NodePair
from ISARegistrationLib.Translation import _


class ScoreControls:
    def __init__(self, section: Section) -> None:
        self._section = section
        self.bar = JobBar(section.ui.jobBar, section.logic)
        self._groundTruth: tuple[NodePair, NodePair] = (None, None), (None, None)  # labels, landmarks
        self._groundTruthVolumes: NodePair = None, None
        section.ui.evaluateButton.clicked.connect(self._startEvaluation)
        self.pageBar = JobBar(section.ui.pageBar, section.logic)
        section.ui.savePageButton.clicked.connect(self._savePage)

    def updateGuiFromParameters(self) -> None:
        parameters = self._section.parameters
        groundTruth = (
            (parameters.templateLabels, parameters.subjectLabels),
            (parameters.templateLandmarks, parameters.subjectLandmarks),
        )
        if groundTruth != self._groundTruth:
            self._groundTruth, self._groundTruthVolumes = (
                groundTruth,
                (parameters.template, parameters.subject),
            )
        error = Evaluation.getValidationError(parameters.getResult(), *groundTruth)
        self._section.updateJobButton(self._section.ui.evaluateButton, error)
        error = Evaluation.getValidationError(parameters.getResult(), *groundTruth, needsGroundTruth=False)
        self._section.updateJobButton(self._section.ui.savePageButton, error)

    def scoreNewResult(self, result: Result) -> None:
        """Add the Jacobian's metrics to `result`, and scores if ground truth was chosen for its pair."""
        isSamePair = self._groundTruthVolumes == (result.template, result.subject)
        if isSamePair and not Evaluation.getValidationError(result, *self._groundTruth):
            self._startEvaluation()
        elif result.report.folded_share is None:
            self.bar.startJob(lambda: self._section.logic.evaluate(result))

    def _startEvaluation(self) -> None:
        if result := self._section.parameters.getResult():
            self.bar.startJob(
                lambda: self._section.logic.evaluate(result, *self._groundTruth), self._onScored
            )

    def _savePage(self) -> None:
        dialog = qt.QFileDialog(self._section.widget, _("Save the quality page"), "", _("Pages (*.html)"))
        dialog.acceptMode, dialog.defaultSuffix = qt.QFileDialog.AcceptSave, "html"
        dialog.selectFile("quality.html")
        paths = dialog.selectedFiles() if dialog.exec() else ()
        dialog.deleteLater()
        if paths and (result := self._section.parameters.getResult()):
            self.pageBar.startJob(
                lambda: self._section.logic.saveQualityPage(result, paths[0], *self._groundTruth),
                self._onPageSaved,
            )

    def _onPageSaved(self, path: Path) -> None:
        self.pageBar.showMessage(_("Saved {path}.").format(path=path))

    def _onScored(self, report: Report) -> None:
        self.bar.showMessage(" ".join(report.notes))
