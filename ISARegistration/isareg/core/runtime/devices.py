"""Device selection, with a fallback to the CPU."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy

import torch

from isareg.core.diagnostics import log_decision
from isareg.errors import IsaregError


class DeviceRunner:
    """Runs jobs on the `requested` device until one fails there, and on the CPU from then on."""

    def __init__(self, requested: str) -> None:
        has_gpu = requested != "cpu" and torch.cuda.is_available()
        if requested == "cuda" and not has_gpu:
            raise IsaregError("Device cuda was asked for, but PyTorch finds no CUDA GPU. Use auto or cpu.")
        self.device = torch.device("cuda" if has_gpu else "cpu")
        self.notes: list[str] = []
        self._callback_error: RuntimeError | None = None

    def fork(self) -> DeviceRunner:
        """Returns a runner in the same state, whose later failures do not affect this one."""
        runner = copy(self)
        runner.notes = list(self.notes)
        return runner

    def wrap_callback[**Parameters](self, callback: Callable[Parameters, None]) -> Callable[Parameters, None]:
        """Returns `callback`, such that `run` propagates its exceptions instead of blaming the device."""

        def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> None:
            try:
                callback(*arguments, **keywords)
            except RuntimeError as error:
                self._callback_error = error
                raise

        return call

    def run[Result](self, job: Callable[[torch.device], Result]) -> Result:
        with torch.inference_mode():
            if self.device.type != "cpu":
                try:
                    return job(self.device)
                # torch raises RuntimeError for a lack of memory and for every failed kernel.
                except RuntimeError as error:
                    if error is self._callback_error:
                        raise
                    cause = str(error).strip().partition("\n")[0].partition(". ")[0]
                    self.notes.append(f"The GPU failed ({cause}), so the CPU finished the work.")
                    log_decision("device", f"cpu, after {cause}")
                    self.device = torch.device("cpu")
            return job(self.device)
