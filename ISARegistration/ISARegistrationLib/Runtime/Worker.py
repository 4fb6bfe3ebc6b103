"""The `python -m isareg.cli.worker` processes, of which one is kept between commands."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from isareg.cli.worker import ARGUMENTS_FILE_NAME
from isareg.errors import IsaregError
from isareg.events import Event, Started, parse_event
from ISARegistrationLib.Translation import _

# `python -m` searches its working directory first, so any Python runs this module's own engine.
_ENGINE_PARENT = Path(__file__).resolve().parents[2]
_STOP_TIMEOUT_SECONDS = 0.4


@dataclass(frozen=True)
class Interpreter:
    """The Python that runs the engine."""

    executable: str
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))

    @classmethod
    def createExternal(cls, executable: str, startupEnvironment: Mapping[str, str]) -> Interpreter:
        """Return an interpreter other than Slicer's, with Slicer's libraries removed from its environment."""
        environment = {
            key: text for key, text in startupEnvironment.items() if key not in ("PYTHONHOME", "PYTHONPATH")
        }
        path = executable.strip().strip('"')  # Windows' "Copy as path" adds quotes
        return cls(os.path.expanduser(path), environment)  # noqa: PTH111 (a bare name is found on PATH)


class Worker:
    """A process of `interpreter` that runs one command at a time.

    Its events are read from a non-blocking pipe, because Python threads do not run while Slicer's event loop
    is idle.
    """

    _idleWorker: ClassVar[Worker | None] = None

    def __init__(self, interpreter: Interpreter) -> None:
        self.pid: int | None = None  # None until the current command has started
        self.isReused = False
        self._interpreter = interpreter
        self._lastPid: int | None = None  # of any command
        self._partialLine = b""
        self._logFile = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by `stop`)
        try:
            self._process = subprocess.Popen(
                [interpreter.executable, "-m", "isareg.cli.worker"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._logFile,
                cwd=_ENGINE_PARENT,
                env={**interpreter.environment, "PYTHONIOENCODING": "utf-8"},
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            self._logFile.close()
            message = _("The engine's Python, {path}, could not be started: {cause}.")
            raise IsaregError(message.format(path=interpreter.executable, cause=error.strerror)) from error
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._events = self._process.stdin, self._process.stdout
        os.set_blocking(self._events.fileno(), False)

    @classmethod
    def acquire(cls, interpreter: Interpreter) -> Worker:
        """Return the idle worker if it runs `interpreter`, or a new one. `release` or `stop` must follow."""
        worker = cls._idleWorker
        if worker and worker._interpreter == interpreter and worker.exitStatus is None:
            cls._idleWorker = None
            worker.pid, worker.isReused = None, True
            return worker
        cls.stopIdleWorker()
        return cls(interpreter)

    def release(self) -> None:
        """Make this the idle worker, after a command that succeeded."""
        self.stopIdleWorker()
        self._logFile.seek(0)  # the process shares this file offset
        self._logFile.truncate()
        Worker._idleWorker = self

    @classmethod
    def stopIdleWorker(cls) -> None:
        worker, cls._idleWorker = cls._idleWorker, None
        if worker:
            worker.stop()

    @property
    def exitStatus(self) -> int | None:
        return self._process.poll()

    def submitCommand(self, arguments: Sequence[str], jobDirectory: Path) -> None:
        """Start `isareg` with `arguments`, and with its temporary files in `jobDirectory`."""
        # Arguments that exceed the pipe's capacity would block Slicer until the process reads them.
        (jobDirectory / ARGUMENTS_FILE_NAME).write_text(json.dumps(list(arguments)), encoding="ascii")
        with suppress(OSError):  # the process has exited, which `exitStatus` reports
            self._requests.write(f"{json.dumps(str(jobDirectory))}\n".encode())

    def readEvents(self) -> list[Event]:
        """Return the events that the process has written since the previous call."""
        *lines, self._partialLine = (self._partialLine + (self._events.read() or b"")).split(b"\n")
        events = [event for event in map(parse_event, lines) if event]
        for event in events:
            if isinstance(event, Started):
                self.pid = self._lastPid = event.pid
        return events

    def readLog(self) -> str:
        """Return the standard error of the last command, once the process has exited."""
        self._logFile.seek(0)
        return self._logFile.read().decode("utf-8", errors="replace")

    def stop(self) -> None:
        """Terminate the worker process, which may be the child of a launcher such as PythonSlicer."""
        self._requests.close()
        try:
            self._process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(OSError, subprocess.TimeoutExpired):
                self.readEvents()  # the worker may have reported its pid since the last poll
                if self._lastPid:
                    # Windows has no SIGKILL, but there any signal is TerminateProcess.
                    os.kill(self._lastPid, getattr(signal, "SIGKILL", signal.SIGTERM))
                    # That returns at once. The launcher ends when the worker has, and its files are closed.
                    self._process.wait(_STOP_TIMEOUT_SECONDS)
            self._process.kill()
            self._process.wait()
        self._events.close()
        self._logFile.close()
