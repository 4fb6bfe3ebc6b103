"""Cancellation, scene changes and engine failures during a job."""

import os
import signal
from pathlib import Path

import slicer

from desktop import DesktopSlicer
from scenes import assertCleanedUp, getNodeIds, isProcessAlive


def test_cancel_ends_the_worker_and_removes_the_preview(app):
    app.loadPair(64)
    app.click(app.panel.result.ui.deformationShownCheckBox)
    before, layers = getNodeIds(), app.getLayers()
    job = app.startRegistration()
    app.waitUntil(lambda: app.panel.result.deformation.display.node)
    assert app.getLayers()[1].GetParentTransformNode()
    app.click(app.panel.register.bar.ui.cancelButton)
    assertCleanedUp(job)
    assert (getNodeIds(), app.getLayers()) == (before, layers)
    assert app.panel.register.bar.ui.message.text == "Cancelled."
    assert app.panel.register.ui.registerButton.enabled


def test_closing_the_scene_during_a_run(app):
    empty = getNodeIds()
    app.loadPair()
    job = app.startRegistration()
    slicer.mrmlScene.Clear()
    app.processEvents()
    assertCleanedUp(job)
    assert getNodeIds() == empty
    assert not app.panel.register.bar.ui.progressBar.visible


def test_deleting_an_input_during_a_run(app):
    app.loadPair()
    job = app.startRegistration()
    slicer.mrmlScene.RemoveNode(app.parameters.subject)
    app.waitForJobs()
    assertCleanedUp(job)
    assert "Example subject was deleted" in app.panel.register.bar.ui.message.text
    assert app.parameters.subject is None


def test_reloading_during_a_run_and_then_the_self_test(app):
    app.loadPair()
    before, earlier = getNodeIds(), app.panel
    job = app.startRegistration()
    slicer.util.reloadScriptedModule("ISARegistration")
    app.processEvents()
    assertCleanedUp(job)
    assert getNodeIds() == before
    assert app.panel is not earlier
    assert app.panel.register.ui.registerButton.enabled
    slicer.selfTests["ISARegistration"](msec=1)


def test_a_killed_worker_gives_a_plain_message_and_earlier_results_stay(app):
    app.loadPair()
    app.addResult()
    before, layers = getNodeIds(), app.getLayers()
    job = app.startRegistration()
    os.kill(job.worker.pid, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
    app.waitForJobs()
    bar = app.panel.register.bar.ui
    assert bar.message.text.startswith("The engine stopped unexpectedly")
    texts = app.answerDialog("Ok")
    app.click(bar.detailsButton)
    assert "Exit status" in texts[1]
    assert (getNodeIds(), app.getLayers()) == (before, layers)
    assertCleanedUp(job)


def test_a_wrong_outside_python_is_named(app):
    app.loadPair()
    app.revealWidget(app.panel.settings.ui.pythonPath).currentPath = str(app.directory / "no python")
    app.click(app.panel.register.ui.registerButton)
    app.waitForJobs()
    assert "no python, could not be started" in app.panel.register.bar.ui.message.text


def startAndFreeze(app):
    """Freezing the worker makes sure that it is Slicer that ends it."""
    app.loadPair()
    job = app.startRegistration()
    if os.name == "posix":
        os.kill(job.worker.pid, signal.SIGSTOP)
    return job.worker.pid, str(job.directory)


def test_quitting_during_a_run(display, tmp_path):
    application = DesktopSlicer(tmp_path, display)
    try:
        pid, directory = application.call(startAndFreeze)
    finally:
        application.quit()
    assert not isProcessAlive(pid)
    assert not Path(directory).exists()
