"""Transform a volume, a label map, a 4D series or points from the subject to the template, or in reverse."""

from __future__ import annotations

import argparse
from pathlib import Path

from isareg.cli import arguments
from isareg.errors import IsaregError
from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="INPUT", help="A volume, a 4D series, or points in a .csv, .fcsv or .mrk.json file."
    )
    arguments.add_transform(parser, "--transform", "The transform that register wrote", required=True)
    parser.add_argument("--output", required=True, metavar="FILE", help="Points keep their file's format.")
    parser.add_argument(
        "--reference",
        metavar="VOLUME",
        help="The output grid for a volume: the template, or with --reverse the subject.",
    )
    parser.add_argument("--reverse", action="store_true", help="Go from the template to the subject.")
    add_interpolation(parser)
    parser.add_argument(
        "--fill", type=float, metavar="VALUE", help="The value outside the input. Default: its background."
    )


def add_interpolation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interpolation",
        choices=("auto", "linear", "nearest", "cubic"),
        default="auto",
        help="Auto is nearest for a label map and linear for an image.",
    )


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.io.points import POINT_SUFFIXES

    notify(Progress("Applying the transform", 0.0))
    is_point_file = Path(args.input).suffix.lower() in POINT_SUFFIXES
    return _transform_points(args) if is_point_file else _transform_volume(args, notify)


def _transform_points(args: argparse.Namespace) -> Finished:
    from isareg.api.resampling import apply_to_points
    from isareg.io.atomic import check_outputs, write_outputs, write_text
    from isareg.io.points import read_points

    suffix = Path(args.input).suffix.lower()
    check_outputs([(args.output, (suffix,))], (args.input, args.transform, args.reference))
    points = read_points(args.input)
    text = points.format_text(apply_to_points(points.positions, args.transform, reverse=args.reverse))
    write_outputs({args.output: lambda path: write_text(text, path)})
    return Finished(f"Saved {args.output}")


def _transform_volume(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.api.resampling import TransformedSeries
    from isareg.io.atomic import check_outputs, write_outputs
    from isareg.io.images import VOLUME_SUFFIXES, write_volume
    from isareg.io.series import open_series
    from isareg.io.series_output import SERIES_SUFFIXES, check_series_format, write_series

    # Read first: for an input that is not a volume, the checks below would give misleading advice.
    series = open_series(args.input)
    if args.reference is None:
        side = "subject" if args.reverse else "template"
        raise IsaregError(f"{args.input}: a volume needs an output grid. Give the {side} as --reference.")
    is_series = series.frame_count > 1
    suffixes = SERIES_SUFFIXES if is_series else VOLUME_SUFFIXES
    check_outputs([(args.output, suffixes)], (args.input, args.transform, args.reference))
    check_series_format(series, args.output)
    layer_count = 1 if is_series else series.read_frame(0).GetNumberOfComponentsPerPixel()
    if layer_count > 1 and not args.output.lower().endswith(".nrrd"):
        raise IsaregError(
            f"{args.output}: a segmentation of {layer_count} layers must be saved as .seg.nrrd."
        )

    def report_frame(index: int) -> None:
        notify(Progress("Applying the transform", index / series.frame_count))

    result = TransformedSeries(
        series, args.transform, args.reference, args.reverse, args.interpolation, args.fill, report_frame
    )
    if is_series:
        write_outputs({args.output: lambda path: write_series(result.output, path, result.reference)})
    else:
        image = result.output.read_frame(0)
        write_outputs({args.output: lambda path: write_volume(image, path, result.reference)})
    content, interpolation = (
        "label map" if result.resampler.is_label_map else "image",
        result.resampler.interpolation,
    )
    frames = f"{series.frame_count} frames, " if is_series else ""
    summary = f"Saved {args.output} ({frames}{content}, {interpolation} interpolation)"
    if result.warning:
        summary = f"Warning: {result.warning}\n{summary}"
    return Finished(summary, {"interpolation": interpolation, "warning": result.warning})
