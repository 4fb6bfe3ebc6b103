"""Propose the subject's counterparts of points in the template."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from isareg.cli import arguments
from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("template", metavar="TEMPLATE")
    parser.add_argument("subject", metavar="SUBJECT")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--point",
        action="append",
        type=_parse_point,
        metavar="L,P,S",
        help="A template point in LPS millimetres, as in --point=-10,4.5,20. May be repeated.",
    )
    source.add_argument("--points", metavar="FILE", help="Template points: .csv, .fcsv or .mrk.json.")
    arguments.add_transform(parser, "--transform", "Search only near where this maps each point")
    parser.add_argument(
        "--output", metavar="FILE", help="The subject's points, in the format of --points, or else as .csv."
    )
    arguments.add_model(parser)
    arguments.add_device(parser)


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    import numpy as np

    from isareg.api.matching import match_points
    from isareg.io.atomic import check_outputs, write_outputs, write_text
    from isareg.io.points import load_points

    points = load_points(args.point or args.points)
    suffix = ".csv" if args.point else Path(args.points).suffix.lower()
    inputs = args.template, args.subject, args.points, args.transform, args.model
    check_outputs([(args.output, (suffix,))], inputs)
    notify(Progress("Matching", 0.0))
    matches = match_points(
        args.template, args.subject, points.positions, args.transform, model=args.model, device=args.device
    )
    lines = [
        f"Point {number}: LPS {tuple(match.point.round(2).tolist())}, score {match.score:.2f}"
        + (", ambiguous" if match.is_ambiguous else "")
        for number, match in enumerate(matches, 1)
    ]
    if args.output:
        text = points.format_text(np.array([match.point for match in matches]))
        write_outputs({args.output: partial(write_text, text)})
        lines.append(f"Saved {args.output}")
    rows = [{name: np.asarray(value).tolist() for name, value in vars(match).items()} for match in matches]
    return Finished("\n".join(lines), {"matches": rows})


def _parse_point(text: str) -> tuple[float, float, float]:
    try:
        left, posterior, superior = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not three numbers separated by commas") from None
    return left, posterior, superior
