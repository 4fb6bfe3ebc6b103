"""The review of a batch: its metrics as CSV, and its overlays as one HTML page.

Both files get shared, so neither holds an absolute path.
"""

from __future__ import annotations

import base64
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path

from isareg.cohort.outcomes import PAGE_NAME, TABLE_NAME, Outcome, sort_by_severity
from isareg.cohort.subjects import Subject, shorten_paths
from isareg.io.atomic import write_outputs, write_text
from isareg.io.delimited import format_spreadsheet

# Keys of the report's JSON.
_TABLE_METRICS = (
    "similarity_before",
    "similarity_after",
    "dice_before",
    "dice_after",
    "folded_share",
    "jacobian_min",
    "jacobian_max",
    "sd_log_jacobian",
    "inverse_error_mean_mm",
    "seconds",
    "device",
)
_PAGE_METRICS = ("Similarity", "Mean Dice", "Folded voxels", "SD of log Jacobian")
_ABSOLUTE_DIRECTORY = re.compile(r"(?<![^\s'\"(])(?:[A-Za-z]:)?[\\/]+(?:[^\s\\/]+[\\/])+")


def write_review(
    directory: Path, template_path: str, subjects: Sequence[Subject], outcomes: Sequence[Outcome]
) -> None:
    """Writes the table and the page into `directory`. `outcomes` are those of `subjects`, in order."""
    short_paths = shorten_paths((outcome.subject for outcome in outcomes), keep_extension=True)
    redacted_outcomes = [
        replace(_redact_remarks(outcome, subject), subject=short_paths[outcome.subject])
        for subject, outcome in zip(subjects, outcomes, strict=True)
    ]
    write_outputs(
        {
            directory / TABLE_NAME: partial(write_text, format_quality_table(redacted_outcomes)),
            directory / PAGE_NAME: partial(
                write_text, format_page(Path(template_path).name, redacted_outcomes)
            ),
        }
    )


def format_status_counts(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return f"{counts['ok']} ok, {counts['doubtful']} doubtful, {counts['failed']} failed"


def format_quality_table(outcomes: Sequence[Outcome]) -> str:
    """Returns CSV text with a row for each of `outcomes`."""
    rows: list[Sequence[str | float | None]] = [
        ["name", "status", *_TABLE_METRICS, "remarks", "subject", "folder"]
    ]
    for outcome in outcomes:
        metrics = map((outcome.report.to_dict() if outcome.report else {}).get, _TABLE_METRICS)
        directory_name = outcome.directory.name if outcome.report else ""
        rows.append(
            [outcome.name, outcome.status, *metrics, outcome.remarks, outcome.subject, directory_name]
        )
    return format_spreadsheet(rows)


def format_page(template_name: str, outcomes: Sequence[Outcome]) -> str:
    """Returns a self-contained HTML page of `outcomes`, with the most severe first."""
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    source = resources.files("isareg.cohort.batch").joinpath("review.html").read_text("utf-8")
    page: str = environment.from_string(source).render(
        template_name=template_name,
        status_counts=format_status_counts(outcomes),
        outcomes=sort_by_severity(outcomes),
        measures=_PAGE_METRICS,
        encode_file=lambda path: base64.b64encode(path.read_bytes()).decode(),
    )
    return page


def _redact_remarks(outcome: Outcome, subject: Subject) -> Outcome:
    redact = partial(_remove_directories, paths=[*subject.list_files(), outcome.directory])
    if (report := outcome.report) is not None:
        report = replace(
            report, warnings=(*map(redact, report.warnings),), notes=(*map(redact, report.notes),)
        )
    return replace(outcome, report=report, error=outcome.error and redact(outcome.error))


def _remove_directories(text: str, paths: Iterable[Path]) -> str:
    """Removes the parents of `paths`, which may contain spaces, and then any other absolute directory."""
    parents = {str(parent) for path in paths for parent in path.parents if parent.name}
    for parent in sorted(parents, key=len, reverse=True):
        text = text.replace(parent + os.sep, "")
    return _ABSOLUTE_DIRECTORY.sub("", text)
