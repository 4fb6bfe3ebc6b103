"""Register many subjects to one template. The same command again resumes where it stopped."""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isareg.cli import arguments
from isareg.events import Finished, Listener, Preview, Progress

if TYPE_CHECKING:
    from isareg.cohort.subjects import SubjectSources

EXIT_PARTIAL_FAILURE = 3  # the exit status
_MAX_LISTED_OUTCOMES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("template", metavar="TEMPLATE", help="The volume that stays fixed.")
    arguments.add_cohort(parser, "subjects")
    arguments.add_batch_outputs(
        parser, "For a subdirectory per subject, quality.csv and index.html.", required=True
    )
    for flag, help_text in (
        ("--log-jacobian", "Write each subject's log Jacobian determinant, on the template's grid."),
        ("--exclude-affine", "Leave the affine part out of --log-jacobian."),
        ("--volume-change", "Write each subject's volume change by region of --template-labels, as CSV."),
    ):
        parser.add_argument(flag, action="store_true", help=help_text)
    add_scheduler(parser)
    arguments.add_jobs(parser)
    arguments.add_options(parser)
    inputs = parser.add_argument_group("further inputs")
    arguments.add_side(inputs, "template")
    inputs.add_argument("--template-labels", metavar="VOLUME", help="To score the subjects' labels against.")


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers, which share your files."
    )


def run(args: argparse.Namespace, notify: Listener) -> Finished:
    names = (
        "template_mask",
        "template_labels",
        "scheduler",
        "log_jacobian",
        "exclude_affine",
        "volume_change",
    )
    inputs = {name: getattr(args, name) for name in names}
    return run_batch([args.template, *args.template_contrast], args.subjects, args, notify, **inputs)


def run_batch(
    template: list[str], subjects: SubjectSources, args: argparse.Namespace, notify: Listener, **inputs: Any
) -> Finished:
    """Runs a batch with the options in `args`. `inputs` are further keywords of `isareg.batch`."""
    from isareg.cohort.batch.driver import batch
    from isareg.cohort.batch.review import format_status_counts
    from isareg.cohort.outcomes import INDEX_NAME, PAGE_NAME, TABLE_NAME, sort_by_severity

    directory = Path(args.output_dir)
    outcomes = batch(
        template,
        subjects,
        directory,
        model=args.model,
        jobs=args.jobs,
        volume_format=args.format,
        inverse=args.inverse,
        options=arguments.parse_options(args),
        on_progress=lambda stage, fraction: notify(Progress(stage, fraction)),
        on_outcome=lambda _: notify(Preview(str(directory / INDEX_NAME))),
        **inputs,
    )
    counts, reused = (
        Counter(outcome.status for outcome in outcomes),
        sum(outcome.reused for outcome in outcomes),
    )
    lines = [
        f"{outcome.name} ({outcome.status}): {outcome.remarks}"
        for outcome in sort_by_severity(outcomes)[:_MAX_LISTED_OUTCOMES]
        if outcome.remarks
    ]
    lines.append(
        format_status_counts(outcomes) + (f"; {reused} kept from an earlier run." if reused else ".")
    )
    lines.append(f"Saved {directory / TABLE_NAME}, {directory / PAGE_NAME}")
    return Finished(
        "\n".join(lines),
        {
            "subjects": len(outcomes),
            "failed": counts["failed"],
            "doubtful": counts["doubtful"],
            "reused": reused,
        },
        EXIT_PARTIAL_FAILURE if counts["failed"] else 0,
    )
