"""Labelling a volume from atlases."""

from __future__ import annotations

from dataclasses import asdict

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import showTable
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Tasks import Atlases
from ISARegistrationLib.Translation import _


class AtlasSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Atlas")
        ui = self.ui
        self.bar = JobBar(ui.jobBar, logic)
        ui.addAtlasButton.clicked.connect(self._addAtlas)
        ui.removeAtlasButton.clicked.connect(self._removeAtlas)
        ui.atlasList.itemSelectionChanged.connect(logic.requestGuiUpdate)
        ui.segmentButton.clicked.connect(
            lambda: self.bar.startJob(self._createJob, self._onSegmented, needsTorch=True)
        )

    def updateGuiFromParameters(self) -> None:
        parameters, ui = self.parameters, self.ui
        self.hideByproducts(ui.atlasTargetSelector, parameters.atlasTarget)
        self.hideByproducts(ui.atlasVolumeSelector, parameters.atlasVolume)
        atlases, candidate = parameters.atlases, (parameters.atlasVolume, parameters.atlasLabels)
        texts = [f"{volume.GetName()}: {labels.GetName()}" for volume, labels in atlases]
        if texts != [ui.atlasList.item(row).text() for row in range(ui.atlasList.count)]:
            ui.atlasList.clear()
            ui.atlasList.addItems(texts)
        ui.atlasList.visible = bool(atlases)
        ui.addAtlasButton.enabled = all(candidate) and candidate not in atlases
        ui.removeAtlasButton.enabled = bool(ui.atlasList.selectedItems())
        self.updateJobButton(
            ui.segmentButton,
            Atlases.getValidationError(parameters.atlasTarget, atlases) or parameters.getOptionsError(),
        )
        showTable(ui.volumesTable, parameters.atlasTable)

    def reset(self) -> None:
        self.bar.clear()

    def _addAtlas(self) -> None:
        parameters = self.parameters
        parameters.atlases = [*parameters.atlases, (parameters.atlasVolume, parameters.atlasLabels)]

    def _removeAtlas(self) -> None:
        removedRow, atlases = self.ui.atlasList.currentRow, self.parameters.atlases
        self.parameters.atlases = [atlas for row, atlas in enumerate(atlases) if row != removedRow]

    def _createJob(self) -> Job:
        parameters = self.parameters
        return self.logic.segment(
            parameters.atlasTarget, parameters.atlases, parameters.model, **asdict(parameters.getOptions())
        )

    def _onSegmented(self, result: Atlases.AtlasResult) -> None:
        self.parameters.atlasTable = result.table
        Views.leaveLayout()
        Views.showInUserViews(result.volume, None, 0.5)
        names = result.segmentation.GetName(), result.confidence.GetName()
        self.bar.showMessage(_("Added {0} and {1} to the scene.").format(*names))
