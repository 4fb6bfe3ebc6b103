"""Score a transform, from this program or any other, or compare two label maps."""

from __future__ import annotations

import argparse

from isareg.cli import arguments
from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "template", nargs="?", metavar="TEMPLATE", help="The fixed volume. Comparing label maps needs none."
    )
    arguments.add_transform(parser, "--transform", "From template points to subject points")
    arguments.add_transform(parser, "--inverse", "Its inverse, to measure the round-trip error")
    parser.add_argument(
        "--subject", metavar="VOLUME", help="The moving volume, for --html-report's pictures."
    )
    parser.add_argument(
        "--run-report",
        metavar="FILE.json",
        help="The registration's own --report, to add its similarity, decisions, warnings and guide marks.",
    )
    parser.add_argument(
        "--setting",
        action="append",
        default=[],
        type=_parse_setting,
        metavar="TITLE=TEXT",
        help="A further row for --html-report's settings. May be repeated.",
    )
    arguments.add_scoring(parser)
    arguments.add_quality_outputs(parser.add_argument_group("outputs"))


def _parse_setting(argument: str) -> tuple[str, str]:
    title, separator, text = argument.partition("=")
    if not (title and separator):
        raise argparse.ArgumentTypeError(f"expected TITLE=TEXT, not {argument!r}")
    return title, text


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.api.evaluation import evaluate
    from isareg.api.quality import SUFFIXES_BY_QUALITY_OUTPUT

    notify(Progress("Measuring", 0.0))
    report = evaluate(
        args.template,
        args.transform,
        inverse=args.inverse,
        subject=args.subject,
        exclude_affine=args.exclude_affine,
        run_report=args.run_report,
        settings=dict(args.setting),
        **arguments.parse_scoring_arguments(args),
        **{name: getattr(args, name) for name in SUFFIXES_BY_QUALITY_OUTPUT},
    )
    return Finished(report.summary(), report.to_dict())
