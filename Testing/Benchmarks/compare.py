"""Runs isareg beside Greedy, ConvexAdam, ANTsPy and elastix on two threads; writes the tables and the plot.

    pip install picsl-greedy convexAdam==0.2.0 antspyx itk-elastix   # here, or for --peer-python
    python Testing/Benchmarks/compare.py DATA [--suites brains change ...] [--skip ants-cc brains:elastix ...]

With --results, a run that is repeated measures only what the file does not hold yet.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import SimpleITK as sitk
from change import measure_change
from pages import add_suite_arguments, create_parser, format_row, format_table, publish_table
from processes import run_method, run_register
from scoring import average_metrics, compute_round_trip_errors, format_accuracy, score_transform
from suites import SUITES

import isareg
from isareg.io.atomic import write_outputs, write_text
from isareg.options import PRESETS

OTHER_PEERS = ["ants", "ants-cc", "elastix"]
# The first method is Greedy in the form that suits the suite best, and speeds are relative to it.
DEFAULT_METHODS = ["greedy", "default"]
METHODS_BY_SUITE = {
    "brains": ["greedy", *PRESETS, *OTHER_PEERS],
    "hearts": ["greedy-one-level", "default", *OTHER_PEERS],
    "hippocampus": ["greedy-no-affine", "default", *OTHER_PEERS],
    "contrasts": ["greedy-nmi", "default", *OTHER_PEERS],
    "abdomen": [*DEFAULT_METHODS, "convexadam", "ants"],
    **dict.fromkeys(("ct-mr", "other-ct-mr"), ("greedy-nmi", "default", "convexadam")),
    **dict.fromkeys(("other-abdomen", "liver", "lung-ct", "vessels"), (*DEFAULT_METHODS, "convexadam")),
    "change": [*DEFAULT_METHODS, "ants"],
}
PLOTTED_SUITES = ("brains", "hearts", "hippocampus", "contrasts", "abdomen", "ct-mr", "liver", "vessels")
PLOT_COLUMN_COUNT = 4
INVERSE_SUITES, INVERSE_PAIR_COUNT = ("brains", "hearts", "hippocampus", "contrasts"), 3
COLUMNS = ("Suite", "Method", "Dice or error", "Folded", "SD log J", "Seconds", "Speed against Greedy", "GB")
INVERSE_COLUMNS = ("Forward then inverse, in voxels", "At voxel centres", "Anywhere")
CHANGE_COLUMNS = ("Method", "Recovered", "Noise", "Contrast", "Agreement", "Round trip")
CHANGE_FORMAT = "{recovered:.2f};{noise:.3f};{contrast:.1f};{agreement:.2f};{round_trip:.2f} mm"


class ResultCache:
    """Measured rows by "suite/method/pair". With a `path` they are read from and saved to that JSON file."""

    def __init__(self, path, stale_methods):
        self._path = path
        rows = json.loads(path.read_text("utf-8")) if path and path.exists() else {}
        self._rows = {key: row for key, row in rows.items() if key.split("/")[1] not in stale_methods}

    def get_or_measure(self, key_parts, measure):
        """Return the stored row, or else that of `measure()`. A failed process gives None, and no entry."""
        key = "/".join(key_parts)
        if key not in self._rows:
            try:
                self._rows[key] = {name: float(value) for name, value in measure().items()}
            except subprocess.CalledProcessError as error:
                print(key, error.stderr[-1000:], file=sys.stderr)
                return None
            if self._path:
                write_outputs({self._path: partial(write_text, json.dumps(self._rows, indent=1))})
        return self._rows[key]


def measure_pair(method, case, peer_python):
    if method in PRESETS:  # the time includes imports, but not a first read of torch from disk
        subprocess.run([sys.executable, "-c", "import torch"], check=True, capture_output=True, text=True)
    transform, costs = run_method(method, case.template, case.subject, peer_python)
    return score_transform(case, transform) | costs


def measure_inverse(case, directory):
    run_register(case.template, case.subject, directory, "--inverse", "inverse.h5")
    transforms = (sitk.ReadTransform(directory / name) for name in ("transform.h5", "inverse.h5"))
    return dict(zip(("centres", "anywhere"), compute_round_trip_errors(case, *transforms), strict=True))


def measure_suite(suite, cases, methods, cache, peer_python):
    """Return each method's mean metrics, or None if it failed on a pair."""
    rows_by_method = {method: [] for method in methods}
    for case in cases:  # the methods alternate on each pair, since a machine's speed drifts
        for method, rows in rows_by_method.items():
            measure = partial(measure_pair, method, case, peer_python)
            rows.append(cache.get_or_measure((suite, method, case.name), measure))
    return {
        method: None if None in rows else average_metrics(rows) for method, rows in rows_by_method.items()
    }


