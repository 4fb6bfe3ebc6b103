"""Runs isareg and its peers as whole processes on two threads, and measures them."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import SimpleITK as sitk

from isareg.events import Finished, parse_event
from isareg.options import PRESETS

PEERS_SCRIPT = Path(__file__).resolve().with_name("peers.py")
THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), "2")
# A child inherits its parent's peak memory, so a small process starts the job.
LAUNCHER = (
    "import resource, subprocess, sys, time; start_time = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    "print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure_process(command, directory):
    """Run `command` in `directory`. Return its wall time in seconds and its peak memory in gigabytes.

    What it prints is saved as output.log in `directory`, unless that is None.
    """
    process = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *map(str, command)],
        env=os.environ | THREAD_ENVIRONMENT,
        cwd=directory,
        capture_output=True,
        text=True,
        check=True,
    )
    if directory:
        Path(directory, "output.log").write_text(process.stderr, "utf-8")
    seconds, kilobytes = map(float, process.stdout.split())
    return seconds, kilobytes * 1024 / 1e9


def measure_isareg(arguments, directory):
    return measure_process([sys.executable, "-m", "isareg", *arguments], directory)


def run_register(template, subject, directory, *flags):
    """Run `isareg register` on the CPU, which writes transform.h5 to `directory`."""
    arguments = ["register", template, subject, "--transform", "transform.h5", "--device", "cpu", *flags]
    return measure_isareg(arguments, directory)


def run_method(method, template, subject, peer_python):
    """Return the transform, `seconds` and `gigabytes` of `method`: an isareg preset, or a peer.

    A preset also returns its `similarity`, and whether it is `doubtful`.
    """
    with tempfile.TemporaryDirectory() as name:
        directory, verdict = Path(name), {}
        if method in PRESETS:
            seconds, gigabytes = run_register(
                template, subject, directory, "--preset", method, "--progress", "json"
            )
            events = map(parse_event, (directory / "output.log").read_text("utf-8").splitlines())
            report = next(event for event in events if isinstance(event, Finished)).result
            verdict = {"doubtful": report["doubtful"], "similarity": report["similarity_after"]}
            transform = sitk.ReadTransform(directory / "transform.h5")
        else:
            command = [peer_python, PEERS_SCRIPT, method, template, subject, directory]
            _, gigabytes = measure_process(command, directory)
            seconds = float((directory / "seconds").read_text())
            field = sitk.ReadImage(directory / "field.nii", sitk.sitkVectorFloat64)
            transform = sitk.DisplacementFieldTransform(field)
    return transform, {"seconds": seconds, "gigabytes": gigabytes} | verdict
