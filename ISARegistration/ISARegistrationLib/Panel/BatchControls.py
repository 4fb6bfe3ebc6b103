"""The part of the Cohort section that runs a batch and lists its subjects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import qt

from isareg.cohort.outcomes import COLUMNS, PAGE_NAME, Outcome
from ISARegistrationLib.Cohort import Cohort
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import chooseDirectory, parseTypedPath
from ISARegistrationLib.Tasks import Batch
from ISARegistrationLib.Tasks.Export import getAbsolutePath
from ISARegistrationLib.Translation import _


class BatchControls:
    def __init__(self, section: Section, getCohort: Callable[[], Cohort]) -> None:
        self._section, self._getCohort, ui = section, getCohort, section.ui
        self.bar = JobBar(ui.batchBar, section.logic)
        self.outcomes: list[Outcome] = []
        self._listedStamp: object = None
        ui.outcomesTable.columnCount = len(COLUMNS)
        ui.outcomesTable.setHorizontalHeaderLabels(list(COLUMNS))
        ui.outcomesTable.verticalHeader().visible = False
        ui.outcomesTable.cellClicked.connect(lambda row, _column: self._loadOutcome(self.outcomes[row]))
        ui.batchDirectoryButton.clicked.connect(lambda: chooseDirectory(ui.batchDirectoryLineEdit))
        ui.batchButton.clicked.connect(self._startBatch)
        ui.pageButton.clicked.connect(
            lambda: qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(self._pagePath))
        )

    @property
    def directory(self) -> str:
        return parseTypedPath(self._section.parameters.batchDirectory)

    @property
    def _pagePath(self) -> str:
        return getAbsolutePath(Path(self.directory, PAGE_NAME))

    def updateGuiFromParameters(self) -> None:
        parameters, ui = self._section.parameters, self._section.ui
        error = parameters.getOptionsError() or Batch.getValidationError(
            parameters.createRequest(), self._getCohort(), self.directory, parameters.templateLabels
        )
        self._section.updateJobButton(ui.batchButton, error)
        if (stamp := Batch.getIndexStamp(self.directory)) != self._listedStamp:
            self._listedStamp, self.outcomes = stamp, Batch.readSortedOutcomes(self.directory)
            self._fillTable(ui.outcomesTable)
        ui.outcomesTable.visible = bool(self.outcomes)
        ui.pageButton.visible = bool(self.outcomes) and Path(self._pagePath).exists()

    def _fillTable(self, table: qt.QTableWidget) -> None:
        table.rowCount = len(self.outcomes)
        for row, outcome in enumerate(self.outcomes):
            for column, text in enumerate(outcome.format_cells()):
                table.setItem(row, column, qt.QTableWidgetItem(text))
        table.resizeColumnsToContents()

    def _startBatch(self) -> None:
        logic, parameters = self._section.logic, self._section.parameters
        request = parameters.createRequest()
        settings = {
            name: getattr(request, name) for name in ("options", "model", "templateMask", "templateContrasts")
        }
        createJob = partial(
            logic.batch,
            request.template,
            self._getCohort(),
            self.directory,
            templateLabels=parameters.templateLabels,
            **settings,
        )
        self.bar.startJob(createJob, self._onBatchFinished, needsTorch=True)
        if logic.panelJob:
            # Fills the table as subjects finish.
            logic.panelJob.listeners.append(lambda _job: self.updateGuiFromParameters())

    def _onBatchFinished(self, outcomes: list[Outcome]) -> None:
        failed, doubtful = (sum(o.status == status for o in outcomes) for status in ("failed", "doubtful"))
        message = _("{count} subjects: {failed} failed, {doubtful} doubtful. Click a row to load its result.")
        message = message.format(count=len(outcomes), failed=failed, doubtful=doubtful)
        if self._section.parameters.templateLabels and not any(
            o.report and o.report.labels for o in outcomes
        ):
            message += " " + _("None was scored: name the subjects' label files in a table's labels column.")
        self.bar.showMessage(message, bool(failed or doubtful))

    def _loadOutcome(self, outcome: Outcome) -> None:
        logic = self._section.logic
        if not logic.panelJob:
            self.bar.startJob(
                lambda: logic.loadOutcome(self.directory, outcome, withExtraOutputs=False),
                partial(logic.announceResult, expand=False),
            )
