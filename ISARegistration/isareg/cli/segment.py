"""Label an image: register labelled atlases to it, and fuse their labels."""

from __future__ import annotations

import argparse

from isareg.cli import arguments
from isareg.cli.batch import EXIT_PARTIAL_FAILURE, add_scheduler
from isareg.events import Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="The volume to label.")
    parser.add_argument(
        "--atlas",
        action="append",
        nargs=2,
        default=[],
        metavar=("VOLUME", "LABELS"),
        help="A volume and its label map or .seg.nrrd file. Repeat it for each atlas.",
    )
    parser.add_argument(
        "--atlas-table",
        action="append",
        default=[],
        metavar="FILE.csv",
        help="A table of atlases, with the columns 'subject' and 'labels'.",
    )
    parser.add_argument(
        "--output",
        required=True,
        metavar="LABELS",
        help="The labels, on the image's grid. A .seg.nrrd file keeps the atlases' names and colours.",
    )
    parser.add_argument("--confidence", metavar="VOLUME", help="The winning label's fraction of the votes.")
    parser.add_argument("--volumes", metavar="FILE.csv", help="The volume of each label.")
    parser.add_argument(
        "--work-dir", metavar="DIRECTORY", help="Keep the registrations here, so that the command can resume."
    )
    add_scheduler(parser)
    arguments.add_jobs(parser)
    arguments.add_options(parser)
    arguments.add_side(parser.add_argument_group("further inputs"), "image")


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.cohort.segmentation.driver import segment

    result = segment(
        [args.image, *args.image_contrast],
        [*args.atlas, *args.atlas_table],
        args.output,
        confidence=args.confidence,
        volumes=args.volumes,
        mask=args.image_mask,
        work_dir=args.work_dir,
        model=args.model,
        jobs=args.jobs,
        scheduler=args.scheduler,
        options=arguments.parse_options(args),
        on_progress=lambda stage, fraction: notify(Progress(stage, fraction)),
    )
    files = {name: getattr(args, name) for name in ("output", "confidence", "volumes")}
    warnings = [
        *(f"The atlas {name} was left out. {cause}" for name, cause in result.excluded),
        *result.warnings,
    ]
    label_count = sum(row.volume_mm3 > 0 for row in result.volumes)
    lines = [
        *(f"Warning: {warning}" for warning in warnings),
        f"Labels found: {label_count}. Atlases used: {len(result.atlases)}.",
        f"Saved {', '.join(filter(None, files.values()))}",
    ]
    details = {
        "atlases": list(result.atlases),
        "excluded": [name for name, _ in result.excluded],
        "warnings": warnings,
        "labels": [row._asdict() for row in result.volumes],
    }
    return Finished("\n".join(lines), files | details, EXIT_PARTIAL_FAILURE if result.excluded else 0)
