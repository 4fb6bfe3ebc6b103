"""Correct a transform near guide landmarks or guide labels, and keep it elsewhere."""

from __future__ import annotations

import argparse

from isareg.cli import register
from isareg.events import Finished, Listener


def add_arguments(parser: argparse.ArgumentParser) -> None:
    register.add_arguments(parser, is_refinement=True)


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    return register.run(args, notify, is_refinement=True)
