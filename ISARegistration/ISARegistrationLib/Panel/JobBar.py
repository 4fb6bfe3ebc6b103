"""Starts a job, and shows its progress with a Cancel button and then its final message."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import qt
import slicer

from isareg.errors import IsaregError
from isareg.report import Report
from ISARegistrationLib.Panel import Torch
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.Widgets import loadForm, setOptionalText
from ISARegistrationLib.Runtime.Job import Job, State


class JobBar:
    def __init__(self, container: qt.QWidget, logic: DesktopLogic) -> None:
        self._container, self._logic = container, logic
        form = loadForm("JobBar")
        container.layout().addRow(form)
        self.ui = slicer.util.childWidgetVariables(form)
        self.ui.icon.pixmap = form.style().standardIcon(qt.QStyle.SP_MessageBoxWarning).pixmap(20, 20)
        self.ui.cancelButton.clicked.connect(self._cancelJob)
        self.ui.detailsButton.clicked.connect(self._showDetails)
        self._job: Job | None = None
        self._details = ""
        self.clear()

    @property
    def isBusy(self) -> bool:
        return self._job is not None

    def startJob(
        self,
        createJob: Callable[[], Job],
        onResult: Callable[[Any], None] = lambda _result: None,
        needsTorch: bool = False,
    ) -> None:
        """Start the panel's job and show its progress. `onResult` receives its result if it succeeds."""
        logic = self._logic

        def onStep(job: Job) -> None:
            self._showProgress(job)
            if job.state is not State.RUNNING:
                logic.panelJob = None
                if job.state is State.FINISHED:
                    onResult(job.result)
                    if job.warnings:
                        self.showMessage(" ".join([self.ui.message.text, *job.warnings]), isWarning=True)
                logic.requestGuiUpdate()

        try:
            if needsTorch and not logic.externalPython:
                Torch.requireTorch()
            job = logic.panelJob = createJob()
        except IsaregError as error:
            self.showMessage(str(error), isWarning=True)
        else:
            job.listeners.append(onStep)
            self._showProgress(job)
        logic.requestGuiUpdate()

    def _showProgress(self, job: Job) -> None:
        if job.state is not State.RUNNING:
            self.showMessage(job.message, job.state is State.FAILED, job.details)
            return
        if job is not self._job:
            self.clear()
            self._job = job
            self._container.visible = self.ui.progressBar.visible = self.ui.cancelButton.visible = True
        progressBar, percent = self.ui.progressBar, round(100 * job.fraction)
        text = f"{job.stage[:1].upper()}{job.stage[1:]}  %p%"
        if (progressBar.value, progressBar.format) != (percent, text):
            # QProgressBar.setValue repaints at once. Re-enabling updates schedules one paint for all changes.
            progressBar.updatesEnabled = False
            progressBar.value, progressBar.format = percent, text
            progressBar.updatesEnabled = True

    def showMessage(self, message: str, isWarning: bool = False, details: str = "") -> None:
        self._job, self._details = None, details
        self.ui.progressBar.visible = self.ui.cancelButton.visible = False
        self.ui.icon.visible = isWarning
        self.ui.detailsButton.visible = bool(details)
        setOptionalText(self.ui.message, message)
        self._container.visible = bool(message)

    def showReport(self, report: Report, timing: str) -> None:
        """Show the warnings of a run's `report`, or else its `timing`, followed by the notes."""
        self.showMessage(" ".join([*(report.warnings or [timing]), *report.notes]), report.doubtful)

    def clearMessage(self) -> None:
        """Remove the final message of a job, but not the progress of a running one."""
        if not self.isBusy:
            self.clear()

    def clear(self) -> None:
        self.showMessage("")

    def _cancelJob(self) -> None:
        if self._job:
            self._job.cancel()

    def _showDetails(self) -> None:
        message = self.ui.message.text
        slicer.util.errorDisplay(message, detailedText=self._details, textFormat=qt.Qt.PlainText)
