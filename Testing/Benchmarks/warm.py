"""Times `isareg.register` on the CPU and on a CUDA GPU, checks that both agree, and writes the table.

    python Testing/Benchmarks/warm.py DATA [--suites brains ...] [--pairs N] [--skip cpu fireants ...]

A time runs from two images in memory to their transform, in a process that has registered before. FireANTs
is timed too if there is a GPU and it is installed, and Greedy if --peer-python has it. Greedy runs on two
threads, from uncompressed files. The exit status is 1 if the GPU failed, or is less accurate than the CPU.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from compare import DEFAULT_METHODS, METHODS_BY_SUITE
from pages import add_suite_arguments, create_parser, format_row, format_table, publish_table
from processes import run_method
from scoring import average_metrics, format_accuracy, score_transform
from suites import SUITES, write_image

import isareg

COLUMNS = ("Suite", "Method", "Device", "Dice or error", "Folded", "Seconds", "Speed against Greedy")
# How much worse than the CPU's a suite's mean may be on the GPU, which rounds differently.
DICE_TOLERANCE = 0.003
RELATIVE_ERROR_TOLERANCE = 0.05
# FireANTs needs 32 voxels along each axis at every scale, and its FFT downsampling one more on each side.
FIREANTS_MINIMUM_SIZE = 34


def time_isareg(template, subject, device):
    """Return the transform and its seconds. The transform is in host memory, so the GPU has finished."""
    start_time = time.perf_counter()
    result = isareg.register(template, subject, device=device)
    transform = result.transform
    seconds = time.perf_counter() - start_time
    if result.alignment.device != device:
        raise SystemExit(" ".join(result.alignment.notes))
    return transform, seconds


def prepare_for_fireants(image):
    """Return `image` scaled to 0..1, with its border repeated up to FIREANTS_MINIMUM_SIZE on each axis."""
    image = sitk.RescaleIntensity(sitk.Cast(image, sitk.sitkFloat32), 0, 1)
    padding = (FIREANTS_MINIMUM_SIZE - np.array(image.GetSize())).clip(0)
    return sitk.ZeroFluxNeumannPad(image, (padding // 2).tolist(), (padding - padding // 2).tolist())


def time_fireants(template, subject, device):
    """Match the centres of mass, then run the affine and greedy stages with the settings of its quickstart.

    The affine stage cannot replace the first step, as its learning rate limits the translation to about 1 mm.
    The preparation and the export are not timed.
    """
    from fireants.io.image import BatchedImages, Image
    from fireants.registration.affine import AffineRegistration
    from fireants.registration.greedy import GreedyRegistration
    from fireants.registration.moments import MomentsRegistration

    prepared_images = list(map(prepare_for_fireants, (template, subject)))
    scales, settings = [4, 2, 1], {"cc_kernel_size": 5, "progress_bar": False}
    start_time = time.perf_counter()
    images = [BatchedImages(Image(image, device)) for image in prepared_images]
    moments = MomentsRegistration(scales[0], *images)
    moments.optimize()
    affine = AffineRegistration(
        scales, [200, 100, 50], *images, optimizer_lr=3e-3, init_rigid=moments.get_affine_init(), **settings
    )
    affine.optimize()
    matrix = affine.get_affine_matrix().detach()
    deformable = GreedyRegistration(scales, [200, 100, 25], *images, init_affine=matrix, **settings)
    deformable.optimize()
    if device == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start_time
    with tempfile.TemporaryDirectory() as directory:
        deformable.save_as_ants_transforms(path := f"{directory}/field.nii")
        return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64)), seconds


def time_greedy(template, subject, suite, peer_python):
    """Run the form of Greedy that suits `suite`. Its process start and imports are not timed."""
    method = METHODS_BY_SUITE.get(suite, DEFAULT_METHODS)[0]
    with tempfile.TemporaryDirectory() as directory:
        paths = (
            write_image(template, f"{directory}/template.nii"),
            write_image(subject, f"{directory}/subject.nii"),
        )
        transform, costs = run_method(method, *paths, peer_python)
    return transform, costs["seconds"]


def measure_suite(timers, cases):
    """Return the mean metrics on `cases` of each of `timers`, which maps a method to its timing function."""
    for method in timers.keys() - {"greedy"}:
        # An untimed run. It is reversed, so that no timed pair finds kernels already planned for its sizes.
        timers[method](sitk.ReadImage(cases[0].subject), sitk.ReadImage(cases[0].template))
    rows_by_method = {method: [] for method in timers}
    for case in cases:  # the methods alternate on each pair, since a machine's speed drifts
        for method, rows in rows_by_method.items():
            transform, seconds = timers[method](sitk.ReadImage(case.template), sitk.ReadImage(case.subject))
            rows.append(score_transform(case, transform) | {"seconds": seconds})
    return {method: average_metrics(rows) for method, rows in rows_by_method.items()}


def is_as_accurate(actual, expected):
    if actual["folded"] > expected["folded"]:
        return False
    if "dice" in expected:
        return actual["dice"] >= expected["dice"] - DICE_TOLERANCE
    return actual["error"] <= expected["error"] * (1 + RELATIVE_ERROR_TOLERANCE)


def find_methods(peer_python):
    """Return the table's Method and Device cells for each method that can run on this machine."""
    methods = {"cpu": ("isareg", f"CPU, {torch.get_num_threads()} threads")}
    if subprocess.call([peer_python, "-c", "import picsl_greedy"], stderr=subprocess.DEVNULL) == 0:
        methods["greedy"] = "Greedy", "CPU, 2 threads"
    if torch.cuda.is_available():
        methods["cuda"] = "isareg", torch.cuda.get_device_name()
        if importlib.util.find_spec("fireants"):
            # Its CUDA kernels are a separate package, without which it is slower.
            suffix = "" if importlib.util.find_spec("fireants_fused_ops") else " without fused operations"
            methods["fireants"] = f"FireANTs{suffix}", torch.cuda.get_device_name()
    return methods


