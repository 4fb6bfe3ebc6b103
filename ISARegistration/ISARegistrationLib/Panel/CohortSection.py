"""Many volumes at once: a batch, a population template, or a model."""

from __future__ import annotations

from dataclasses import Field, asdict, fields

import qt
import slicer

from isareg.data.model import Architecture
from ISARegistrationLib.Cohort import Cohort
from ISARegistrationLib.Panel.BatchControls import BatchControls
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import chooseDirectory, parseTypedPath
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene import Keys
from ISARegistrationLib.Translation import _


class CohortSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Cohort")
        ui = self.ui
        self.batch = BatchControls(self, lambda: self.cohort)
        self.averageBar, self.trainBar = JobBar(ui.averageBar, self.logic), JobBar(ui.trainBar, self.logic)
        self.sizes = {size.name: self._addSizeSpinBox(size) for size in fields(Architecture)}
        ui.extendedModelSelector.addAttribute("vtkMRMLTextNode", Keys.MODEL_ATTRIBUTE)
        ui.volumesSelector.checkedNodesChanged.connect(self.logic.requestGuiUpdate)
        ui.cohortDirectoryButton.clicked.connect(lambda: chooseDirectory(ui.cohortPathLineEdit))
        ui.cohortTableButton.clicked.connect(self._chooseTable)
        ui.averageButton.clicked.connect(self._buildTemplate)
        ui.trainButton.clicked.connect(self._trainModel)

    @property
    def cohort(self) -> Cohort:
        path = parseTypedPath(self.parameters.cohortPath)
        return Cohort(list(self.ui.volumesSelector.checkedNodes()), [path] if path else [])

    def updateGuiFromParameters(self) -> None:
        parameters, error = self.parameters, self.cohort.getValidationError()
        self.updateJobButton(self.ui.averageButton, error or parameters.getOptionsError())
        self.updateJobButton(self.ui.trainButton, error)
        self.ui.newContrastCheckBox.visible = parameters.extendedModel is not None
        self.ui.sizes.enabled = parameters.extendedModel is None or parameters.newContrast
        self.hideByproducts(self.ui.volumesSelector, *self.cohort.volumes)
        self.batch.updateGuiFromParameters()

    def reset(self) -> None:
        for bar in (self.batch.bar, self.averageBar, self.trainBar):
            bar.clear()

    def _addSizeSpinBox(self, size: Field[int]) -> qt.QSpinBox:
        box = qt.QSpinBox()
        box.minimum, box.maximum, box.singleStep = size.metadata["range"]
        box.value, box.toolTip = size.default, size.metadata["help"]
        self.ui.sizes.layout().addRow(f"{size.metadata['label']}:", box)
        return box

    def _chooseTable(self) -> None:
        fileFilter = _("Tables (*.csv *.tsv *.txt)")
        if path := qt.QFileDialog.getOpenFileName(
            self.widget, _("Choose a table of volumes"), "", fileFilter
        ):
            self.parameters.cohortPath = path

    def _buildTemplate(self) -> None:
        parameters = self.parameters

        def createJob() -> Job:
            return self.logic.buildTemplate(self.cohort, parameters.model, **asdict(parameters.getOptions()))

        def onResult(template: slicer.vtkMRMLScalarVolumeNode) -> None:
            self.parameters.template = template
            slicer.util.setSliceViewerLayers(background=template, foreground=None, fit=True)
            self.averageBar.showMessage(_("{name} is now the template.").format(name=template.GetName()))

        self.averageBar.startJob(createJob, onResult, needsTorch=True)

    def _trainModel(self) -> None:
        parameters = self.parameters

        def createJob() -> Job:
            architecture = Architecture(**{name: box.value for name, box in self.sizes.items()})
            return self.logic.train(
                self.cohort, architecture, parameters.extendedModel, parameters.newContrast, parameters.device
            )

        def onResult(model: slicer.vtkMRMLTextNode) -> None:
            self.parameters.model = model
            self.trainBar.showMessage(
                _("{name} is now the model: see it under Model.").format(name=model.GetName())
            )

        self.trainBar.startJob(createJob, onResult, needsTorch=True)
