"""The `isareg` command.

Each name in COMMANDS is a module here with a docstring (its help), `add_arguments(parser)` and
`run(args, notify) -> Finished`. They import numpy, SimpleITK and torch only inside `run`, so that
`--help` answers at once.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from isareg import __version__
from isareg.cli import process
from isareg.cli.listeners import TerminalListener, configure_logging, print_event
from isareg.events import Failed, Finished, Listener, Started

COMMANDS = (
    "register",
    "refine",
    "apply",
    "compose",
    "evaluate",
    "uncertainty",
    "match",
    "features",
    "train",
    "batch",
    "template",
    "segment",
    "motion",
    "demo",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="isareg", description="Deformable registration by features learned without labels."
    )
    parser.add_argument("--version", action="version", version=f"isareg {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"isareg.cli.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
        command.add_argument(
            "--verbose", action="store_true", help="Log each decision of the run on standard error."
        )
        process.add_arguments(command)
    return parser


def execute(args: argparse.Namespace, notify: Listener) -> int:
    """Runs a parsed command and returns its exit status."""
    notify(Started(os.getpid(), __version__))
    try:
        finished: Finished = args.run(args, notify)
    except Exception as error:  # noqa: BLE001
        notify(Failed.from_exception(error))
        return 1
    notify(finished)
    return finished.status


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """The entry point. `argv` defaults to the process's arguments."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name or a help text may hold characters that the locale's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    process.configure_process(args)
    if args.progress == "json":
        configure_logging(sys.stderr, args.verbose)
        process.exit_now(execute(args, print_event))
    stderr = process.claim_stderr()
    configure_logging(stderr, args.verbose)
    # Log records would break up the line of a progress bar.
    process.exit_now(execute(args, TerminalListener(stderr, args.progress == "bar" and not args.verbose)))
