"""Measures `isareg.segment`, leaving one out, beside a majority vote and ANTs' joint label fusion.

python Testing/Benchmarks/segmentation.py DATA [hippocampus] [brains] [--targets N] [--atlases N]
    [--first INDEX] [--preset NAME] [--peer-python PYTHON]

Each target is labelled from the images that follow it in the directory, cyclically. The majority vote uses
isareg's registrations. ANTsPy uses its own (`SyN`) and then `joint_label_fusion` with its defaults, where its
atlases disagree. Dice is the mean over the target's labels. Times leave out imports.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

SUITES = ("hippocampus", "brains")


def get_labels_path(path):
    return path.with_name(path.name.replace(".nii", "_labels.nii"))


def read_clocks():
    return np.array([time.perf_counter(), time.process_time()])


def compute_majority(label_maps):
    """Returns the most frequent value at each voxel of `label_maps` (atlases, ...); the lowest on a tie."""
    ordered = np.sort(label_maps, axis=0)
    counts = np.stack([(ordered == labels).sum(axis=0, dtype=np.uint8) for labels in ordered])
    return np.take_along_axis(ordered, counts.argmax(axis=0)[None], axis=0)[0]


def compute_mean_dice(labels, expected):
    from isareg.metrics.volumes import count_label_voxels

    counts, expected_counts = count_label_voxels(labels), count_label_voxels(expected)
    shared_counts = count_label_voxels(expected, labels)
    return np.mean([2 * shared_counts[n] / (counts[n] + count) for n, count in expected_counts.items()])


def run_isareg(preset, target, atlases, directory):
    """Returns the fused labels, the majority vote, and the (wall, CPU) seconds of each of the two steps."""
    import SimpleITK as sitk

    import isareg.core.fusion  # imported outside the timed part
    from isareg.api.ground_truth import read_label_map
    from isareg.cohort.outcomes import read_outcomes
    from isareg.data.grid import Grid
    from isareg.spatial.label_warping import resample_labels

    clocks = [read_clocks(), None]

    def record_progress(stage, _fraction):
        if stage.startswith("Registering"):
            clocks[1] = read_clocks()

    pairs = [(atlas, get_labels_path(atlas)) for atlas in atlases]
    result = isareg.segment(
        target, pairs, work_dir=directory, preset=preset, device="cpu", on_progress=record_progress
    )
    seconds = np.diff([*clocks, read_clocks()], axis=0)
    grid = Grid.from_image(result.labels)
    label_maps = [
        resample_labels(grid, read_label_map(labels, "labels"), sitk.ReadTransform(outcome.transform))
        for (_, labels), outcome in zip(pairs, read_outcomes(directory), strict=True)
        if outcome.name in result.atlases
    ]
    return sitk.GetArrayFromImage(result.labels), compute_majority(label_maps), seconds


def run_ants_worker(directory, target, *atlases):
    """Runs in the peer's Python, and writes labels.npy, majority.npy and seconds.json into `directory`."""
    import ants

    clocks, images, label_images = [read_clocks()], [], []
    fixed = ants.iMath(ants.image_read(str(target)), "Normalize")
    for index, atlas in enumerate(atlases):
        moving = ants.iMath(ants.image_read(str(atlas)), "Normalize")
        result = ants.registration(fixed, moving, "SyN", outprefix=f"{directory}/{index}-")
        labels = ants.image_read(str(get_labels_path(atlas)))
        images.append(result["warpedmovout"])
        label_images.append(ants.apply_transforms(fixed, labels, result["fwdtransforms"], "nearestNeighbor"))
    clocks.append(read_clocks())
    label_maps = np.stack([labels.numpy() for labels in label_images]).astype(np.uint16)
    is_disputed = (label_maps != label_maps[0]).any(axis=0)
    # Background gets a label of its own, as the fusion would otherwise never choose it.
    shifted_labels = [labels + 1 for labels in label_images]
    mask = fixed.new_image_like(is_disputed.astype(np.float32))
    fused = ants.joint_label_fusion(
        fixed, mask, images, label_list=shifted_labels, output_prefix=f"{directory}/"
    )["segmentation"]
    labels = np.where(is_disputed, fused.numpy() - 1, label_maps[0]).astype(np.uint16)
    (directory / "seconds.json").write_text(json.dumps(np.diff([*clocks, read_clocks()], axis=0).tolist()))
    np.save(directory / "labels.npy", labels.T)
    np.save(directory / "majority.npy", compute_majority(label_maps).T)


def run_ants(python, target, atlases, directory):
    """Returns the same as `run_isareg`."""
    subprocess.run([python, __file__, "--ants-worker", directory, target, *atlases], check=True)
    seconds = np.array(json.loads((directory / "seconds.json").read_text()))
    return np.load(directory / "labels.npy"), np.load(directory / "majority.npy"), seconds


def format_scores(scores):
    dice, majority_dice, *seconds = scores
    return (
        f"Dice {dice:.4f}, majority vote {majority_dice:.4f}; "
        "registration {:.1f} s ({:.1f} CPU s), fusion {:.1f} s ({:.1f} CPU s)".format(*seconds)
    )


def main():
    import SimpleITK as sitk

    from isareg.api.ground_truth import read_label_map
    from isareg.options import Options

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", metavar="|".join(SUITES))
    parser.add_argument("--targets", type=int, metavar="N", help="At most N, evenly spaced. Default: all.")
    parser.add_argument("--atlases", type=int, metavar="N", help="For each target. Default: all the others.")
    parser.add_argument("--first", type=int, default=0, metavar="INDEX", help="Of the first target.")
    parser.add_argument("--preset", default=Options.preset, help="Of isareg's registrations.")
    parser.add_argument("--peer-python", help="A Python with antspyx. Without it only isareg runs.")
    args = parser.parse_args()
    tools = {"isareg": partial(run_isareg, args.preset)} | (
        {"ants": partial(run_ants, args.peer_python)} if args.peer_python else {}
    )
    for suite in args.suites or SUITES:
        paths = sorted(path for path in (args.data / suite).glob("*.nii.gz") if "_labels" not in path.name)
        scores = {tool: [] for tool in tools}
        for index in range(args.first, len(paths), math.ceil(len(paths) / (args.targets or len(paths)))):
            target, atlases = paths[index], (paths[index + 1 :] + paths[:index])[: args.atlases]
            expected = sitk.GetArrayFromImage(read_label_map(get_labels_path(target), "labels"))
            for tool, run_tool in tools.items():
                with tempfile.TemporaryDirectory() as directory:
                    *label_maps, seconds = run_tool(target, atlases, Path(directory))
                scores[tool].append([*(compute_mean_dice(m, expected) for m in label_maps), *seconds.ravel()])
                print(f"{suite} {target.name}, {tool}: {format_scores(scores[tool][-1])}", flush=True)
        for tool, rows in scores.items():
            mean_scores = format_scores(np.mean(rows, axis=0))
            print(f"{suite}, mean of {len(rows)} with {len(atlases)} atlases, {tool}: {mean_scores}")


if __name__ == "__main__":
    run_ants_worker(*map(Path, sys.argv[2:])) if sys.argv[1:2] == ["--ants-worker"] else main()
