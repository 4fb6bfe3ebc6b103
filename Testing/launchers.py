"""Shell scripts that act as the engine's Python."""

import shlex
import sys

from ISARegistrationLib.Runtime.Worker import Interpreter

_BLOCKING_WORKER_SCRIPT = """
import time
from isareg.cli import demo, worker
demo.run = lambda *_: time.sleep(120)
worker.main()
"""
# The real worker, except that its `demo` command blocks.
BLOCKING_WORKER_COMMAND = shlex.join([sys.executable, "-c", _BLOCKING_WORKER_SCRIPT])


def createLauncher(directory, body=f"{BLOCKING_WORKER_COMMAND}; exit $?"):
    """Return an Interpreter that runs `body`. By default the worker is its child, as with PythonSlicer."""
    path = directory / "python"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return Interpreter(str(path))


def runBlockingTask(job):
    yield from job.run("demo")
