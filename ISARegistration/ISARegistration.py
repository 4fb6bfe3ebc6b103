"""What Slicer loads: the module's metadata and wiring."""

from __future__ import annotations

from functools import partial

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

from ISARegistrationLib import Example
from ISARegistrationLib.Display import Views
from ISARegistrationLib.Panel import Torch
from ISARegistrationLib.Panel.DesktopLogic import DesktopLogic
from ISARegistrationLib.Runtime.Job import Job
from ISARegistrationLib.Scene import Ownership, Transforms
from ISARegistrationLib.Scene.Result import Result


class ISARegistration(ScriptedLoadableModule):
    def __init__(self, parent: slicer.qSlicerScriptedLoadableModule) -> None:
        super().__init__(parent)
        parent.title = _("ISA Registration")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        parent.dependencies = [
            "Colors",
            "Markups",
            "Plots",
            "Segmentations",
            "Tables",
            "Texts",
            "Transforms",
            "Volumes",
        ]
        parent.contributors = ["The ISARegistration developers"]
        parent.helpText = _(
            "Deformable registration by features that are learned from the two volumes, without labels. "
            "Select a template and a subject, and click Register. For research use only."
        )
        parent.acknowledgementText = _(
            "The method follows Wu, Kim, Wang, Gao, Liao and Shen, Unsupervised Deep Feature Learning for "
            "Deformable Registration of MR Brain Images, MICCAI 2013."
        )
        _observeApplication()


def _observeApplication() -> None:
    """Observe the scene and the application, whether or not the panel is ever shown."""

    def restoreScene(*_event: object) -> None:
        Transforms.restoreInterpolation()
        qt.QTimer.singleShot(0, Views.leaveLayout)

    @vtk.calldata_type(vtk.VTK_OBJECT)  # type: ignore[untyped-decorator]
    def removeOwnedNodes(scene: slicer.vtkMRMLScene, _event: str, node: slicer.vtkMRMLNode) -> None:
        if not (scene.IsClosing() or scene.IsRestoring()) and (result := Result.fromTransform(node)):
            # Deferred, because the scene is in the middle of removing `node`.
            qt.QTimer.singleShot(0, partial(Ownership.removeUnusedNodes, Ownership.getOwnedNodes(result)))

    scene = slicer.mrmlScene
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, removeOwnedNodes)
    scene.AddObserver(scene.StartImportEvent, lambda *_event: Views.addLayouts())
    scene.AddObserver(scene.EndImportEvent, restoreScene)
    slicer.app.connect("aboutToQuit()", Job.cancelAll)


class ISARegistrationLogic(ScriptedLoadableModuleLogic, DesktopLogic):
    """For scripts: `ISARegistrationLogic().register(template, subject, wait=True).result`."""


class ISARegistrationWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        # Imported here, so that Slicer starts without building the panel's classes.
        from ISARegistrationLib.Panel.Panel import Panel

        super().setup()
        self.logic = ISARegistrationLogic()
        self.panel = Panel(self.layout, self.logic)

    def enter(self) -> None:
        self.panel.requestUpdate()

    def exit(self) -> None:
        self.panel.releaseViews()

    def cleanup(self) -> None:
        self.panel.close()


class ISARegistrationTest(ScriptedLoadableModuleTest):
    def test_RegisteringTheExampleImprovesItsOverlap(self) -> None:
        slicer.mrmlScene.Clear()
        logic = ISARegistrationLogic()
        if not logic.externalPython:
            Torch.requireTorch()
        (template, templateLabels), (subject, subjectLabels) = Example.load(size=64)
        result = logic.register(template, subject, wait=True).result
        report = logic.evaluate(result, (templateLabels, subjectLabels), wait=True).result
        assert report.dice_after > max(report.dice_before, 0.7), report.summary()
        self.delayDisplay(_("Test passed"))
