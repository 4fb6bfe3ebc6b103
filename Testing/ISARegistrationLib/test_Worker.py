"""The reuse of a worker process across jobs."""

import os
import signal
import subprocess
import sys
import time

import pytest

from desktop import MODULE
from isareg import IsaregError
from ISARegistrationLib.Runtime.Job import Job, State
from ISARegistrationLib.Runtime.Worker import Interpreter
from launchers import createLauncher, runBlockingTask
from samples import create_noise_image, create_sinusoidal_transform, write_file
from scenes import assertCleanedUp, isProcessAlive, pollUntil

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and a shell")
PARENT_SCRIPT = """
import pathlib, sys, time
from ISARegistrationLib.Runtime.Worker import Interpreter, Worker
worker = Worker.acquire(Interpreter(sys.argv[1]))
worker.submitCommand(["demo"], pathlib.Path(sys.argv[2]))
while not worker.pid and worker.exitStatus is None:
    worker.readEvents()
    time.sleep(0.01)
print(worker.pid, flush=True)
time.sleep(60)
"""


@pytest.fixture(autouse=True)
def stopWorkers(scene):  # noqa: ARG001
    yield
    Job.cancelAll()


@pytest.fixture
def interpreter(tmp_path):
    return createLauncher(tmp_path)


def evaluateTransform(job, *arguments):
    """Return the pid of the worker that ran `isareg evaluate`."""
    image = create_noise_image()
    volumePath = write_file(image, job.directory / "volume.nrrd")
    transformPath = write_file(create_sinusoidal_transform(image), job.directory / "transform.h5")
    yield from job.run("evaluate", str(volumePath), f"--transform={transformPath}", *arguments)
    return job.worker.pid


def runJob(interpreter, *arguments):
    return Job(lambda job: evaluateTransform(job, *arguments), interpreter).wait()


def startJob(interpreter):
    """Return a job whose command has been submitted."""
    job = Job(evaluateTransform, interpreter)
    job.poll()
    return job


def test_consecutive_jobs_share_a_worker_until_cancelAll(interpreter):
    pid = runJob(interpreter)
    job = startJob(interpreter)
    assert job.wait() == pid
    assert not job.directory.exists()
    Job.cancelAll()
    assert not isProcessAlive(pid)


def test_concurrent_jobs_have_separate_workers_and_one_is_kept(interpreter):
    idlePid = runJob(interpreter)
    jobs = [startJob(interpreter), startJob(interpreter)]
    firstPid, secondPid = (job.wait() for job in jobs)
    assert idlePid == firstPid != secondPid
    assert not isProcessAlive(firstPid)
    assert runJob(interpreter) == secondPid


def test_another_interpreter_replaces_the_idle_worker(interpreter):
    pid = runJob(interpreter)
    assert runJob(Interpreter(sys.executable)) != pid
    assert not isProcessAlive(pid)


def test_a_worker_that_exited_while_idle_is_replaced(interpreter):
    pid = runJob(interpreter)
    os.kill(pid, signal.SIGKILL)
    assert not isProcessAlive(pid)
    assert runJob(interpreter) != pid


def test_a_command_is_retried_if_the_reused_worker_exits_before_starting_it(interpreter):
    pid = runJob(interpreter)
    os.kill(pid, signal.SIGSTOP)
    job = startJob(interpreter)
    os.kill(pid, signal.SIGKILL)
    assert job.wait() != pid


def test_a_crash_during_a_command_fails_only_that_job(interpreter):
    pid = runJob(interpreter)
    job = Job(runBlockingTask, interpreter)
    pollUntil(job, lambda: job.worker and job.worker.pid)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(IsaregError, match="The engine stopped unexpectedly"):
        job.wait()
    assertCleanedUp(job)
    assert runJob(interpreter) != pid


def test_a_job_after_a_failed_command_has_a_new_worker(interpreter):
    pid = runJob(interpreter)
    with pytest.raises(IsaregError, match=r"missing\.h5"):
        runJob(interpreter, "--transform=missing.h5")
    assert runJob(interpreter) != pid


def test_cancel_kills_an_unresponsive_reused_worker_within_a_second(interpreter):
    pid = runJob(interpreter)
    os.kill(pid, signal.SIGSTOP)
    # The arguments exceed a pipe's capacity, and must not block the first poll.
    job = Job(lambda job: evaluateTransform(job, "x" * 200_000), interpreter)
    job.poll()
    startTime = time.monotonic()
    job.cancel()
    assert time.monotonic() - startTime < 1
    assert job.state is State.CANCELLED
    assert not isProcessAlive(pid)
    assert not job.directory.exists()


def test_the_worker_exits_and_deletes_the_job_directory_when_its_parent_is_killed(interpreter, tmp_path):
    jobDirectory = tmp_path / "isareg-job-1"
    jobDirectory.mkdir()
    command = [sys.executable, "-c", PARENT_SCRIPT, interpreter.executable, jobDirectory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=MODULE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    assert not isProcessAlive(pid)
    assert not jobDirectory.exists()
