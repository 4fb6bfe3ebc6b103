"""Measures how well `isareg.refine` follows guides, what that costs elsewhere, and writes the table.

    python Testing/Benchmarks/guidance.py DATA [--suites liver abdomen ct-mr] [--pairs N] [--cache DIRECTORY]

`liver` is guided by each pair's four worst landmarks, `abdomen` by each organ in turn, and `ct-mr` by all
four. A time is in CPU seconds, from the files to the summary, without imports.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pages import add_suite_arguments, create_parser, format_table, publish_table
from scoring import compute_dice, compute_jacobians, transform_points
from suites import SUITES

import isareg
import isareg.core.guidance.registrar  # imports torch before the first measurement

GUIDE_LANDMARK_COUNT = 4
COLUMNS = ("Suite", "Runs", "Guides before", "Guides after", "Worst guide", "Others, change", "Worst other")


def measure_run(function, case, *arguments, **guides):
    """Return the result of `function` on `case`, and its CPU seconds."""
    start_time = time.process_time()
    result = function(case.template, case.subject, *arguments, device="cpu", **guides)
    result.brief_report.summary()
    return result, time.process_time() - start_time


def load_registration(case, path):
    """Return the unguided transform of `case` and its CPU seconds, which are cached in and beside `path`."""
    if not (seconds_path := path.with_suffix(".json")).exists():
        result, seconds = measure_run(isareg.register, case)
        result.save(transform=path)
        seconds_path.write_text(json.dumps(seconds))
    return sitk.ReadTransform(path), json.loads(seconds_path.read_text())


def iterate_landmark_runs(case, initial):
    """Yield the guides, which landmarks they are, and a function from a transform to their errors."""
    fixed, moving = (
        np.concatenate([np.loadtxt(path, delimiter=",", skiprows=1) for path in paths])
        for paths in zip(*case.landmarks, strict=True)
    )

    def compute_errors(transform):
        return np.linalg.norm(transform_points(transform, fixed) - moving, axis=1)

    is_guide = np.isin(np.arange(len(fixed)), np.argsort(compute_errors(initial))[-GUIDE_LANDMARK_COUNT:])
    guides = {"template_guide_landmarks": fixed[is_guide], "subject_guide_landmarks": moving[is_guide]}
    yield guides, is_guide, compute_errors


def iterate_label_runs(case, is_joint):
    """Like `iterate_landmark_runs`, with Dice: for all labels if `is_joint`, or else for each in turn."""
    fixed, moving = (sitk.ReadImage(p, sitk.sitkUInt16) for p in (case.template_labels, case.subject_labels))
    voxels = sitk.GetArrayFromImage(fixed)
    values = np.unique(voxels)[1:]

    def compute_overlaps(transform):
        warped = sitk.GetArrayFromImage(sitk.Resample(moving, fixed, transform, sitk.sitkNearestNeighbor))
        return np.array([compute_dice(voxels * (voxels == value), warped) for value in values])

    for is_guide in np.ones((1, len(values)), bool) if is_joint else np.eye(len(values), dtype=bool):
        selected = sitk.ChangeLabel(fixed, dict.fromkeys(values[~is_guide].tolist(), 0))
        yield {"template_guide_labels": selected, "subject_guide_labels": moving}, is_guide, compute_overlaps


def measure_case(suite, case, path):
    """Yield the measures of each refinement of `case`, whose unguided transform is cached in `path`."""
    initial, registration_seconds = load_registration(case, path)
    runs = (
        iterate_landmark_runs(case, initial) if case.landmarks else iterate_label_runs(case, suite == "ct-mr")
    )
    before = None
    for guides, is_guide, compute_scores in runs:
        result, seconds = measure_run(isareg.refine, case, initial, **guides)
        before = compute_scores(initial) if before is None else before
        after = compute_scores(result.transform)
        field = result.alignment.mapping.field
        nodes = field.grid.to_image(np.zeros(field.grid.shape, np.uint8))
        yield {
            "before": before[is_guide],
            "after": after[is_guide],
            "changes": (after - before)[~is_guide],
            "min_jacobian": compute_jacobians(field.vectors, nodes, ...).min(),
            "seconds": seconds,
            "time_ratio": seconds / registration_seconds,
        }


def format_cells(suite, runs):
    before, after, changes = (
        np.concatenate([run[key] for run in runs]) for key in ("before", "after", "changes")
    )
    digits, unit, find_worst = (2, " mm", np.max) if suite == "liver" else (3, "", np.min)
    scores = [f"{value:.{digits}f}{unit}" for value in (before.mean(), after.mean(), find_worst(after))]
    others = [f"{f(changes):+.{digits}f}{unit}" if len(changes) else "" for f in (np.mean, find_worst)]
    ratios = [run["time_ratio"] for run in runs]
    return [
        f"`{suite}`",
        str(len(runs)),
        *scores,
        *others,
        f"{min(run['min_jacobian'] for run in runs):.2f}",
        f"{np.mean(ratios):.2f}, {max(ratios):.2f}",
    ]


def main():
    parser, names = create_parser(__doc__), ["liver", "abdomen", "ct-mr"]
    add_suite_arguments(parser, names, names)
    parser.add_argument("--cache", type=Path, help="keeps the unguided registrations between runs")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        for suite in args.suites:
            runs = []
            for index, case in enumerate(SUITES[suite](args.data, Path(name))[: args.pairs]):
                for run in measure_case(suite, case, (args.cache or Path(name)) / f"{suite}_{index}.h5"):
                    runs.append(run)
                    print(suite, case.name, {k: np.round(v, 3).tolist() for k, v in run.items()}, flush=True)
            rows.append(format_cells(suite, runs))
    table = format_table([*COLUMNS, "Smallest Jacobian", "Time over a registration's: mean, most"], rows)
    publish_table("guidance", table, args.output / "benchmarks.md")


if __name__ == "__main__":
    main()
