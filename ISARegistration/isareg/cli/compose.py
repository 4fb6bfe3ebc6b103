"""Join and invert transforms into one file."""

from __future__ import annotations

import argparse

from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "transforms",
        nargs="+",
        metavar="TRANSFORM",
        help="ITK or ANTs files, in antsApplyTransforms' order. [FILE,1] is the inverse of FILE.",
    )
    parser.add_argument(
        "--output",
        required=True,
        metavar="FILE",
        help="A .h5 or .tfm file, .mat if the result is linear, or with --reference a volume.",
    )
    parser.add_argument("--invert", action="store_true", help="Invert the whole chain.")
    parser.add_argument(
        "--reference",
        metavar="VOLUME",
        help="Write one displacement field on this grid: the template's, or for an inverse the subject's.",
    )


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.api.composition import compose_chain

    notify(Progress("Composing", 0.0))
    warning = compose_chain(args.transforms, args.invert, args.reference, args.output).warning
    summary = f"Saved {args.output}"
    return Finished(f"Warning: {warning}\n{summary}" if warning else summary, {"warning": warning})
