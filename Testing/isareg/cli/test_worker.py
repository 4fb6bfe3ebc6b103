"""`python -m isareg.cli.worker`, through its standard input and output."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import SimpleITK as sitk

from isareg.cli.worker import ARGUMENTS_FILE_NAME
from isareg.events import JOB_DIRECTORY_PREFIX, Failed, Finished, Progress, parse_event
from samples import write_file

WORKER_ARGUMENTS = ["-m", "isareg.cli.worker"]
# Each script replaces the `demo` command.
SCRIPT_TEMPLATE = """
import gc, logging, os, pathlib, signal, tempfile, time
from isareg.cli import demo, worker
from isareg.events import Finished, Progress
{}
demo.run = run
worker.main()
"""
MUTATING_SCRIPT = """
import SimpleITK as sitk, torch
def run(args, notify):
    logger = logging.getLogger("isareg")
    state = {
        "working directory": os.getcwd(),
        "logger": [logger.level, len(logger.handlers)],
        "thread counts": [torch.get_num_threads(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()],
        "signal handler": repr(signal.getsignal(signal.SIGTERM)),
    }
    os.chdir("..")
    logger.addHandler(logging.NullHandler())
    torch.set_num_threads(torch.get_num_threads() + 1)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(state["thread counts"][1] + 1)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.write(1, b"a library's output without a newline")
    return Finished(os.pathsep.join([tempfile.gettempdir(), os.environ["TMPDIR"]]), state)
"""
WRITING_SCRIPT = """
from isareg.io.atomic import write_outputs
def run(args, notify):
    def write(path):
        path.write_text("partial")
        notify(Progress("Writing", 0))
        time.sleep(60)
    write_outputs({"output.json": write})
"""
ALLOCATING_SCRIPT = """
def run(args, notify):
    resident_bytes = int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    reference_cycle = [b"x" * (128 << 20)]
    reference_cycle.append(reference_cycle)
    gc.collect()  # moves the cycle to the oldest generation
    return Finished(str(resident_bytes))
"""


@contextmanager
def start_worker(directory, *arguments, script=None, **options):
    program = ["-c", SCRIPT_TEMPLATE.format(script)] if script else WORKER_ARGUMENTS
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        [sys.executable, *program, *arguments], cwd=directory, **pipes, **options
    ) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def submit_command(worker, parent_directory, *arguments):
    job_directory = Path(tempfile.mkdtemp(prefix=JOB_DIRECTORY_PREFIX, dir=parent_directory))
    (job_directory / ARGUMENTS_FILE_NAME).write_text(json.dumps(list(map(str, arguments))))
    worker.stdin.write(f"{json.dumps(str(job_directory))}\n".encode())
    return job_directory


def wait_for_event(worker, event_type=Finished):
    for event in map(parse_event, worker.stdout):
        assert event
        if isinstance(event, event_type | Finished | Failed):
            assert isinstance(event, event_type), event
            return event
    pytest.fail(f"the worker exited with status {worker.wait()}")


def test_a_reused_worker_writes_the_same_bytes_as_a_new_process(study, tmp_path):
    template, subject = (
        write_file(
            sitk.BinShrink(sitk.ReadImage(study / f"{name}.nii.gz"), [2] * 3), tmp_path / f"{name}.mha"
        )
        for name in ("template", "subject")
    )
    environment = os.environ | {"OMP_NUM_THREADS": "2"}  # the engine changes the thread count only above 1
    register = ["register", template, subject, "--preset=fast", "--device=cpu"]
    commands = [
        [*register, "--output=a.mha", "--displacement=a_displacement.mha", "--save-model=../model.npz"],
        [*register, "--output=b.mha", "--displacement=b_displacement.mha", "--model=../model.npz"],
    ]
    new_directory, reused_directory = tmp_path / "new", tmp_path / "reused"
    new_directory.mkdir()
    reused_directory.mkdir()
    for command in commands:
        subprocess.run(
            [sys.executable, "-m", "isareg", *command], cwd=new_directory, env=environment, check=True
        )
    batch = ["batch", subject, template, "--output-dir=../batch", "--stages=rigid", "--jobs=2"]
    with start_worker(reused_directory, env=environment) as worker:
        for command in (batch, *commands):
            submit_command(worker, tmp_path, *command)
            wait_for_event(worker)
    expected, actual = (
        {path.name: path.read_bytes() for path in directory.iterdir()}
        for directory in (new_directory, reused_directory)
    )
    assert len(expected) == 4
    assert actual == expected


def test_a_command_does_not_inherit_the_process_state_of_an_earlier_one(tmp_path):
    states = []
    with start_worker(tmp_path, script=MUTATING_SCRIPT) as worker:
        for flags in ([], ["--verbose"], []):
            job_directory = submit_command(worker, tmp_path, "demo", *flags)
            finished = wait_for_event(worker)
            assert finished.summary.split(os.pathsep) == [str(job_directory.resolve())] * 2
            states.append(finished.result)
    assert states[0] == states[2] != states[1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_returned_to_the_system_after_a_command(tmp_path):
    resident_bytes = []
    with start_worker(tmp_path, script=ALLOCATING_SCRIPT) as worker:
        for _ in range(2):
            submit_command(worker, tmp_path, "demo")
            resident_bytes.append(int(wait_for_event(worker).summary))
    assert resident_bytes[1] - resident_bytes[0] < 16 << 20


def test_end_of_file_aborts_the_command_and_deletes_its_files(tmp_path):
    with start_worker(tmp_path, script=WRITING_SCRIPT) as worker:
        submit_command(worker, tmp_path, "demo")
        wait_for_event(worker, Progress)
        assert list(tmp_path.glob("*/output.json"))
        worker.stdin.close()
        assert worker.wait(20) == 143
    assert not list(tmp_path.iterdir())


def test_end_of_file_keeps_the_directory_of_a_finished_command(tmp_path):
    with start_worker(tmp_path, script="run = lambda *_: Finished('')") as worker:
        job_directory = submit_command(worker, tmp_path, "demo")
        wait_for_event(worker)
        worker.stdin.close()
        worker.wait(20)
    assert job_directory.exists()


def test_the_worker_exits_after_the_idle_timeout_but_not_during_a_longer_command(tmp_path):
    script = "run = lambda *_: time.sleep(1.5) or Finished('')"
    with start_worker(tmp_path, "--idle-timeout=1", script=script) as worker:
        submit_command(worker, tmp_path, "demo")
        wait_for_event(worker)
        assert worker.wait(20) == 0


@pytest.mark.parametrize(("arguments", "expected_status"), [(["register", "a.mha", "b.mha"], 1), (["-x"], 2)])
def test_the_worker_exits_after_a_failed_command(tmp_path, arguments, expected_status):
    with start_worker(tmp_path) as worker:
        submit_command(worker, tmp_path, *arguments)
        assert worker.wait(60) == expected_status


def test_a_directory_without_the_job_prefix_is_rejected_and_not_deleted(tmp_path):
    command, request = [sys.executable, *WORKER_ARGUMENTS], f"{json.dumps(str(tmp_path))}\n"
    process = subprocess.run(command, input=request, capture_output=True, text=True, check=False)
    assert f"must start with {JOB_DIRECTORY_PREFIX}" in process.stderr
    assert tmp_path.exists()