def format_cells(row, greedy_row):
    ratio = f"{greedy_row['seconds'] / row['seconds']:.1f}×" if greedy_row else ""
    return format_accuracy(row), f"{100 * row['folded']:.2g} %", f"{row['seconds']:.2f}", ratio


def parse_arguments():
    parser = create_parser(__doc__)
    add_suite_arguments(parser, SUITES, ["brains", "hippocampus", "abdomen", "liver"])
    parser.add_argument("--skip", nargs="+", default=[], choices=["cpu", "cuda", "fireants", "greedy"])
    parser.add_argument(
        "--peer-python", type=os.path.abspath, default=sys.executable, help="the path of Greedy's Python"
    )
    return parser.parse_args()


def main():
    args = parse_arguments()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)

    methods = {name: cells for name, cells in find_methods(args.peer_python).items() if name not in args.skip}
    checks_gpu = {"cpu", "cuda"} <= methods.keys()
    rows, failed_suites = [], []
    with tempfile.TemporaryDirectory() as work_directory:
        for suite in args.suites:
            timers = {
                "cpu": partial(time_isareg, device="cpu"),
                "cuda": partial(time_isareg, device="cuda"),
                "fireants": partial(time_fireants, device="cuda"),
                "greedy": partial(time_greedy, suite=suite, peer_python=args.peer_python),
            }
            cases = SUITES[suite](args.data, Path(work_directory))[: args.pairs]
            results = measure_suite({method: timers[method] for method in methods}, cases)
            for method, row in results.items():
                rows.append([suite, *methods[method], *format_cells(row, results.get("greedy"))])
                print(format_row(rows[-1]), flush=True)
            if checks_gpu and not is_as_accurate(results["cuda"], results["cpu"]):
                failed_suites.append(suite)
    publish_table("warm", format_table(COLUMNS, rows), args.output / "benchmarks.md")
    if failed_suites:
        raise SystemExit(f"The GPU is less accurate than the CPU on {', '.join(failed_suites)}.")
    print("The GPU agrees with the CPU." if checks_gpu else "No CUDA GPU was checked against the CPU.")


if __name__ == "__main__":
    main()
