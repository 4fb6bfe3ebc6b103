"""Measures the probe under a known warp, and the proposed matches of the `liver` landmarks.

python Testing/Benchmarks/matching.py DATA_DIRECTORY CACHE_DIRECTORY
"""

import numpy as np
import SimpleITK as sitk
from suites import SUITES
from uncertainty import THRESHOLD_MM, TUNING_INDICES, get_registration, parse_arguments, read_landmarks

import isareg
from isareg.demo.pair import make_pair
from isareg.probe import Probe

# The probe's constants were chosen on other points of the T1 and the T2.
PROBE_POINTS = slice(100, 300)
PANEL_MAX_VOXELS = 1_000_000


def print_probe_table(data_directory, max_voxels, names=("T1", "T2", "FLAIR")):
    """Probe a T1 against each contrast of `names` under the demo's warp, without an expected point."""
    print(f"\nmax_voxels={max_voxels}\n")
    print("| Subject | Within 2 mm | 2 voxels of the maps | 6 mm | Ambiguous: beyond 6 mm | within 2 mm |")
    print("|---" * 6 + "|")
    for name in names:
        pair = make_pair(sitk.ReadImage(data_directory / f"contrasts/{name}.nii.gz", sitk.sitkFloat32))
        maps = isareg.features(
            data_directory / "contrasts/T1.nii.gz", pair.subject, max_voxels=max_voxels
        ).maps
        matches = list(map(Probe(*maps).at, pair.template_landmarks[PROBE_POINTS]))
        points = [match.best_point if match else np.full(3, np.inf) for match in matches]
        errors = np.linalg.norm(points - pair.subject_landmarks[PROBE_POINTS], axis=1)
        is_ambiguous = np.array([not match or match.is_ambiguous for match in matches])
        counts = (f"{is_ambiguous[group].sum()} of {group.sum()}" for group in (errors > 6, errors <= 2))
        fractions = (f"{np.mean(errors <= limit):.1%}" for limit in (2, 2 * maps[0].grid.spacing.min(), 6))
        print(f"| {name} | {' | '.join((*fractions, *counts))} |", flush=True)


def print_proposal_table(data_directory, cache_directory, indices=range(4)):
    rows = []
    for index in indices:
        case = SUITES["liver"](data_directory, cache_directory)[index]
        transform, model_path = get_registration(case, cache_directory / f"liver_{index}")
        points = read_landmarks(case, 0)
        matches = isareg.match_points(case.template, case.subject, points, transform, model=model_path)
        for match, expected in zip(matches, read_landmarks(case, 1), strict=True):
            errors = np.linalg.norm([match.registered_point, match.point] - expected, axis=1)
            rows.append((*errors, match.is_ambiguous, index in TUNING_INDICES["liver"][:2]))
    before, after, is_ambiguous, is_tuned = np.transpose(rows)
    groups = {
        "all": before >= 0,
        "held out": is_tuned == 0,
        f"registered worse than {THRESHOLD_MM} mm": before > THRESHOLD_MM,
        f"proposed worse than {THRESHOLD_MM} mm": after > THRESHOLD_MM,
    }
    print("\n| Landmarks | Count | Registered, mm | Proposed, mm | Ambiguous |\n|---|---|---|---|---|")
    for name, group in groups.items():
        if group.any():
            means = f"{before[group].mean():.2f} | {after[group].mean():.2f}"
            print(f"| {name} | {group.sum()} | {means} | {is_ambiguous[group].sum():.0f} |", flush=True)


if __name__ == "__main__":
    args = parse_arguments(__doc__)
    for voxel_limit in (None, PANEL_MAX_VOXELS):
        print_probe_table(args.data_directory, voxel_limit)
    print_proposal_table(args.data_directory, args.cache_directory)
