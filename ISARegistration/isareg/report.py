"""The quality metrics of a registration, as JSON and as a table. An unmeasured metric is None."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

from isareg.errors import IsaregError

FORMAT_VERSION = 2
COLUMNS = ("Measure", "Before", "After")
GUIDE_MARK = " [guides]"
_MAX_LISTED_ITEM_COUNT = 20
_MIN_MEASURE_WIDTH = 33

# JSON key -> attribute. The keys are the stored format and stay fixed when an attribute is renamed.
_SCALAR_ATTRIBUTES = {
    "similarity_before": "similarity_before",
    "similarity_after": "similarity_after",
    "folded_share": "folded_share",
    "jacobian_min": "jacobian_min",
    "jacobian_max": "jacobian_max",
    "sd_log_jacobian": "sd_log_jacobian",
    "inverse_error_mean_mm": "inverse_error_mean_mm",
    "inverse_error_max_mm": "inverse_error_max_mm",
    "landmark_error_before_mm": "landmark_error_before_mm",
    "landmark_error_after_mm": "landmark_error_after_mm",
    "seconds": "seconds",
    "device": "device",
    "labels_are_guides": "labels_are_guides",
    "landmarks_are_guides": "landmarks_are_guides",
}
_LABEL_ATTRIBUTES = {
    "label": "label",
    "dice_before": "dice_before",
    "dice_after": "dice_after",
    "hd95_before_mm": "hd95_before_mm",
    "hd95_after_mm": "hd95_after_mm",
    "mean_distance_before_mm": "mean_distance_before_mm",
    "mean_distance_after_mm": "mean_distance_after_mm",
    "hausdorff_before_mm": "hausdorff_before_mm",
    "hausdorff_after_mm": "hausdorff_after_mm",
    "template_volume_mm3": "template_volume_mm3",
    "subject_volume_mm3": "subject_volume_mm3",
    "volume_change_percent": "volume_change_percent",
    "jacobian_min": "jacobian_min",
    "jacobian_max": "jacobian_max",
    "name": "name",
    "is_guide": "is_guide",
}
_LANDMARK_ATTRIBUTES = {
    "name": "name",
    "error_before_mm": "error_before_mm",
    "error_after_mm": "error_after_mm",
    "is_guide": "is_guide",
}
# The values of the keys that format 1 lacks.
_FORMAT_1_DEFAULTS = {
    "decisions": {},
    "landmarks": [],
    "labels_are_guides": False,
    "landmarks_are_guides": False,
}
_FORMAT_1_LABEL_DEFAULTS = {
    "mean_distance_before_mm": None,
    "mean_distance_after_mm": None,
    "hausdorff_before_mm": None,
    "hausdorff_after_mm": None,
    "template_volume_mm3": None,
    "subject_volume_mm3": None,
    "volume_change_percent": None,
    "jacobian_min": None,
    "jacobian_max": None,
    "name": "",
    "is_guide": False,
}


@dataclass(frozen=True)
class LabelScore:
    """The metrics of the template's label with the value `label`.

    `hd95_after_mm` is None only in reports of format 1, for a label that was absent from the subject.
    `volume_change_percent` is from the Jacobian; `subject_volume_mm3` is that of the subject's own label.
    """

    label: int
    dice_before: float | None
    dice_after: float
    hd95_before_mm: float | None
    hd95_after_mm: float | None
    mean_distance_before_mm: float | None = None
    mean_distance_after_mm: float | None = None
    hausdorff_before_mm: float | None = None
    hausdorff_after_mm: float | None = None
    template_volume_mm3: float | None = None
    subject_volume_mm3: float | None = None
    volume_change_percent: float | None = None
    jacobian_min: float | None = None
    jacobian_max: float | None = None
    name: str = ""
    is_guide: bool = False


@dataclass(frozen=True)
class LandmarkScore:
    """The distance between the two landmarks called `name`, in the subject's space."""

    name: str
    error_before_mm: float | None
    error_after_mm: float
    is_guide: bool = False


class Row(NamedTuple):
    """One formatted row under `COLUMNS`."""

    measure: str
    before: str
    after: str


