"""Runs inside desktop Slicer: calls the functions that desktop.py names, and operates the widgets."""

import faulthandler
import importlib.util
import os
import runpy
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Client
from pathlib import Path

import ctk
import numpy as np
import qt
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from ISARegistrationLib import Example
from ISARegistrationLib.Scene import Geometry

sys.path.append(str(Path(__file__).parent))
from samples import create_sinusoidal_transform
from scenes import addKnownResult


class Driver:
    """Clicks only what a user could: controls that are visible and enabled."""

    externalPython = os.environ["ISAREG_TEST_PYTHON"]

    @property
    def panel(self):
        return slicer.modules.ISARegistrationWidget.panel

    @property
    def parameters(self):
        return self.panel.logic.parameters

    @property
    def job(self):
        return self.panel.logic.panelJob

    def processEvents(self, seconds=0.03):
        end = time.monotonic() + seconds
        for _ in range(3):
            slicer.app.processEvents()
        while time.monotonic() < end:
            time.sleep(0.005)
            slicer.app.processEvents()

    def waitUntil(self, condition, seconds=400):
        end = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < end, f"the condition was not met within {seconds} s"
            time.sleep(0.02)
            slicer.app.processEvents()
        self.processEvents()

    def waitForJobs(self):
        self.waitUntil(lambda: self.job is None)

    def revealWidget(self, control):
        parent = control.parent()
        while parent:
            if parent.inherits("ctkCollapsibleButton") or parent.inherits("ctkCollapsibleGroupBox"):
                parent.collapsed = False
            parent = parent.parent()
        self.processEvents()
        assert control.visible, f"{control.objectName} is hidden"
        assert control.enabled, f"{control.objectName} is off: {control.toolTip}"
        return control

    def click(self, button):
        self.revealWidget(button).click()
        self.processEvents()

    def selectValue(self, control, choice):
        """A node in a selector, a text in a combo box, or a number on a slider."""
        self.revealWidget(control)
        if control.inherits("qMRMLNodeComboBox"):
            control.setCurrentNode(choice)
            assert control.currentNode() is choice, f"{control.objectName} does not offer it"
        elif control.inherits("QComboBox"):
            index = control.findText(choice)
            assert index >= 0, f"{control.objectName} does not offer {choice}"
            control.currentIndex = index
            control.activated(index)
        else:
            control.value = choice
        self.processEvents()

    def getPixel(self, view, point):
        """Return the slice view's render widget, and the position in it of the LPS `point`."""
        sliceWidget = slicer.app.layoutManager().sliceWidget(view)
        xyToRas = slicer.util.arrayFromVTKMatrix(sliceWidget.mrmlSliceNode().GetXYToRAS())
        x, y = np.linalg.solve(xyToRas, [*Geometry.convertRasLps(point), 1])[:2]
        widget = sliceWidget.sliceView().findChild(qt.QWidget)
        return widget, qt.QPointF(
            x / widget.devicePixelRatio(), widget.height - 1 - y / widget.devicePixelRatio()
        )

    def clickInView(self, view, point, dragTo=None):
        """Send Qt's mouse events for a click on the LPS `point`, or for a drag from it to `dragTo`."""
        left, none = qt.Qt.LeftButton, qt.Qt.NoButton
        end = point if dragTo is None else dragTo
        for kind, position, button, buttons in (
            (qt.QEvent.MouseMove, np.add(point, 1), none, none),
            (qt.QEvent.MouseMove, point, none, none),
            (qt.QEvent.MouseButtonPress, point, left, left),
            *([] if dragTo is None else [(qt.QEvent.MouseMove, end, none, left)]),
            (qt.QEvent.MouseButtonRelease, end, left, none),
        ):
            widget, pixel = self.getPixel(view, position)
            slicer.app.sendEvent(widget, qt.QMouseEvent(kind, pixel, button, buttons, qt.Qt.NoModifier))
            self.processEvents()
        self.processEvents(0.3)  # the panel debounces changes of points

    def getListedNodes(self, selector):
        self.revealWidget(selector)
        return [selector.nodeFromIndex(index) for index in range(selector.nodeCount())]

    def getVisibleLegendTitles(self, view="Red"):
        """Return the titles of the colour legends that a slice view draws."""
        sliceView = slicer.app.layoutManager().sliceWidget(view).sliceView()
        sliceView.forceRender()
        actors = [
            actor for renderer in sliceView.renderWindow().GetRenderers() for actor in renderer.GetViewProps()
        ]
        return [
            actor.GetTitle() for actor in actors if actor.IsA("vtkScalarBarActor") and actor.GetVisibility()
        ]

    def answerDialog(self, button):
        """Presses a standard button of the next message box. The list that is returned gets its texts."""
        texts = []

        def answer(box):
            texts.extend([box.text, box.detailedText])
            box.button(getattr(qt.QMessageBox, button)).click()

        onNextDialog(answer)
        return texts

    def answerFileDialog(self, path):
        def answer(dialog):
            dialog.findChild(qt.QLineEdit, "fileNameEdit").text = str(path)
            dialog.accept()

        slicer.app.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
        onNextDialog(answer)

    def getLayers(self, view="Red"):
        logic = slicer.app.layoutManager().sliceWidget(view).sliceLogic()
        return logic.GetBackgroundLayer().GetVolumeNode(), logic.GetForegroundLayer().GetVolumeNode()

    def capturePixels(self, view="Red"):
        """What a slice view draws, as (rows, columns, RGB)."""
        sliceView = slicer.app.layoutManager().sliceWidget(view).sliceView()
        sliceView.forceRender()
        grabber = vtk.vtkWindowToImageFilter()
        grabber.SetInput(sliceView.renderWindow())
        grabber.Update()
        columns, rows, _ = grabber.GetOutput().GetDimensions()
        return (
            vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars())
            .reshape(rows, columns, 3)
            .astype(int)
        )

    def saveScreenshot(self, name, section):
        """Save the window with only `section` expanded, if ISAREG_TEST_SCREENSHOTS names a directory."""
        if directory := os.environ.get("ISAREG_TEST_SCREENSHOTS"):
            slicer.util.setDataProbeVisible(False)
            for other in self.panel.sections[1:]:
                other.widget.collapsed = other is not section
            self.processEvents(1.0)
            ctk.ctkWidgetsUtils.grabWidget(slicer.util.mainWindow()).save(f"{directory}/slicer-{name}.png")

    @property
    def layout(self):
        return slicer.app.layoutManager().layout

    def loadPair(self, size=40):
        """The example's volumes, which the panel selects by itself. Returns their segmentations."""
        (_, templateLabels), (_, subjectLabels) = Example.load(size)
        self.processEvents()
        return templateLabels, subjectLabels

    def addResult(self):
        """Add a result with a known transform for the selected pair, without running the engine."""
        template, subject = self.parameters.template, self.parameters.subject
        result = addKnownResult(
            template, subject, create_sinusoidal_transform(Geometry.getWorldImage(template)), self.directory
        )
        self.panel.logic.announceResult(result)
        self.panel.requestUpdate()
        self.processEvents()
        return result

    def register(self):
        self.click(self.panel.register.ui.registerButton)
        self.waitForJobs()
        assert self.parameters.getResult(), self.panel.register.bar.ui.message.text
        return self.parameters.getResult()

    def startRegistration(self):
        """Returns the job once its worker runs."""
        self.click(self.panel.register.ui.registerButton)
        job = self.job
        self.waitUntil(lambda: job.worker and job.worker.pid)
        return job

    def resetApplication(self):
        slicer.util.selectModule("ISARegistration")
        slicer.mrmlScene.Clear()
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        self.panel.logic.externalPython = "" if importlib.util.find_spec("torch") else self.externalPython
        self.processEvents()


def onNextDialog(answer):
    def pollDialog():
        dialog = slicer.app.activeModalWidget()
        return answer(dialog) if dialog else onNextDialog(answer)

    qt.QTimer.singleShot(10, pollDialog)


def call(driver, path, name, arguments):
    """Errors in slots and observers, which Slicer only prints, are failures too."""
    printed, value = [], None
    sys.excepthook = lambda *error: printed.extend(traceback.format_exception(*error))
    with tempfile.TemporaryDirectory() as directory:
        driver.directory = Path(directory)
        try:
            driver.resetApplication()
            value = runpy.run_path(path)[name](driver, *arguments)
            driver.processEvents()
        except Exception:  # noqa: BLE001
            printed.append(traceback.format_exc())
    return "".join(printed), value


def serve():
    faulthandler.enable(2)  # a crash leaves its Python traceback in the log
    slicer.util.mainWindow().setGeometry(0, 0, 1600, 1000)
    driver = Driver()
    with Client(os.environ["ISAREG_TEST_ADDRESS"]) as connection:
        try:
            while True:
                connection.send(call(driver, *connection.recv()))
        except EOFError:
            slicer.util.exit()


if __name__ == "__main__":
    qt.QTimer.singleShot(0, serve)
