import os
import signal
import stat
import sys

import pytest

from isareg import IsaregError
from ISARegistrationLib.Runtime.Job import Job, State
from ISARegistrationLib.Runtime.Worker import Interpreter
from launchers import BLOCKING_WORKER_COMMAND, createLauncher, runBlockingTask
from samples import create_noise_image
from scenes import addVolume, assertCleanedUp, pollUntil

pytestmark = pytest.mark.usefixtures("scene")
posixOnly = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and a shell")


def startJob(interpreter, requiredNodes=()):
    job = Job(runBlockingTask, interpreter, requiredNodes)
    pollUntil(job, lambda: job.worker and job.worker.pid)
    return job


@posixOnly
@pytest.mark.parametrize("isFrozen", [False, True])
def test_cancel_ends_the_real_worker_behind_a_launcher(tmp_path, isFrozen):
    job = startJob(createLauncher(tmp_path))
    if isFrozen:
        os.kill(job.worker.pid, signal.SIGSTOP)
    job.cancel()
    assert job.state is State.CANCELLED
    assertCleanedUp(job)


@posixOnly
def test_only_this_user_can_read_the_job_directory(tmp_path):
    job = startJob(createLauncher(tmp_path))
    assert stat.S_IMODE(job.directory.stat().st_mode) == 0o700
    job.cancel()


@posixOnly
def test_closing_the_scene_cancels(scene, tmp_path):
    job = startJob(createLauncher(tmp_path))
    scene.Clear(False)
    assert job.state is State.CANCELLED
    assertCleanedUp(job)


@posixOnly
def test_deleting_an_input_cancels_and_says_why(scene, tmp_path):
    volume = addVolume(create_noise_image(), "head")
    job = startJob(createLauncher(tmp_path), [volume])
    scene.RemoveNode(volume)
    with pytest.raises(IsaregError, match="because head was deleted"):
        job.wait()
    assertCleanedUp(job)


@posixOnly
def test_a_killed_worker_gives_a_plain_message_with_details(tmp_path):
    job = startJob(createLauncher(tmp_path, f"exec {BLOCKING_WORKER_COMMAND}"))
    os.kill(job.worker.pid, signal.SIGKILL)
    with pytest.raises(IsaregError, match="The engine stopped unexpectedly"):
        job.wait()
    assert "Exit status -9" in job.details
    assertCleanedUp(job)


@posixOnly
def test_a_python_that_cannot_run_the_engine_is_named_whatever_it_prints(tmp_path):
    job = Job(
        runBlockingTask, createLauncher(tmp_path, r"printf 'caf\351\n'; printf 'no module \377' >&2; exit 3")
    )
    with pytest.raises(IsaregError, match=f"did not start in {tmp_path}"):
        job.wait()
    assert "no module" in job.details


def test_a_python_that_does_not_exist_is_named(tmp_path):
    job = Job(lambda job: job.run("--version"), Interpreter(str(tmp_path / "absent")))
    with pytest.raises(IsaregError, match="absent, could not be started"):
        job.wait()
    assert not job.directory.exists()


def test_an_outside_python_does_not_see_slicers_libraries():
    interpreter = Interpreter.createExternal("python3", {"PYTHONHOME": "a", "PYTHONPATH": "b", "PATH": "c"})
    assert interpreter.environment == {"PATH": "c"}


def test_a_python_may_be_pasted_with_its_quotes():
    assert Interpreter.createExternal(f' "{sys.executable}" ', {}).executable == sys.executable
