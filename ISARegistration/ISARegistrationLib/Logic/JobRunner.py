"""Starts tasks as jobs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import slicer

from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Runtime.Worker import Interpreter


class JobRunner:
    """The base of the logic. An application with an event loop overrides all but `startJob`."""

    def startJob(
        self,
        task: Callable[[Job], Steps[Any]],
        requiredNodes: Iterable[slicer.vtkMRMLNode | None] = (),
        wait: bool = False,
    ) -> Job:
        """Run any `task`. It is cancelled if one of `requiredNodes` is deleted."""
        job = Job(task, self.getInterpreter(), requiredNodes)
        if wait:
            job.wait(self.processEvents)
        else:
            self.schedulePoll(job)
        return job

    def getInterpreter(self) -> Interpreter:
        return Interpreter(sys.executable)

    def schedulePoll(self, job: Job) -> None:
        """Arrange for `job` to be polled. Without an event loop, the caller polls it."""

    def processEvents(self) -> None:
        """Keep the application responsive during a blocking call. Without one, there is nothing to do."""
