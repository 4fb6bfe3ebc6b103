"""Private temporary directories that are deleted even when the process is terminated."""

from __future__ import annotations

import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SCRATCH_PREFIX = ".isareg-"
_active_directories: set[Path] = set()

# Waits for the end of its standard input, which closes when the parent process exits.
_CLEANUP_SCRIPT = """
import os, shutil, sys, time
sys.stdin.read()
for _ in range(50):
    for directory in sys.argv[1:]:
        shutil.rmtree(directory, ignore_errors=True)
    if not any(map(os.path.exists, sys.argv[1:])):
        break
    time.sleep(0.1)
"""
_cleanup_processes: list[subprocess.Popen[bytes]] = []


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yields a private directory in `parent`, or in the system's temporary directory, and deletes it."""
    if parent and sys.platform == "win32":
        # A file renamed out of `mkdtemp`'s directory would keep its owner-only access list, and on
        # Python 3.12 `mkdtemp` retries two billion times if it may not write to `parent`.
        directory = parent.absolute() / (SCRATCH_PREFIX + secrets.token_hex(4))
        directory.mkdir()
    else:
        directory = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
    _active_directories.add(directory)
    try:
        yield directory
    finally:
        remove_directory(directory)
        _active_directories.discard(directory)


def remove_directory(directory: Path) -> None:
    """Deletes `directory`, with retries: on Windows a virus scanner or an exiting process may lock a file."""
    for delay_seconds in (0, 0.02, 0.08, 0.3):
        time.sleep(delay_seconds)
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            return


def remove_before_exit(*extra_directories: Path) -> None:
    """Deletes the active temporary directories and `extra_directories` before an exit without unwinding.

    Files that this process holds open are deleted by a child process after the exit.
    """
    directories = [*extra_directories, *_active_directories.copy()]
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        if remaining := [str(directory) for directory in directories if directory.exists()]:
            cleanup_process = subprocess.Popen(
                [sys.executable, "-c", _CLEANUP_SCRIPT, *remaining],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            _cleanup_processes.append(cleanup_process)  # keeps the pipe open
