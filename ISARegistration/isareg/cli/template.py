"""Build an unbiased population template from many volumes."""

from __future__ import annotations

import argparse
import time
from dataclasses import replace
from pathlib import Path

from isareg.cli import arguments
from isareg.cli.batch import run_batch
from isareg.cohort import ITERATIONS
from isareg.events import Event, Finished, Listener, Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_cohort(parser, "images")
    parser.add_argument(
        "--output",
        required=True,
        metavar="VOLUME",
        help="The template, in the first image's pose and voxels.",
    )
    parser.add_argument(
        "--iterations",
        type=int,
        default=ITERATIONS,
        metavar="N",
        help=f"The rounds of registering and averaging after the linear one. Default: {ITERATIONS}.",
    )
    arguments.add_batch_outputs(parser, "End with a batch of all the images to the template, written here.")
    arguments.add_jobs(parser)
    arguments.add_options(parser)


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    from isareg.cohort.batch.layout import assign_subject_directories, lock_output_directory
    from isareg.cohort.subjects import collect_cohort
    from isareg.cohort.template.builder import build_template
    from isareg.io.atomic import check_outputs
    from isareg.io.images import VOLUME_SUFFIXES

    start_time = time.perf_counter()
    # Collected once, as the template may be written into the images' directory.
    cohort = collect_cohort(args.images)
    check_outputs([(args.output, VOLUME_SUFFIXES)], cohort.files)
    if args.output_dir:
        # Reject an unusable directory before the template is built.
        with lock_output_directory(directory := Path(args.output_dir)):
            assign_subject_directories(directory, cohort, [args.model, args.output])
    build_fraction = 1 - 1 / (args.iterations + 2) if args.output_dir and args.iterations > 0 else 1
    template = build_template(
        cohort.subjects,
        args.output,
        iterations=args.iterations,
        model=args.model,
        jobs=args.jobs,
        options=arguments.parse_options(args),
        on_progress=lambda stage, fraction: notify(Progress(stage, build_fraction * fraction)),
    )
    lines = [
        f"Warning: {name} failed to register, and was left out of the template." for name in template.doubtful
    ]
    lines.append(f"The last round moved the template by {template.mean_displacement_mm:.2g} mm on average.")
    lines.append(f"Saved {args.output}")

    def notify_batch_event(event: Event) -> None:
        rescaled = isinstance(event, Progress) and replace(
            event, fraction=build_fraction + (1 - build_fraction) * event.fraction
        )
        notify(rescaled or event)

    status = 0
    if args.output_dir:
        batch_result = run_batch([args.output], cohort.subjects, args, notify_batch_event)
        lines, status = [*lines, batch_result.summary], batch_result.status
    result = {
        "images": len(cohort.subjects),
        "seconds": time.perf_counter() - start_time,
        "mean_displacement_mm": template.mean_displacement_mm,
    }
    return Finished("\n".join(lines), result, status)
