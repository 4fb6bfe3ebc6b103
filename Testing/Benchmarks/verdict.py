"""Registers pairs that cannot succeed, and writes how often isareg flags them and the good pairs.

    python Testing/Benchmarks/verdict.py DATA --results FILE.json

The good registrations are the rows of the default preset that compare.py saved in FILE.json.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from compare import ResultCache
from pages import create_parser, format_table, publish_table
from processes import run_method
from suites import write_image

UNRELATED_PAIRS = """
    lpba/S07:abdomen/01 hearts/001_ED:liver/s18_exhale lungs/ct_baseline:abdomen/02 abdomen-ct/ct:brains/sub01
    hearts/011_ED:abdomen/03 lungs/vessels055_1:lpba/S08 liver/s19_exhale:lungs/ct_followup
    hippocampus/001:liver/s18_exhale hippocampus/003:hearts/021_ES abdomen/13:fetal/week33
    liver/s18_inhale1:lpba/S10 lungs/ct_followup:hearts/031_ED
"""
# The first and the last third of one volume, along its last axis.
DISJOINT_VOLUMES = "abdomen-ct/ct abdomen/08 lungs/ct_baseline lpba/S09 clinical/study1_T1"
# Likewise along its second axis, between the ends of its bright voxels. These informed no limit.
FRONT_AND_BACK_VOLUMES = "mice/1 contrasts/T1 fetal/week29 clinical/study2_T1 abdomen/13"
# The subject's header is mirrored from left to right.
MIRRORED_PAIRS = """
    liver/s19_exhale:liver/s19_inhale1 lungs/ct_baseline:lungs/ct_followup hearts/001_ED:hearts/001_ES
    clinical/study1_T1:clinical/study2_T1 abdomen/19:abdomen/20
"""


def get_unrelated_pair(paths, _work_directory):
    return paths


def create_disjoint_pair(paths, work_directory):
    image = sitk.ReadImage(paths[0])
    depth = image.GetDepth() // 3
    parts = {"first.nii": image[:, :, :depth], "last.nii": image[:, :, -depth:]}
    return [write_image(part, work_directory / name) for name, part in parts.items()]


def create_front_and_back_pair(paths, work_directory):
    image = sitk.ReadImage(paths[0])
    voxels = sitk.GetArrayViewFromImage(image)
    first, last = np.flatnonzero((voxels > voxels.mean()).any((0, 2)))[[0, -1]].tolist()
    length = (last - first) // 3
    parts = {"front.nii": image[:, : first + length, :], "back.nii": image[:, last - length :, :]}
    return [write_image(part, work_directory / name) for name, part in parts.items()]


def create_mirrored_pair(paths, work_directory):
    subject, mirror = sitk.ReadImage(paths[1]), np.diag([-1.0, 1, 1])
    centre = np.array(subject.TransformContinuousIndexToPhysicalPoint([n / 2 for n in subject.GetSize()]))
    subject.SetOrigin((mirror @ (subject.GetOrigin() - centre) + centre).tolist())
    subject.SetDirection((mirror @ np.reshape(subject.GetDirection(), (3, 3))).ravel().tolist())
    return paths[0], write_image(subject, work_directory / "mirrored.nii")


FAILURES = {
    "unrelated": (UNRELATED_PAIRS, get_unrelated_pair),
    "disjoint": (DISJOINT_VOLUMES, create_disjoint_pair),
    "front and back": (FRONT_AND_BACK_VOLUMES, create_front_and_back_pair),
    "mirrored": (MIRRORED_PAIRS, create_mirrored_pair),
}


def measure_failure(create_pair, paths):
    with tempfile.TemporaryDirectory() as work_directory:
        return run_method("default", *create_pair(paths, Path(work_directory)), None)[1]


def format_cells(kind, rows):
    return [kind, str(len(rows)), str(round(sum(row["doubtful"] for row in rows)))]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--results", type=Path, metavar="FILE.json", required=True)
    args = parser.parse_args()
    stored = json.loads(args.results.read_text("utf-8"))
    good_rows = [row for key, row in stored.items() if key.split("/")[1] == "default" and "doubtful" in row]
    cache, table = ResultCache(args.results, ()), [format_cells("good", good_rows)]
    for kind, (names, create_pair) in FAILURES.items():
        rows = []
        for name in names.split():
            paths = [args.data / f"{stem}.nii.gz" for stem in name.split(":")]
            rows.append(
                cache.get_or_measure(("verdict", kind, name), partial(measure_failure, create_pair, paths))
            )
            print(kind, name, rows[-1], flush=True)
        table.append(format_cells(kind, rows))
    lines = format_table(("Registrations", "Count", "Flagged"), table)
    publish_table("verdict", lines, args.output / "benchmarks.md")


if __name__ == "__main__":
    main()
