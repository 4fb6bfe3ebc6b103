"""The part of the Check and correct section that steps through the worst regions."""

from __future__ import annotations

import importlib
from functools import partial

import slicer

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.Comparison import View
from ISARegistrationLib.Display.ErrorRegions import ErrorRegions
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import setOptionalText
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks import Evaluation
from ISARegistrationLib.Translation import _


class RegionControls:
    def __init__(self, section: Section) -> None:
        self._section = section
        self.bar = JobBar(section.ui.regionBar, section.logic)
        self.regions: ErrorRegions | None = None
        section.ui.nextRegionButton.clicked.connect(lambda: self._stepRegion(1))
        section.ui.previousRegionButton.clicked.connect(lambda: self._stepRegion(-1))

    def updateGuiFromParameters(self) -> None:
        parameters, ui = self._section.parameters, self._section.ui
        result, layout = parameters.getResult(), Views.getCurrentLayout()
        errorMap = result.uncertainty if result and result.hasCurrentMap("uncertainty") else None
        if self.regions and (self.regions.errorMap is not errorMap or layout in Views.FEATURE_LAYOUTS):
            self.releaseViews()
        self._section.updateJobButton(ui.nextRegionButton, Evaluation.getRegisteredPairError(result))
        ui.nextRegionButton.enabled |= errorMap is not None
        ui.nextRegionButton.text = _("Next region") if self.regions else _("Show the worst region")
        ui.previousRegionButton.enabled = self.regions is not None
        setOptionalText(ui.regionStatus, self.regions.formatStatus() if self.regions else "")

    def releaseViews(self) -> None:
        if self.regions:
            self.regions.close()
        self.regions = None

    def _stepRegion(self, step: int) -> None:
        logic, parameters = self._section.logic, self._section.parameters
        result = parameters.getResult()
        if result and result.hasCurrentMap("uncertainty"):
            with slicer.util.RenderBlocker():
                self._showRegion(step, result)
        elif result:
            self.bar.startJob(
                lambda: logic.addExtraOutputs(result, ["uncertainty"], parameters.device),
                partial(self._showRegion, step),
                needsTorch=True,
            )
            if logic.panelJob:
                logic.panelJob.listeners.append(_importRegionSearch)

    def _showRegion(self, step: int, result: Result) -> None:
        parameters = self._section.parameters
        if result.transform is not parameters.result:
            return
        if self.regions is None and Views.getCurrentLayout() not in Views.GUIDE_LAYOUTS:
            Views.leaveLayout()
            Views.showInUserViews(result.template, result.uncertainty, parameters.opacity)
            parameters.view = View.UNCERTAINTY
        self.regions = self.regions or ErrorRegions(result)
        self.regions.stepRegion(step)
        self._section.logic.requestGuiUpdate()


def _importRegionSearch(job: Job) -> None:
    """Load the library of `find_error_regions` while the worker runs, instead of after it."""
    if job.worker:
        importlib.import_module("scipy.ndimage")
