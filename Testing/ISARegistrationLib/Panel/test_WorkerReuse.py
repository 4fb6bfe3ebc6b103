"""The worker process in desktop Slicer, where it runs behind the PythonSlicer launcher."""

import os
import signal
import time

import numpy as np

from desktop import DesktopSlicer
from ISARegistrationLib import Example
from scenes import assertCleanedUp, getVoxels, isProcessAlive, pollUntil


def registerRepeatedly(app):
    """Return the pids of Slicer and of its idle worker."""
    (template, _), (subject, _) = Example.load(24)

    def register(wait=True):
        logic = type(app.panel.logic)()
        return logic.register(template, subject, wait=wait, show=False, stages=("rigid",), preset="fast")

    firstJob = register()
    firstPid = firstJob.worker.pid
    secondJob = register()
    assert secondJob.worker.pid == firstPid
    assert np.array_equal(getVoxels(secondJob.result.volume), getVoxels(firstJob.result.volume))

    cancelledJob = register(wait=False)
    pollUntil(cancelledJob, lambda: cancelledJob.worker and cancelledJob.worker.pid)
    startTime = time.monotonic()
    cancelledJob.cancel()
    assert time.monotonic() - startTime < 1
    assertCleanedUp(cancelledJob)

    idlePid = register().worker.pid
    assert isProcessAlive(idlePid)
    if os.name == "posix":  # otherwise a request to a worker that has just exited would terminate Slicer
        assert signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN
    return os.getpid(), idlePid


def test_the_worker_is_reused_and_exits_when_slicer_is_killed(display, tmp_path):
    application = DesktopSlicer(tmp_path, display)
    try:
        slicerPid, workerPid = application.call(registerRepeatedly)
        os.kill(slicerPid, getattr(signal, "SIGKILL", signal.SIGTERM))
    finally:
        application.quit()
    assert not isProcessAlive(workerPid)
