"""Measures how well the estimated error predicts landmark errors, and the overlap of abdominal organs.

python Testing/Benchmarks/uncertainty.py DATA_DIRECTORY CACHE_DIRECTORY
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import map_coordinates
from scipy.stats import mannwhitneyu, spearmanr
from scoring import compute_landmark_errors
from suites import SUITES, create_labelled_case

import isareg
from isareg.data.grid import Grid

LANDMARK_SUITES = ("liver", "lung-ct", "vessels")
# The pairs to which the estimate's constants were fitted, by their index in the suite.
TUNING_INDICES = {"liver": (0, 1, 2), "vessels": (0, 1, 2)}
THRESHOLD_MM = 5
CALIBRATION_EDGES_MM = (0, 2, 3, 5, 10, np.inf)
ORGAN_NAMES = ("liver", "right kidney", "left kidney", "spleen")


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("cache_directory", type=Path, help="Keeps each registration for later runs.")
    return parser.parse_args()


def get_registration(case, prefix):
    """Return the transform of `case` and its model's path. It is registered unless `prefix`.h5 exists."""
    transform_path, model_path = prefix.with_suffix(".h5"), prefix.with_suffix(".npz")
    if not transform_path.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        isareg.register(case.template, case.subject).save(transform=transform_path, model=model_path)
    return sitk.ReadTransform(transform_path), model_path


def read_landmarks(case, side):
    """Return the landmarks (N, 3) of all groups, of the template if `side` is 0 and else of the subject."""
    return np.concatenate([np.loadtxt(paths[side], delimiter=",", skiprows=1) for paths in case.landmarks])


def measure_landmarks(case, prefix):
    """Return the estimated and the true error (2, N) of the landmarks, and the estimate's seconds."""
    transform, model_path = get_registration(case, prefix)
    start_time = time.perf_counter()
    image = isareg.estimate_uncertainty(case.template, case.subject, transform, model=model_path)
    seconds = time.perf_counter() - start_time
    indices = Grid.from_image(image).to_indices(read_landmarks(case, 0))
    estimates = map_coordinates(sitk.GetArrayViewFromImage(image), indices.T, order=1, mode="nearest")
    errors = np.concatenate([compute_landmark_errors(transform, *paths) for paths in case.landmarks])
    return np.stack([estimates, errors]), seconds


def format_detection(name, estimates, errors):
    is_large = errors > THRESHOLD_MM
    pair_count = is_large.sum() * (~is_large).sum()
    area = mannwhitneyu(estimates[is_large], estimates[~is_large])[0] / pair_count if pair_count else np.nan
    cells = (
        f"{is_large.sum()} of {len(errors)}",
        f"{area:.3f}",
        f"{spearmanr(estimates, errors)[0]:.2f}",
        f"{estimates.mean():.2f}",
        f"{errors.mean():.2f}",
    )
    return f"| {name} | {' | '.join(cells)} |"


def print_landmark_tables(data_directory, cache_directory):
    groups, seconds = {}, []
    for suite in LANDMARK_SUITES:
        for index, case in enumerate(SUITES[suite](data_directory, cache_directory)):
            values, case_seconds = measure_landmarks(case, cache_directory / f"{suite}_{index}")
            seconds.append(case_seconds)
            for name in ("all", "tuning" if index in TUNING_INDICES.get(suite, ()) else "held out", suite):
                groups.setdefault(name, []).append(values)
    print(f"| Pairs | Above {THRESHOLD_MM} mm | ROC area | Rank correlation | Estimate, mm | Error, mm |")
    print("|---" * 6 + "|")
    for name, values in groups.items():
        print(format_detection(name, *np.hstack(values)))
    estimates, errors = np.hstack(groups["all"])
    print("\n| Estimate, mm | Landmarks | Mean estimate | Mean error |\n|---|---|---|---|")
    for low, high in itertools.pairwise(CALIBRATION_EDGES_MM):
        if (is_in := (estimates >= low) & (estimates < high)).any():
            means = f"{estimates[is_in].mean():.1f} | {errors[is_in].mean():.1f}"
            print(f"| {low} to {high} | {is_in.sum()} | {means} |")
    print(f"\nSeconds for a pair: {min(seconds):.1f} to {max(seconds):.1f}\n", flush=True)


def print_organ_table(data_directory, cache_directory):
    """Print each organ's overlap and surface distance, beside the mean estimate on its surface."""
    case = create_labelled_case(*(data_directory / f"abdomen/{name}.nii.gz" for name in ("01", "10")))
    transform, model_path = get_registration(case, cache_directory / "abdomen_01_10")
    image = isareg.estimate_uncertainty(case.template, case.subject, transform, model=model_path)
    report = isareg.evaluate(
        case.template, transform, template_labels=case.template_labels, subject_labels=case.subject_labels
    )
    surfaces = sitk.GetArrayFromImage(sitk.LabelContour(sitk.ReadImage(case.template_labels, sitk.sitkUInt8)))
    print("| Organ | Dice | Mean surface distance, mm | Estimate on its surface, mm |\n|---|---|---|---|")
    for name, row in zip(ORGAN_NAMES, report.labels, strict=True):
        estimate = sitk.GetArrayViewFromImage(image)[surfaces == row.label].mean()
        print(f"| {name} | {row.dice_after:.2f} | {row.mean_distance_after_mm:.1f} | {estimate:.1f} |")


if __name__ == "__main__":
    args = parse_arguments(__doc__)
    print_landmark_tables(args.data_directory, args.cache_directory)
    print_organ_table(args.data_directory, args.cache_directory)
