"""Inspecting the features: maps, the gallery of filters and the probe."""

from __future__ import annotations

import slicer

from isareg.data.grid import Array
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Display.FeatureView import FeatureMode, FeatureView, hidePair, showPair
from ISARegistrationLib.Display.ProbeView import ProbeView
from ISARegistrationLib.Panel import Gallery
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.JobBar import JobBar
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.Widgets import createTimer
from ISARegistrationLib.Runtime.Job import Job, State
from ISARegistrationLib.Scene import Nodes
from ISARegistrationLib.Scene.PairFeatures import PairFeatures
from ISARegistrationLib.Scene.Validation import getPairError

_MAX_VOXEL_COUNT = 1_000_000


class FeatureSection(Section):
    def __init__(self, logic: DesktopLogic) -> None:
        super().__init__(logic, "Features")
        self.bar = JobBar(self.ui.jobBar, self.logic)
        self.features: PairFeatures | None = None
        self.view: FeatureView | None = None
        self.probe: ProbeView | None = None
        self._isPairShown = False  # whether the views show the volumes while their maps are computed
        self._shownState: object = None
        self._galleryLayer: object = None
        self._probePositions: dict[slicer.vtkMRMLVolumeNode, Array] = {}  # the last one, by its template
        # Coalesces drag events, which arrive faster than the views render.
        self._probeTimer = createTimer(self._updateProbe)
        self._fitTimer = createTimer(self._fitViews)  # fires once the new views have their size
        self.ui.showButton.clicked.connect(self._onShowClicked)
        self.ui.gallery.currentRowChanged.connect(lambda row: self._selectSubspace(row + 1))
        self.ui.gallery.clicked.connect(lambda index: self._selectSubspace(index.row() + 1))
        self.ui.subspaceSlider.valueChanged.connect(lambda value: self._selectSubspace(int(value)))
        self.ui.placeButton.clicked.connect(self._placeProbe)

    def updateGuiFromParameters(self) -> None:
        parameters, ui = self.parameters, self.ui
        inputs = self._getInputs()
        error = getPairError(*inputs[:2])
        if self._isPairShown and not self.bar.isBusy:  # the job has failed or was cancelled
            self.releaseViews()
        if self.features and not self.features.isCurrent(*inputs):
            wasShown = self.view is not None
            self.releaseViews()
            self.features = None
            if wasShown and not error and not self.logic.panelJob:
                self._openView()
        if self.view and Views.getCurrentLayout() not in Views.FEATURE_LAYOUTS:
            self.releaseViews()
        if self.probe and not Nodes.isPresent(self.probe.point):
            parameters.featureMode = FeatureMode.OVERVIEW
        self.updateJobButton(ui.showButton, error)
        ui.showButton.enabled |= self.view is not None
        ui.showButton.checked = self.view is not None or self.bar.isBusy
        ui.featuresRegisteredCheckBox.visible = self._getRegisteredVolume() is not None
        for control in (ui.featureModeComboBox, ui.featureOpacitySlider):
            control.enabled = self.view is not None
        isProbing = parameters.featureMode is FeatureMode.PROBE
        ui.mapControls.visible = self.view is not None and not isProbing
        ui.overviewLegend.visible = parameters.featureMode is FeatureMode.OVERVIEW
        ui.probeControls.visible = self.view is not None and isProbing
        if self.view:
            self._updateView(self.view)

    def releaseViews(self) -> None:
        if self._isPairShown:
            self._isPairShown = False
            hidePair()
        if self.view:
            self._closeProbe()
            self.view.close()
            self.view = self._shownState = None
            self.logic.requestGuiUpdate()

    def reset(self) -> None:
        self.releaseViews()
        self.features, self._galleryLayer, self._probePositions = None, None, {}
        self.bar.clear()

    def _onShowClicked(self, isChecked: bool) -> None:
        with slicer.util.RenderBlocker():
            if isChecked:
                self._openView()
            else:
                self.releaseViews()

    def _getRegisteredVolume(self) -> slicer.vtkMRMLVolumeNode | None:
        result = self.parameters.getResultOfPair()
        return result.volume if result else None

    def _getInputs(self) -> tuple[slicer.vtkMRMLNode, ...]:
        """Return the template, the subject or its registered volume, and the selected or learned model."""
        parameters, result = self.parameters, self.parameters.getResultOfPair()
        registered = self._getRegisteredVolume() if parameters.featuresRegistered else None
        return (
            parameters.template,
            registered or parameters.subject,
            parameters.model or (result and result.model),
        )

    def _openView(self, features: PairFeatures | None = None) -> None:
        """Show `features` or the cached maps, or start the job that computes them."""
        inputs = self._getInputs()
        if features is None and not (self.features and self.features.isCurrent(*inputs)):
            self.features = None
            self.bar.startJob(lambda: self._startJob(*inputs), self._openView, needsTorch=True)
            return
        self.features = features or self.features
        assert self.features
        if self.widget.visible:
            previousLayout, self._isPairShown = Views.getCurrentLayout(), False
            self.view = FeatureView(self.features)
            self._updateView(self.view)
            if Views.getCurrentLayout() is not previousLayout:
                self._fitTimer.start()
        self.logic.requestGuiUpdate()

    def _startJob(
        self,
        template: slicer.vtkMRMLVolumeNode,
        subject: slicer.vtkMRMLVolumeNode,
        model: slicer.vtkMRMLTextNode | None,
    ) -> Job:
        """Start computing the maps. Slicer builds the views while the worker runs."""

        def showVolumes(job: Job) -> None:
            if job.worker and job.state is State.RUNNING and not self._isPairShown and self.widget.visible:
                self._isPairShown = True
                showPair(template, subject)
                self._fitTimer.start()

        job = self.logic.features(
            template, subject, model, self.parameters.device, maxVoxelCount=_MAX_VOXEL_COUNT
        )
        job.listeners.append(showVolumes)
        return job

    def _fitViews(self) -> None:
        Views.fitModuleViews()
        if self.probe:
            Views.jumpToPoint(Views.getSliceNode(Views.TEMPLATE), self.probe.position)
            self._updateProbe()

    def _selectSubspace(self, subspace: int) -> None:
        if self.view and self._shownState and subspace > 0:
            with slicer.util.NodeModify(self.parameters.node):
                self.parameters.subspace = subspace
                self.parameters.featureMode = FeatureMode.SUBSPACE

    def _updateView(self, view: FeatureView) -> None:
        parameters = self.parameters
        layer = view.features.layers[parameters.layer - 1]
        subspace = min(parameters.subspace, layer.subspace_count)
        state = (
            parameters.featureMode,
            parameters.layer,
            subspace,
            parameters.probeByIntensity,
            parameters.featureOpacity,
        )
        if state == self._shownState:
            return
        self._shownState = None  # suppresses _selectSubspace while the widgets are updated
        if layer is not self._galleryLayer:
            self._galleryLayer = layer
            Gallery.fillGallery(self.ui.gallery, layer)
        self.ui.subspaceSlider.maximum = layer.subspace_count
        self.ui.gallery.setCurrentRow(subspace - 1 if parameters.featureMode is FeatureMode.SUBSPACE else -1)
        self._shownState = state
        if parameters.featureMode is FeatureMode.PROBE:
            position = self._probePositions.get(view.features.volumes[0])
            self.probe = self.probe or ProbeView(view, self._probeTimer.start, position)
            self._updateProbe()
            return
        self._closeProbe()
        if Views.enterLayout(Views.Layout.PAIR):
            Views.alignModuleViews()
        if parameters.featureMode is FeatureMode.OVERVIEW:
            view.showOverview(parameters.layer, parameters.featureOpacity)
        else:
            view.showSubspace(parameters.layer, subspace, parameters.featureOpacity)

    def _placeProbe(self) -> None:
        if self.probe:
            self.probe.startPlacing()

    def _updateProbe(self) -> None:
        if self.probe:
            parameters = self.parameters
            self.ui.finding.text = self.probe.update(parameters.probeByIntensity, parameters.featureOpacity)

    def _closeProbe(self) -> None:
        if self.probe and self.view:
            if self.probe.point.GetNumberOfDefinedControlPoints():
                self._probePositions = {self.view.features.volumes[0]: self.probe.position}
            self.probe.close()
        self.probe = None
