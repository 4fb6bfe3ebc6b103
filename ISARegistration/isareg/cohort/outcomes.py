"""The outcome of each subject of a batch, and the index file that lists the outcomes."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from isareg.errors import IsaregError
from isareg.io.atomic import write_outputs, write_text
from isareg.io.paths import FilePath
from isareg.report import Report

FORMAT_VERSION = 1
INDEX_NAME, TABLE_NAME, PAGE_NAME = "batch.json", "quality.csv", "index.html"
REPORT_NAME = "report.json"
COLUMNS = ("Subject", "Status", "Similarity", "Dice", "Time (s)", "Remarks")

Status = Literal["failed", "doubtful", "ok"]  # from the most severe


@dataclass(frozen=True)
class Outcome:
    """Either an `error`, or a `report` and `files` in `directory`. `subject` is the volume's path, or ""."""

    name: str
    subject: str
    directory: Path
    files: tuple[str, ...] = ()
    report: Report | None = None
    error: str | None = None
    reused: bool = False

    @property
    def status(self) -> Status:
        return "failed" if self.report is None else "doubtful" if self.report.doubtful else "ok"

    @property
    def remarks(self) -> str:
        """The report's warnings and notes, or the error."""
        return " ".join((*self.report.warnings, *self.report.notes)) if self.report else self.error or ""

    @property
    def registered(self) -> Path | None:
        return self.find_file("registered")

    @property
    def transform(self) -> Path | None:
        return self.find_file("transform")

    @property
    def inverse(self) -> Path | None:
        return self.find_file("inverse")

    @property
    def labels(self) -> Path | None:
        return self.find_file("labels")

    @property
    def log_jacobian(self) -> Path | None:
        return self.find_file("log-jacobian")

    @property
    def nonlinear_log_jacobian(self) -> Path | None:
        return self.find_file("log-jacobian-nonlinear")

    @property
    def volume_change(self) -> Path | None:
        return self.find_file("volume-change")

    def find_file(self, stem: str) -> Path | None:
        """Returns the result file named `stem` with any extension, or None."""
        return next((self.directory / name for name in self.files if name.startswith(f"{stem}.")), None)

    def format_cells(self) -> tuple[str, ...]:
        """Returns a table row with a text for each of COLUMNS."""
        report = self.report or Report()
        metrics = ((report.similarity_after, ".3f"), (report.dice_after, ".3f"), (report.seconds, ".1f"))
        texts = ("" if value is None else format(value, format_spec) for value, format_spec in metrics)
        return (self.name, self.status, *texts, self.remarks)

    def load_report(self) -> Outcome:
        """Returns this outcome with the report in its directory, or as failed if that is unreadable."""
        try:
            return replace(self, report=Report.from_json((self.directory / REPORT_NAME).read_text("utf-8")))
        except (OSError, ValueError, KeyError, TypeError):
            return replace(self, files=(), error=f"{self.directory}: its report is missing or damaged.")


def sort_by_severity(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Returns the failed outcomes, the doubtful ones, and then the rest by increasing similarity."""

    def get_sort_key(outcome: Outcome) -> tuple[int, float]:
        similarity = outcome.report.similarity_after if outcome.report else None
        return get_args(Status).index(outcome.status), similarity or 0

    return sorted(outcomes, key=get_sort_key)


def write_index(directory: Path, template_path: str, outcomes: Iterable[Outcome]) -> None:
    """Writes the index of the batch in `directory`. The keys are part of the format."""
    entries = [
        {
            "name": outcome.name,
            "subject": outcome.subject,
            "folder": outcome.directory.name,
            "files": outcome.files,
            "error": outcome.error,
            "reused": outcome.reused,
        }
        for outcome in outcomes
    ]
    text = json.dumps({"format_version": FORMAT_VERSION, "template": template_path, "subjects": entries})
    write_outputs({directory / INDEX_NAME: partial(write_text, text)})


def read_index(directory: FilePath) -> tuple[str, list[Outcome]]:
    """Returns the template's path and the outcomes, without their reports, of the batch in `directory`."""
    try:
        index = json.loads(Path(directory, INDEX_NAME).read_text("utf-8"))
        if index["format_version"] > FORMAT_VERSION:
            raise IsaregError(f"{directory}: this batch was written by a newer isareg. Update to read it.")
        return str(index["template"]), [
            Outcome(
                name=entry["name"],
                subject=entry["subject"],
                directory=Path(directory, entry["folder"]),
                files=tuple(entry["files"]),
                error=entry["error"],
                reused=entry["reused"],
            )
            for entry in index["subjects"]
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise IsaregError(
            f"{directory}: not a batch directory, as {INDEX_NAME} is missing, damaged or another program's."
        ) from error


def read_outcomes(folder: FilePath) -> list[Outcome]:
    """Returns the outcomes that the latest batch in the directory `folder` has completed, in input order."""
    return [outcome if outcome.error else outcome.load_report() for outcome in read_index(folder)[1]]


def read_template_path(directory: FilePath) -> str:
    """Returns the template's path, or its description if it was an image in memory."""
    return read_index(directory)[0]
