"""Prints a command's events and log records, for a terminal or for a program."""

from __future__ import annotations

import importlib.util
import logging
from contextlib import suppress
from typing import Any, TextIO

from isareg.events import Event, Failed, Finished, Progress, format_event


def configure_logging(stream: TextIO, verbose: bool) -> None:
    """Prints the `isareg` logger's warnings on `stream` and, if `verbose`, its INFO records too."""
    logger = logging.getLogger("isareg")
    logger.addHandler(logging.StreamHandler(stream))
    logger.setLevel(logging.INFO if verbose else logging.WARNING)


def print_event(event: Event) -> None:
    """Prints `event` as a JSON line on standard output."""
    _print_line(format_event(event))


def _print_line(text: str) -> None:
    # A closed pipe, as after `| head`, is not an error of the command.
    with suppress(OSError):
        print(text, flush=True)  # noqa: T201


class TerminalListener:
    """A progress bar and errors on standard error, the summary on standard output."""

    def __init__(self, stderr: TextIO, show_bar: bool) -> None:
        self._stderr = stderr
        # Slicer's own Python has no tqdm.
        self._show_bar = show_bar and stderr.isatty() and bool(importlib.util.find_spec("tqdm"))
        self._bar: Any = None

    def __call__(self, event: Event) -> None:
        match event:
            case Progress() if self._show_bar:
                self._update_bar(event)
            case Finished():
                self._close_bar()
                _print_line(event.summary)
            case Failed():
                self._close_bar()
                self._stderr.write(f"{event.details}isareg: {event.message}\n")

    def _update_bar(self, progress: Progress) -> None:
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                total=1,
                file=self._stderr,
                leave=False,
                bar_format="{percentage:3.0f}% |{bar:30}| {elapsed} {desc}",
            )
        self._bar.n = progress.fraction
        self._bar.set_description_str(progress.stage)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