def measure_change_row(method, cache, args, work_directory):
    def register_pair(template, subject):
        return run_method(method, template, subject, args.peer_python)[0]

    measure = partial(measure_change, register_pair, args.data, work_directory)
    row = cache.get_or_measure(("change", method, "all"), measure)
    return [format_method(method), *(CHANGE_FORMAT.format(**row).split(";") if row else ["fails"])]


def format_method(method):
    return f"**isareg {method}**" if method in PRESETS else method


def format_cells(row, greedy_row):
    if row is None:
        return ["fails"]
    ratio = greedy_row["seconds"] / row["seconds"] if greedy_row else None
    return [
        format_accuracy(row),
        f"{100 * row['folded']:.2g} %",
        f"{row['sd_log_j']:.2f}",
        f"{row['seconds']:.1f}",
        "" if ratio is None else "<0.05×" if ratio < 0.05 else f"{ratio:.1f}×",
        f"{row['gigabytes']:.1f}",
    ]


def plot_results(results, path):
    """Draw accuracy against time for the suites of `results` that are in PLOTTED_SUITES."""
    import matplotlib.pyplot as plt

    suites = [suite for suite in PLOTTED_SUITES if any(results.get(suite, {}).values())]
    if not suites:
        return
    column_count, row_count = min(len(suites), PLOT_COLUMN_COUNT), -(-len(suites) // PLOT_COLUMN_COUNT)
    figure = plt.figure(figsize=(3.4 * column_count, 3.3 * row_count), layout="constrained")
    for index, suite in enumerate(suites, 1):
        axes = figure.add_subplot(row_count, column_count, index, title=suite, xscale="log")
        for method, row in results[suite].items():
            if row:
                point = row["seconds"], row.get("dice", row.get("error"))
                axes.plot(*point, "o", color="tab:red" if method in PRESETS else "tab:gray")
                axes.annotate(method, point, (0, 5), textcoords="offset points", ha="center", fontsize=8)
                axes.set(xlabel="seconds a pair", ylabel="Dice" if "dice" in row else "error (mm)")
        axes.margins(0.25, 0.12)
    figure.suptitle("isareg (red) and its peers")
    figure.savefig(path, dpi=90)


def parse_arguments():
    parser = create_parser(__doc__)
    add_suite_arguments(parser, [*SUITES, "change"], [*SUITES, "change"])
    parser.add_argument("--methods", nargs="+", metavar="METHOD", help="replaces each suite's own list")
    parser.add_argument("--skip", nargs="+", default=[], metavar="[SUITE:]METHOD")
    parser.add_argument("--results", type=Path, metavar="FILE.json", help="keeps every measured row")
    parser.add_argument(
        "--remeasure", nargs="+", default=[], metavar="METHOD", help="drops its rows from --results"
    )
    parser.add_argument(
        "--peer-python", type=os.path.abspath, default=sys.executable, help="the path of the peers' Python"
    )
    return parser.parse_args()


def main():
    args = parse_arguments()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    compileall.compile_dir(Path(isareg.__file__).parent, quiet=1)  # as an installation does

    cache, results = ResultCache(args.results, args.remeasure), {}
    rows, inverse_rows, change_rows = [], [], []
    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        for suite in args.suites:
            suite_methods = METHODS_BY_SUITE.get(suite, DEFAULT_METHODS)
            methods = [m for m in args.methods or suite_methods if not {m, f"{suite}:{m}"} & {*args.skip}]
            if suite == "change":
                change_rows = [measure_change_row(method, cache, args, work_directory) for method in methods]
                print(*map(format_row, change_rows), sep="\n", flush=True)
                continue
            cases = SUITES[suite](args.data, work_directory)[: args.pairs]
            results[suite] = measure_suite(suite, cases, methods, cache, args.peer_python)
            for method, row in results[suite].items():
                cells = format_cells(row, results[suite].get(suite_methods[0]))
                rows.append([suite, format_method(method), *cells])
                print(time.strftime("%X"), format_row(rows[-1]), flush=True)
            if suite in INVERSE_SUITES and results[suite].get("default"):
                errors = average_metrics(
                    [
                        cache.get_or_measure(
                            (suite, "default", case.name, "inverse"),
                            partial(measure_inverse, case, work_directory),
                        )
                        for case in cases[:INVERSE_PAIR_COUNT]
                    ]
                )
                inverse_rows.append([suite, f"{errors['centres']:.3f}", f"{errors['anywhere']:.3f}"])

    page_path = args.output / "benchmarks.md"
    if rows:
        inverse_lines = ["", *format_table(INVERSE_COLUMNS, inverse_rows)] if inverse_rows else []
        publish_table("comparison", format_table(COLUMNS, rows) + inverse_lines, page_path)
        plot_results(results, args.output / "images/benchmark.png")
    if change_rows:
        publish_table("change", format_table(CHANGE_COLUMNS, change_rows), page_path)


if __name__ == "__main__":
    main()
