"""`python -m isareg.cli.worker` runs commands in sequence in one process, which imports torch once.

Each line of standard input is the path of a job directory, as a JSON string. The file ARGUMENTS_FILE_NAME in
that directory holds a command's arguments as a JSON array. Standard output carries the command's events, as
with `--progress=json`. Later commands reuse the results of memoized functions (`isareg.cache`).

The process exits after a command with a nonzero status, after the idle timeout, and at end of file on
standard input. End of file also aborts the running command and deletes its job directory.
"""

from __future__ import annotations

import argparse
import gc
import json
import logging
import os
import queue
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from isareg.cache import set_cache_capacity
from isareg.cli import build_parser, execute, process
from isareg.cli.listeners import configure_logging
from isareg.events import Event, Finished, format_event

ARGUMENTS_FILE_NAME = "arguments.json"
_IDLE_TIMEOUT_SECONDS = 600.0
_CACHE_CAPACITY_BYTES = 384 << 20


class _Server:
    """Takes over the process's standard input and output."""

    def __init__(self) -> None:
        # Unbuffered, because the interpreter cannot shut down while a thread holds a buffer's lock.
        self._requests = os.fdopen(process.detach_descriptor(0), "rb", buffering=0)
        self._events = os.fdopen(process.detach_descriptor(1), "wb")
        os.dup2(2, 1)  # a library's unterminated output would corrupt the next event's line
        self._pending_directories: queue.SimpleQueue[Path] = queue.SimpleQueue()
        self._job_directory: Path | None = None  # from a request until its Finished event

    def serve_requests(self, idle_timeout: float) -> int:
        """Returns the exit status, once a command fails or none arrives for `idle_timeout` seconds."""
        threading.Thread(target=self._read_requests, daemon=True).start()
        while True:
            try:
                job_directory = self._pending_directories.get(timeout=idle_timeout)
            except queue.Empty:
                return 0
            # A failure may leave threads running or torch partly imported, so the process is not reused.
            if status := self._run_command(job_directory):
                return status
            _release_memory()

    def _run_command(self, job_directory: Path) -> int:
        args = build_parser().parse_args(json.loads((job_directory / ARGUMENTS_FILE_NAME).read_bytes()))
        with _restore_process_state():
            os.environ["TMPDIR"] = tempfile.tempdir = str(job_directory)
            configure_logging(sys.stderr, args.verbose)
            return execute(args, self._send_event)

    def _read_requests(self) -> NoReturn:
        try:
            for line in self._requests:
                self._job_directory = process.parse_job_directory(json.loads(line))
                self._pending_directories.put(self._job_directory)
        except (ValueError, TypeError, argparse.ArgumentTypeError) as error:
            sys.stderr.write(f"A request must be a job directory's path as a JSON string: {error}\n")
        finally:
            process.abort(128 + signal.SIGTERM, self._job_directory)

    def _send_event(self, event: Event) -> None:
        if isinstance(event, Finished):
            self._job_directory = None  # the caller may close standard input before it reads the outputs
        with suppress(OSError):  # the caller has exited, which `_read_requests` handles
            self._events.write(f"{format_event(event)}\n".encode())
            self._events.flush()


@contextmanager
def _restore_process_state() -> Iterator[None]:
    """Restores the working directory, temporary directory, logger, signal handlers and thread counts."""
    logger = logging.getLogger("isareg")
    with ExitStack() as stack:
        stack.enter_context(chdir(Path.cwd()))
        stack.callback(os.environ.__setitem__, "TMPDIR", tempfile.gettempdir())
        stack.callback(setattr, tempfile, "tempdir", tempfile.gettempdir())
        stack.callback(setattr, logger, "handlers", logger.handlers.copy())
        stack.callback(logger.setLevel, logger.level)
        for signal_number in process.TERMINATION_SIGNALS:
            stack.callback(signal.signal, signal_number, signal.getsignal(signal_number))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
        if sitk := sys.modules.get("SimpleITK"):
            thread_count = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
            stack.callback(sitk.ProcessObject.SetGlobalDefaultNumberOfThreads, thread_count)
        yield


def _release_memory() -> None:
    """Returns the previous command's memory to the system."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        # After a failed kernel the CUDA context is unusable. This then raises, which ends the process.
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    process.trim_heap()


def main() -> NoReturn:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle-timeout", type=float, default=_IDLE_TIMEOUT_SECONDS, metavar="SECONDS")
    args = parser.parse_args()
    process.configure_runtime()
    set_cache_capacity(_CACHE_CAPACITY_BYTES)
    process.exit_now(_Server().serve_requests(args.idle_timeout))


if __name__ == "__main__":
    main()
