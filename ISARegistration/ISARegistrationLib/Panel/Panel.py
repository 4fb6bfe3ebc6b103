"""Lays out the sections, and keeps them up to date with the parameter node and the scene."""

from __future__ import annotations

import qt
import slicer
import vtk

from ISARegistrationLib.Display import Views
from ISARegistrationLib.Panel.AtlasSection import AtlasSection
from ISARegistrationLib.Panel.CarrySection import CarrySection
from ISARegistrationLib.Panel.CohortSection import CohortSection
from ISARegistrationLib.Panel.ComposeSection import ComposeSection
from ISARegistrationLib.Panel.CorrectSection import CorrectSection
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Panel.FeatureSection import FeatureSection
from ISARegistrationLib.Panel.ModelSection import ModelSection
from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Panel.RegisterSection import RegisterSection
from ISARegistrationLib.Panel.ResultSection import ResultSection
from ISARegistrationLib.Panel.Section import Section
from ISARegistrationLib.Panel.SequenceSection import SequenceSection
from ISARegistrationLib.Panel.SettingsSection import SettingsSection
from ISARegistrationLib.Panel.VolumeChangeSection import VolumeChangeSection
from ISARegistrationLib.Panel.Widgets import createTimer
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene.ParameterFields import NodeField


class Panel:
    def __init__(self, layout: qt.QLayout, logic: DesktopLogic) -> None:
        self.logic = logic
        self._parameters: Parameters | None = None
        self._parameterObserverTag = 0
        # Coalesces a burst of changes into one update, after the scene has finished its own.
        self._updateTimer = createTimer(self._updateSections)

        self.register = RegisterSection(logic)
        self.correct = CorrectSection(logic)
        self.result = ResultSection(logic)
        self.features = FeatureSection(logic)
        self.settings = SettingsSection(logic)
        self.model = ModelSection(logic)
        self.outputs = Section(logic, "Outputs")
        self.carry = CarrySection(logic)
        self.volumeChange = VolumeChangeSection(logic)
        self.compose = ComposeSection(logic)
        self.atlas = AtlasSection(logic)
        self.cohort = CohortSection(logic)
        self.sequence = SequenceSection(logic)
        self.sections = [
            self.register,
            self.correct,
            self.result,
            self.features,
            self.settings,
            self.model,
            self.outputs,
            self.carry,
            self.volumeChange,
            self.compose,
            self.atlas,
            self.cohort,
            self.sequence,
        ]
        self._bindings = [binding for section in self.sections for binding in section.bindings]
        for section in self.sections:
            layout.addWidget(section.widget)
        layout.addStretch(1)

        scene = slicer.mrmlScene
        self._sceneObserverTags = [
            scene.AddObserver(scene.StartCloseEvent, lambda *_: self._unbindParameters()),
            scene.AddObserver(scene.StartImportEvent, lambda *_: self._unbindParameters()),
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._deselectNode, 100.0),
            *(
                scene.AddObserver(event, self.requestUpdate)
                for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent)
            ),
        ]
        if slicer.app.layoutManager():
            slicer.app.layoutManager().layoutChanged.connect(self._onLayoutChanged)
        self._updateSections()

    def requestUpdate(self, *_event: object) -> None:
        self._updateTimer.start()

    def releaseViews(self) -> None:
        for section in self.sections if self._parameters else ():
            section.releaseViews()

    def close(self) -> None:
        Job.cancelAll()
        self._unbindParameters()
        self._updateTimer.stop()
        if slicer.app.layoutManager():
            slicer.app.layoutManager().layoutChanged.disconnect(self._onLayoutChanged)
        for tag in self._sceneObserverTags:
            slicer.mrmlScene.RemoveObserver(tag)

    def _onLayoutChanged(self, _layout: int) -> None:
        self.requestUpdate()

    def _onParametersModified(self, *_event: object) -> None:
        self._updateWidgets()
        self.requestUpdate()

    def _updateWidgets(self) -> None:
        for binding in self._bindings:
            binding.updateWidget()

    def _updateSections(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return
        if self._parameters is None:
            self._bindParameters()
        if Views.getCurrentLayout() is None:
            Views.restoreAnnotations()
        for section in self.sections:
            section.updateGuiFromParameters()
        self._updateWidgets()  # a selector can show its node only once the section has unhidden it

    def _bindParameters(self) -> None:
        parameters = self._parameters = self.logic.parameters
        parameters.formatVersion = parameters.formatVersion
        for binding in self._bindings:
            binding.parameters = parameters
        self._updateWidgets()
        self._parameterObserverTag = parameters.node.AddObserver("ModifiedEvent", self._onParametersModified)

    def _unbindParameters(self) -> None:
        if self._parameters is None:
            return
        self._parameters.node.RemoveObserver(self._parameterObserverTag)
        self._parameters = None
        for binding in self._bindings:
            binding.parameters = None
        for section in self.sections:
            section.reset()

    @vtk.calldata_type(vtk.VTK_OBJECT)  # type: ignore[untyped-decorator]
    def _deselectNode(self, _scene: slicer.vtkMRMLScene, _event: str, node: slicer.vtkMRMLNode) -> None:
        # Otherwise a selector moves on to the next node, which a run might then overwrite.
        for name, field in vars(Parameters).items() if self._parameters else ():
            if isinstance(field, NodeField) and getattr(self._parameters, name) is node:
                setattr(self._parameters, name, None)
