"""The logic inside the application, which has an event loop, settings and a parameter node."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable

import qt
import slicer

from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Runtime.Job import Job, State
from ISARegistrationLib.Runtime.Worker import Interpreter
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Tasks.Request import Request

# An application setting, because a scene from someone else must not choose a program to run.
_PYTHON_SETTING = "ISARegistration/Python"


class DesktopLogic(Logic):
    """A mixin for ScriptedLoadableModuleLogic. The panel's sections share one instance."""

    getParameterNode: Callable[[], slicer.vtkMRMLScriptedModuleNode]

    def __init__(self) -> None:
        self.panelJob: Job | None = None  # the panel runs one job at a time
        # The transform so far, and the template, of the registration that the panel started last.
        self.preview: tuple[slicer.vtkMRMLTransformNode, slicer.vtkMRMLVolumeNode] = (None, None)
        self.resultListeners: list[Callable[[Result, bool], None]] = []

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.getParameterNode())

    def requestGuiUpdate(self, *_event: object) -> None:
        """Notify the observers of the parameter node of a change outside it."""
        self.parameters.node.Modified()

    def runPreviewedRequest(self, request: Request) -> Job:
        """Start `request`, and publish the transform after each level as `preview`."""

        def onPreview(transform: slicer.vtkMRMLTransformNode) -> None:
            self.preview = transform, request.template
            self.requestGuiUpdate()

        return self.runRequest(request, onPreview=onPreview)

    def showResult(self, result: Result) -> None:
        """Also select `result`, so that the panel's table describes what the views show."""
        super().showResult(result)
        parameters = self.parameters
        with slicer.util.NodeModify(parameters.node):
            parameters.result, parameters.before = result.transform, False

    def announceResult(self, result: Result, expand: bool = True) -> None:
        """Show a `result` that the panel has produced, and pass it and `expand` to `resultListeners`."""
        self.showResult(result)
        for listener in self.resultListeners:
            listener(result, expand)

    @property
    def externalPython(self) -> str:
        """The Python that runs the engine. Empty means Slicer's own."""
        return str(qt.QSettings().value(_PYTHON_SETTING, ""))

    @externalPython.setter
    def externalPython(self, path: str) -> None:
        qt.QSettings().setValue(_PYTHON_SETTING, path)

    def getInterpreter(self) -> Interpreter:
        if self.externalPython:
            return Interpreter.createExternal(self.externalPython, slicer.util.startupEnvironment())
        return Interpreter(shutil.which("PythonSlicer") or sys.executable)

    def schedulePoll(self, job: Job) -> None:
        def poll() -> None:
            if job.state is State.RUNNING:
                try:
                    with slicer.util.RenderBlocker():  # see createTimer
                        job.poll()
                finally:  # an exception in a listener must not stall the job
                    self.schedulePoll(job)

        qt.QTimer.singleShot(round(1000 * job.pollInterval), poll)

    def processEvents(self) -> None:
        slicer.app.processEvents()
