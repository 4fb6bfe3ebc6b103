import json
from dataclasses import replace
from pathlib import Path

import pytest

from isareg import IsaregError, Report
from isareg.events import Failed, Finished, Preview, Progress, Started, format_event, parse_event
from isareg.report import FORMAT_VERSION, LabelScore, LandmarkScore

STORED_REPORT = Path(__file__).parents[1] / "stored" / "report_format_1.json"
REPORT = Report(
    0.1,
    0.8,
    folded_share=0.0,
    labels=(LabelScore(7, 0.5, 0.9, 3.0, 1.25),),
    warnings=("Low similarity.",),
    decisions={"contrast": "same", "working_resolution": "2 mm"},
)


def test_report_of_version_0_4_0_opens_whole():
    text = STORED_REPORT.read_text("utf-8")
    report, stored = Report.from_json(text), json.loads(text)
    migrated = json.loads(report.to_json())
    assert Report.from_dict(migrated) == report
    assert all(migrated[key] == stored[key] for key in stored.keys() - {"format_version", "labels"})
    for migrated_score, score in zip(migrated["labels"], stored["labels"], strict=True):
        assert score.items() <= migrated_score.items()
    assert report.labels[0] == LabelScore(3, 0.6875, 1.0, 2.0, 0.0)
    assert report.labels[1] == LabelScore(41, 0.0, 0.0, None, None)
    for key in stored.keys() - {"format_version", "labels", "warnings", "notes"}:
        assert getattr(report, key) == stored[key] is not None
    assert (len(report.warnings), len(report.notes)) == (1, 1)


def test_json_round_trip_preserves_the_report_and_ignores_unknown_keys():
    assert Report.from_json(REPORT.to_json()) == REPORT
    score = LabelScore(*range(1, 15), name="Leber")
    full = Report(labels=(score,), landmarks=(LandmarkScore("AC", 2.0, 1.0),), landmarks_are_guides=True)
    assert Report.from_json(full.to_json()) == full
    assert Report.from_dict(REPORT.to_dict() | {"later": 1}) == REPORT
    with pytest.raises(IsaregError, match="newer"):
        Report.from_dict(REPORT.to_dict() | {"format_version": FORMAT_VERSION + 1})


def test_rows_contain_only_measured_metrics():
    assert REPORT.rows({7: "Liver"}) == [
        ("Similarity", "0.100", "0.800"),
        ("Mean Dice", "0.500", "0.900"),
        ("Mean 95% Hausdorff distance (mm)", "3", "1.25"),
        ("Folded voxels", "", "0.000%"),
        ("Dice, Liver", "0.500", "0.900"),
        ("95% Hausdorff (mm), Liver", "3", "1.25"),
    ]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("labels_are_guides", ["Mean Dice", "Mean 95% Hausdorff", "Dice, label", "95% Hausdorff"]),
        ("landmarks_are_guides", ["Landmark error", "Largest landmark error"]),
    ],
)
def test_scores_on_guides_are_marked(flag, expected):
    report = replace(REPORT, landmark_error_after_mm=1.0, landmarks=(LandmarkScore("AC", 2.0, 1.0),))
    assert "guide" not in report.summary()
    report = replace(report, **{flag: True})
    marked = [row.measure for row in report.rows() if row.measure.endswith("[guides]")]
    assert all(measure.startswith(start) for measure, start in zip(marked, expected, strict=True))
    assert "not an independent test" in report.summary()


def test_summary_lists_decisions_then_warnings():
    lines = [" ".join(line.split()) for line in REPORT.summary().splitlines()]
    assert lines[-3:] == ["Contrast same", "Working resolution 2 mm", "Warning: Low similarity."]


def test_stored_label_without_a_distance_is_not_dropped_from_the_mean():
    report = replace(REPORT, labels=(*REPORT.labels, LabelScore(8, 0.5, 0.0, 5.0, None)))
    assert ("Mean 95% Hausdorff distance (mm)", "4", "inf") in report.rows()


@pytest.mark.parametrize(
    "event",
    [Started(1, "1.0"), Progress("Rigid", 0.5), Preview("é/脳.h5"), Finished("a\nb", {"c": 1}), Failed("é")],
)
def test_event_round_trips_as_one_ascii_line(event):
    line = format_event(event).encode("ascii")
    assert b"\n" not in line
    assert parse_event(line) == event


@pytest.mark.parametrize("line", ["", "WARNING: ITK", "3", "[]", '{"event": "other"}', b"\xff\xe9"])
def test_other_output_is_not_an_event(line):
    assert parse_event(line) is None
