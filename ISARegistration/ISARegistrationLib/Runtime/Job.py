"""Runs a task in short steps from the event loop, and removes its files when it ends.

A task is a generator function. It writes its inputs into the job's directory, runs `isareg` commands with
`yield from job.run(...)`, and modifies the scene only after its last `yield`. Each `yield` returns control
to the event loop, and is a cancellation point.
"""

from __future__ import annotations

import enum
import logging
import tempfile
import time
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any, ClassVar

import slicer

from isareg.errors import IsaregError
from isareg.events import JOB_DIRECTORY_PREFIX, Failed, Finished, Preview, Progress
from isareg.io.temporary import remove_directory
from ISARegistrationLib.Runtime.Worker import Interpreter, Worker
from ISARegistrationLib.Translation import _

type Steps[T] = Generator[None, None, T]
_POLL_INTERVAL_SECONDS = 0.04


class State(enum.Enum):
    RUNNING = enum.auto()
    FINISHED = enum.auto()
    FAILED = enum.auto()
    CANCELLED = enum.auto()


class Job:
    """Runs `task` with `interpreter`, and is cancelled if one of `requiredNodes` is deleted.

    `result` is the task's return value. `message` and `details` give the cause of a failure or cancellation.
    """

    running: ClassVar[list[Job]] = []

    def __init__(
        self,
        task: Callable[[Job], Steps[Any]],
        interpreter: Interpreter,
        requiredNodes: Iterable[slicer.vtkMRMLNode | None] = (),
    ) -> None:
        self.state = State.RUNNING
        self.stage, self.fraction = _("Preparing"), 0.0
        self.result: Any = None
        self.message = self.details = ""
        self.warnings: list[str] = []  # about a job that finished
        self.listeners: list[Callable[[Job], None]] = []
        self.worker: Worker | None = None  # of the latest command
        self.directory = Path(tempfile.mkdtemp(prefix=JOB_DIRECTORY_PREFIX))
        self._interpreter = interpreter
        self._requiredNodes = [node for node in requiredNodes if node]
        self._namesByPath: dict[str, str] = {}
        self._steps = task(self)
        self._isStepping = self._isCommandRunning = False
        self._scene = slicer.mrmlScene
        self._closeObserver = self._scene.AddObserver(self._scene.StartCloseEvent, lambda *_: self.cancel())
        Job.running.append(self)

    @property
    def pollInterval(self) -> float:
        """The delay before the next `poll`, in seconds."""
        return _POLL_INTERVAL_SECONDS if self._isCommandRunning else 0.001

    def getPath(self, name: str, node: slicer.vtkMRMLNode | None = None) -> str:
        """Return the path of `name` in the job's private directory, or `name` itself if it is absolute.

        Error messages show the name of `node` instead of that path.
        """
        path = str(self.directory / name)
        if node:
            self._namesByPath[path] = node.GetName() or name
        return path

    def run(self, *arguments: str, onPreview: Callable[[str], None] | None = None) -> Steps[Finished]:
        """Run `isareg` with `arguments` in a worker. `onPreview` receives the latest preview's path."""
        while True:
            worker = self.worker = Worker.acquire(self._interpreter)
            self._isCommandRunning, finalEvent = True, None
            try:
                worker.submitCommand(arguments, self.directory)
                finalEvent = yield from self._waitForCommand(worker, onPreview)
                # Retry if a reused worker exited before it started the command, as at its idle timeout.
                if worker.pid or not worker.isReused:
                    return self._getFinishedEvent(finalEvent, worker)
            finally:
                self._isCommandRunning = False
                if _isSuccess(finalEvent):
                    worker.release()
                else:
                    worker.stop()

    def poll(self) -> None:
        """Run the next step of the task, and notify the listeners."""
        if self.state is not State.RUNNING or self._isStepping:
            return
        for node in self._requiredNodes:
            if not self._scene.IsNodePresent(node):
                self.cancel(_("Cancelled, because {name} was deleted.").format(name=node.GetName()))
                return
        state, message = self._runStep()
        if state is State.RUNNING:
            self._notifyListeners()
        else:
            self._finish(state, message)

    def wait(self, processEvents: Callable[[], None] = lambda: None) -> Any:
        """Block, calling `processEvents` between steps. Return `result` or raise IsaregError."""
        try:
            while self.state is State.RUNNING:
                self.poll()
                processEvents()
                time.sleep(self.pollInterval)
        finally:
            self.cancel()
        if self.state is not State.FINISHED:
            raise IsaregError(self.message)
        return self.result

    def cancel(self, message: str = "") -> None:
        if self.state is State.RUNNING and not self._isStepping:
            try:
                self._steps.close()
            finally:
                self._finish(State.CANCELLED, message or _("Cancelled."))

    @classmethod
    def cancelAll(cls) -> None:
        """Cancel every job and stop the idle worker, so that no engine process remains."""
        for job in list(cls.running):
            job.cancel()
        Worker.stopIdleWorker()

    def _runStep(self) -> tuple[State, str]:
        self._isStepping = True
        try:
            next(self._steps)
        except StopIteration as stop:
            self.result = stop.value
            return State.FINISHED, ""
        except IsaregError as error:
            return State.FAILED, str(error)
        except OSError as error:
            return State.FAILED, _("Cannot access {path}: {cause}.").format(
                path=error.filename or self.directory, cause=error.strerror or error
            )
        except Exception as error:
            logging.exception("An ISA Registration job failed")
            failure = Failed.from_exception(error)
            self.details = failure.details
            return State.FAILED, failure.message
        finally:
            self._isStepping = False
        return State.RUNNING, ""

    def _waitForCommand(
        self, worker: Worker, onPreview: Callable[[str], None] | None
    ) -> Steps[Finished | Failed | None]:
        """Return the command's final event, if any, once the command has succeeded or `worker` has exited."""
        finalEvent: Finished | Failed | None = None
        while True:
            hasExited, preview = worker.exitStatus is not None, None
            for event in worker.readEvents():
                match event:
                    case Progress():
                        self.stage, self.fraction = event.stage, event.fraction
                    case Preview():
                        preview = event.path
                    case Finished() | Failed():
                        finalEvent = event
            if hasExited or _isSuccess(finalEvent):
                return finalEvent
            if preview and onPreview and not finalEvent:
                onPreview(preview)
            yield

    def _getFinishedEvent(self, finalEvent: Finished | Failed | None, worker: Worker) -> Finished:
        if isinstance(finalEvent, Finished):
            return finalEvent
        if isinstance(finalEvent, Failed):
            self.details = finalEvent.details
            raise IsaregError(finalEvent.message)
        self.details = _("Exit status {status}").format(status=worker.exitStatus) + f"\n{worker.readLog()}"
        if worker.pid:
            raise IsaregError(_("The engine stopped unexpectedly. It may have run out of memory."))
        message = _("The engine did not start in {path}.").format(path=self._interpreter.executable)
        raise IsaregError(message)

    def _finish(self, state: State, message: str = "") -> None:
        for path, name in self._namesByPath.items():
            message = message.replace(path, name)
        self.state, self.message = state, message
        Job.running.remove(self)
        self._scene.RemoveObserver(self._closeObserver)
        remove_directory(self.directory)
        self._notifyListeners()

    def _notifyListeners(self) -> None:
        for listener in self.listeners:
            listener(self)


def _isSuccess(finalEvent: Finished | Failed | None) -> bool:
    """Return whether the worker accepts another command after `finalEvent`. Otherwise it exits."""
    return isinstance(finalEvent, Finished) and finalEvent.status == 0