@dataclass(frozen=True)
class Report:
    """`warnings` say why the registration probably failed; `notes` record other events of the run."""

    similarity_before: float | None = None
    similarity_after: float | None = None
    folded_share: float | None = None
    jacobian_min: float | None = None
    jacobian_max: float | None = None
    sd_log_jacobian: float | None = None
    inverse_error_mean_mm: float | None = None
    inverse_error_max_mm: float | None = None
    landmark_error_before_mm: float | None = None
    landmark_error_after_mm: float | None = None
    labels: tuple[LabelScore, ...] = ()
    seconds: float | None = None
    device: str | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The main data-dependent choices of the run, such as {"contrast": "same"}.
    decisions: Mapping[str, str] = field(default_factory=dict)
    landmarks: tuple[LandmarkScore, ...] = ()
    # Whether any scored label or landmark also guided the registration, and so is no independent test.
    labels_are_guides: bool = False
    landmarks_are_guides: bool = False

    @property
    def doubtful(self) -> bool:
        return bool(self.warnings)

    @property
    def dice_before(self) -> float | None:
        return _compute_mean(score.dice_before for score in self.labels)

    @property
    def dice_after(self) -> float | None:
        return _compute_mean(score.dice_after for score in self.labels)

    @property
    def landmark_error_max_before_mm(self) -> float | None:
        return _compute_maximum(score.error_before_mm for score in self.landmarks)

    @property
    def landmark_error_max_after_mm(self) -> float | None:
        return _compute_maximum(score.error_after_mm for score in self.landmarks)

    @property
    def guide_remarks(self) -> tuple[str, ...]:
        """The explanation of GUIDE_MARK, if a row has it."""
        if not (self.labels_are_guides or self.landmarks_are_guides):
            return ()
        return (
            f"{GUIDE_MARK.strip()}: measured on what guided the registration, so not an independent test.",
        )

    def with_warning(self, warning: str) -> Report:
        """Return a copy with `warning` appended."""
        return replace(self, warnings=(*self.warnings, warning))

    def with_note(self, note: str) -> Report:
        """Return a copy with `note` appended."""
        return replace(self, notes=(*self.notes, note))

    def mark_guides(self, label_values: Collection[int], landmark_indices: Collection[int]) -> Report:
        """Return a copy in which the scores of `label_values` and `landmark_indices` are those of guides."""
        labels = tuple(replace(score, is_guide=score.label in label_values) for score in self.labels)
        landmarks = tuple(
            replace(score, is_guide=index in landmark_indices) for index, score in enumerate(self.landmarks)
        )
        return replace(
            self,
            labels=labels,
            landmarks=landmarks,
            labels_are_guides=any(score.is_guide for score in labels),
            landmarks_are_guides=any(score.is_guide for score in landmarks),
        )

    def with_run(self, run: Report) -> Report:
        """Return a copy with what only `run`, the report of the registration itself, can know."""
        marked = self.mark_guides(
            {score.label for score in run.labels if score.is_guide},
            {
                index
                for index, score in enumerate(self.landmarks)
                if any(other.is_guide and other.name == score.name for other in run.landmarks)
            },
        )
        return replace(
            marked,
            similarity_before=run.similarity_before,
            similarity_after=run.similarity_after,
            seconds=run.seconds,
            device=run.device,
            decisions=run.decisions,
            warnings=tuple(dict.fromkeys(run.warnings + self.warnings)),
            notes=tuple(dict.fromkeys(run.notes + self.notes)),
            labels_are_guides=run.labels_are_guides and bool(self.labels),
            landmarks_are_guides=run.landmarks_are_guides and bool(self.landmarks),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which holds JSON types only."""
        return {
            "format_version": FORMAT_VERSION,
            "doubtful": self.doubtful,
            "dice_before": self.dice_before,
            "dice_after": self.dice_after,
            "landmark_error_max_before_mm": self.landmark_error_max_before_mm,
            "landmark_error_max_after_mm": self.landmark_error_max_after_mm,
            **_get_stored_values(self, _SCALAR_ATTRIBUTES),
            "labels": [_get_stored_values(score, _LABEL_ATTRIBUTES) for score in self.labels],
            "landmarks": [_get_stored_values(score, _LANDMARK_ATTRIBUTES) for score in self.landmarks],
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "decisions": dict(self.decisions),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Report:
        """Parse the result of `to_dict`. Unknown keys are ignored; a missing key raises KeyError."""
        if stored["format_version"] > FORMAT_VERSION:
            raise IsaregError("This report was written by a newer isareg: update to read it.")
        if stored["format_version"] == 1:
            labels = [_FORMAT_1_LABEL_DEFAULTS | score for score in stored["labels"]]
            stored = {**_FORMAT_1_DEFAULTS, **stored, "labels": labels}
        return cls(
            **_get_arguments(stored, _SCALAR_ATTRIBUTES),
            labels=tuple(
                LabelScore(**_get_arguments(score, _LABEL_ATTRIBUTES)) for score in stored["labels"]
            ),
            landmarks=tuple(
                LandmarkScore(**_get_arguments(score, _LANDMARK_ATTRIBUTES)) for score in stored["landmarks"]
            ),
            warnings=tuple(stored["warnings"]),
            notes=tuple(stored["notes"]),
            decisions=dict(stored["decisions"]),
        )

    @classmethod
    def from_json(cls, text: str) -> Report:
        return cls.from_dict(json.loads(text))

    def rows(self, label_names: Mapping[int, str] | None = None) -> list[Row]:
        """Return the overall metrics, then each label's. `label_names` maps label values to names."""
        return self.format_overall_rows() + list(self._format_label_rows(label_names or {}))

    def summary(self) -> str:
        """Return the overall metrics, the decisions, the notes and the warnings as text for a terminal."""
        rows = self.format_overall_rows() + self.format_decision_rows()
        width = max([_MIN_MEASURE_WIDTH, *(len(row.measure) for row in rows)])
        lines = [
            f"{row.measure:<{width}} {row.before}{' -> ' if row.before else ''}{row.after}" for row in rows
        ]
        warnings = (f"Warning: {warning}" for warning in self.warnings)
        return "\n".join([*lines, *self.guide_remarks, *self.notes, *warnings])

    def format_guide_mark(self, score: LabelScore | LandmarkScore) -> str:
        """Return GUIDE_MARK if `score` is a guide's, or if it is unknown which scores of its kind are."""
        is_label = isinstance(score, LabelScore)
        has_guides = self.labels_are_guides if is_label else self.landmarks_are_guides
        is_known = any(other.is_guide for other in (self.labels if is_label else self.landmarks))
        return GUIDE_MARK * (has_guides and (score.is_guide or not is_known))

    def format_decision_rows(self) -> list[Row]:
        """Return a row for each of `decisions`."""
        return [
            Row(name[:1].upper() + name[1:].replace("_", " "), "", choice)
            for name, choice in self.decisions.items()
        ]

    def format_overall_rows(self) -> list[Row]:
        """Return a row for each measured metric that is not of a single label or landmark."""
        label_mark, landmark_mark = (
            GUIDE_MARK * self.labels_are_guides,
            GUIDE_MARK * self.landmarks_are_guides,
        )
        hd95_before = _compute_mean_distance(
            s.hd95_before_mm for s in self.labels if s.dice_before is not None
        )
        hd95_after = _compute_mean_distance(score.hd95_after_mm for score in self.labels)
        mean_before = _compute_mean(score.mean_distance_before_mm for score in self.labels)
        mean_after = _compute_mean(score.mean_distance_after_mm for score in self.labels)
        landmark_means = self.landmark_error_before_mm, self.landmark_error_after_mm
        landmark_maxima = self.landmark_error_max_before_mm, self.landmark_error_max_after_mm
        rows = [
            _format_row("Similarity", ".3f", self.similarity_before, self.similarity_after),
            _format_row(f"Mean Dice{label_mark}", ".3f", self.dice_before, self.dice_after),
            _format_row(f"Mean surface distance (mm){label_mark}", ".3g", mean_before, mean_after),
            _format_row(f"Mean 95% Hausdorff distance (mm){label_mark}", ".3g", hd95_before, hd95_after),
            _format_row(f"Landmark error (mm){landmark_mark}", ".3g", *landmark_means),
            _format_row(f"Largest landmark error (mm){landmark_mark}", ".3g", *landmark_maxima),
            _format_row("Folded voxels", ".3%", None, self.folded_share),
            _format_row("Smallest Jacobian", ".3g", None, self.jacobian_min),
            _format_row("Largest Jacobian", ".3g", None, self.jacobian_max),
            _format_row("SD of log Jacobian", ".3f", None, self.sd_log_jacobian),
            _format_row("Mean inverse error (mm)", ".2g", None, self.inverse_error_mean_mm),
            _format_row("Largest inverse error (mm)", ".2g", None, self.inverse_error_max_mm),
            _format_row("Time (s)", ".1f", None, self.seconds),
            Row("Device", "", self.device or ""),
        ]
        return [row for row in rows if row.after]

    def _format_label_rows(self, names: Mapping[int, str]) -> Iterator[Row]:
        for score in self.labels:
            name = names.get(score.label, score.name or f"label {score.label}")
            name += self.format_guide_mark(score)
            yield _format_row(f"Dice, {name}", ".3f", score.dice_before, score.dice_after)
            yield _format_row(f"95% Hausdorff (mm), {name}", ".3g", score.hd95_before_mm, score.hd95_after_mm)


def format_list(items: Sequence[object]) -> str:
    """Return `items` separated by commas for a note, abbreviated if there are many."""
    text, omitted_count = (
        ", ".join(map(str, items[:_MAX_LISTED_ITEM_COUNT])),
        len(items) - _MAX_LISTED_ITEM_COUNT,
    )
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _format_row(measure: str, format_spec: str, before: float | None, after: float | None) -> Row:
    return Row(measure, *("" if value is None else format(value, format_spec) for value in (before, after)))


def _get_stored_values(item: object, attributes: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(item, name) for key, name in attributes.items()}


def _get_arguments(stored: Mapping[str, Any], attributes: Mapping[str, str]) -> dict[str, Any]:
    return {name: stored[key] for key, name in attributes.items()}


def _compute_mean(values: Iterable[float | None]) -> float | None:
    samples = [value for value in values if value is not None]
    return fmean(samples) if samples else None


def _compute_maximum(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _compute_mean_distance(distances: Iterable[float | None]) -> float | None:
    """An absent label is infinitely far away: omitting it would lower the mean of a worse result."""
    return _compute_mean(math.inf if distance is None else distance for distance in distances)
