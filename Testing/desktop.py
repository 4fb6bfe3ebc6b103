"""Starts desktop Slicer, and has it call functions of the test modules."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from multiprocessing.connection import Listener
from pathlib import Path
from threading import Thread

TESTING = Path(__file__).resolve().parent
MODULE = TESTING.parent / "ISARegistration"
_CALL_TIMEOUT_SECONDS = 900


def getInstalledFiles():
    """What the module's CMakeLists.txt installs, relative to its directory."""
    lists = re.findall(r"set\(MODULE_PYTHON_\w+(.*?)\)", (MODULE / "CMakeLists.txt").read_text(), re.DOTALL)
    return " ".join(lists).split()


@contextmanager
def startDisplay():
    """Environment variables for a screen: a virtual one on Linux, so that no window gets in the way."""
    if sys.platform != "linux" or not shutil.which("Xvfb"):
        yield {}
        return
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1600x1000x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield {"DISPLAY": f":{server.stdout.readline().strip()}", "QT_QPA_PLATFORM": "xcb"}
        finally:
            server.terminate()


class DesktopSlicer:
    """One Slicer with settings of its own. Unless it has torch, its engine runs in this Python."""

    def __init__(self, directory, environment, module=MODULE):
        self.log = directory / "slicer.log"
        arguments = ["--no-splash", "--disable-settings", "--ignore-slicerrc", "--disable-cli-modules"]
        arguments += ["--additional-module-paths", str(module), "--python-script", str(TESTING / "driver.py")]
        with Listener() as listener, self.log.open("wb") as log:
            variables = {"ISAREG_TEST_ADDRESS": listener.address, "ISAREG_TEST_PYTHON": sys.executable}
            self.process = subprocess.Popen(
                [os.environ["SLICER_EXECUTABLE"], *arguments],
                env={**os.environ, **environment, **variables},
                stdout=log,
                stderr=log,
            )
            accepting = Thread(target=lambda: setattr(self, "_connection", listener.accept()), daemon=True)
            accepting.start()
            while accepting.is_alive():
                assert self.process.poll() is None, self.log.read_text(errors="replace")
                accepting.join(0.1)

    def call(self, function, *arguments):
        """Returns `function(driver, *arguments)` from inside Slicer, or fails with its traceback."""
        self._connection.send((function.__code__.co_filename, function.__name__, arguments))
        assert self._connection.poll(_CALL_TIMEOUT_SECONDS), "Slicer does not answer"
        failure, value = self._connection.recv()
        assert not failure, failure
        return value

    def quit(self):
        self._connection.close()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
