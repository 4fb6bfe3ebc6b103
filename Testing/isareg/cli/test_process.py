"""The command as a process of its own."""

import os
import signal
import subprocess
import sys
import time

import pytest

import isareg
from isareg.cli import COMMANDS
from isareg.events import JOB_DIRECTORY_PREFIX, Failed, parse_event
from samples import create_noise_image, write_file

ISAREG = [sys.executable, "-m", "isareg"]
ASCII_ENVIRONMENT = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
LOGGING_SCRIPT = """if True:
    import logging
    from isareg import cli
    logger = logging.getLogger("isareg.core")
    cli.execute = lambda *_: logger.info("decision") or logger.warning("warning") or 0
    cli.main()
"""
# A worker that is in the middle of writing an output.
WRITING_SCRIPT = """if True:
    import sys, time
    from isareg import cli
    from isareg.io import atomic as outputs
    def write(path):
        path.write_text("half")
        print(flush=True)
        # Short sleeps: Python defers a signal that arrives just before a sleep until that ends.
        for _ in range(1200):
            time.sleep(0.05)
    cli.execute = lambda *_: outputs.write_outputs({"a.json": write})
    cli.main(["register", "a", "b", *sys.argv[1:]])
"""


def run_isareg(*arguments, **options):
    return subprocess.run([*ISAREG, *arguments], capture_output=True, text=True, check=False, **options)


def start_writing_worker(directory, *arguments, script=WRITING_SCRIPT):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = subprocess.Popen([sys.executable, "-c", script, *arguments], cwd=directory, **pipes)
    worker.stdout.readline()
    assert list(directory.glob("*/a.json"))
    return worker


def test_it_tells_its_version():
    assert run_isareg("--version").stdout == f"isareg {isareg.__version__}\n"


def test_a_run_prints_its_summary_and_leaves_only_its_output(study, tmp_path):
    pair = study / "template.nii.gz", study / "subject.nii.gz"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = run_isareg("register", *pair, "--stages=rigid", "--output=a.mha", cwd=tmp_path, env=environment)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith("Similarity")
    assert [path.name for path in tmp_path.iterdir()] == ["a.mha"]


def test_an_error_is_one_line_without_library_output(tmp_path):
    os.truncate(write_file(create_noise_image(), tmp_path / "a.mha"), 2000)
    process = run_isareg("register", "a.mha", "a.mha", cwd=tmp_path)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "isareg: a.mha: its voxels cannot all be read, as it is truncated or damaged.\n"


@pytest.mark.parametrize("module_source", ["", "raise OSError('libtorch_cpu.so: cannot open')"])
def test_a_half_installed_torch_is_named(study, tmp_path, module_source):
    (tmp_path / "torch.py").write_text(module_source)
    process = run_isareg(
        "register", study / "template.nii.gz", study / "subject.nii.gz", "--progress=json", cwd=tmp_path
    )
    last = parse_event(process.stdout.splitlines()[-1])
    assert isinstance(last, Failed)
    assert last.message.startswith("PyTorch is missing or half installed")


@pytest.mark.parametrize("progress", ["bar", "json"])
@pytest.mark.parametrize(("flags", "expected"), [([], "warning\n"), (["--verbose"], "decision\nwarning\n")])
def test_verbose_prints_info_records_on_standard_error(progress, flags, expected):
    command = [sys.executable, "-c", LOGGING_SCRIPT, "demo", f"--progress={progress}", *flags]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_in_an_ascii_locale(command):
    process = run_isareg(command, "--help", env=ASCII_ENVIRONMENT)
    assert (process.returncode, process.stderr) == (0, "")
    assert "--verbose" in process.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always encode file names as UTF-8")
def test_a_batch_in_an_ascii_locale_runs_or_names_the_encoding(tmp_path):
    write_file(create_noise_image(), tmp_path / "a.nii")
    arguments = ["batch", "a.nii", "a.csv", "--output-dir=out", "--stages=rigid", "--preset=fast"]
    (tmp_path / "a.csv").write_text("name,subject\nBj\u00f6rn,a.nii", "utf-8")
    process = run_isareg(*arguments, cwd=tmp_path, env=ASCII_ENVIRONMENT)
    assert (process.returncode, process.stderr) == (0, "")
    assert (tmp_path / "out" / "Bj_rn" / "transform.h5").exists()
    (tmp_path / "a.csv").write_text("subject\nBj\u00f6rn.nii", "utf-8")
    process = run_isareg(*arguments, cwd=tmp_path, env=ASCII_ENVIRONMENT)
    (line,) = process.stderr.splitlines()
    assert "file system encoding ascii" in line


def test_closing_stdin_ends_the_worker_and_removes_its_files(tmp_path):
    job = tmp_path / f"{JOB_DIRECTORY_PREFIX}1"
    job.mkdir()
    (job / "subject.nrrd").touch()
    with start_writing_worker(tmp_path, "--exit-with-stdin", f"--job-folder={job}") as worker:
        worker.stdin.close()
        assert worker.wait(20) == 143
    assert not list(tmp_path.iterdir())


def test_what_the_worker_cannot_delete_goes_once_it_has_ended(tmp_path):
    job = tmp_path / f"{JOB_DIRECTORY_PREFIX}1"
    job.mkdir()
    # As on Windows, for the files that it holds open.
    script = f"import shutil; shutil.rmtree = lambda *_, **__: None\n{WRITING_SCRIPT}"
    with start_writing_worker(tmp_path, "--exit-with-stdin", f"--job-folder={job}", script=script) as worker:
        worker.stdin.close()
        assert worker.wait(20) == 143
    deadline = time.monotonic() + 20
    while list(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not list(tmp_path.iterdir())


def test_running_out_of_memory_is_recognised_by_the_windows_message():
    error = RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 4096 bytes.")
    assert Failed.from_exception(error).message.startswith("Out of memory")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_half_written_file(tmp_path, name):
    with start_writing_worker(tmp_path) as worker:
        worker.send_signal(getattr(signal, name))
        assert worker.wait(20) == 128 + getattr(signal, name)
    assert not list(tmp_path.iterdir())


def test_no_other_directory_can_be_named_for_deletion(tmp_path):
    process = run_isareg("register", "a", "b", "--exit-with-stdin", f"--job-folder={tmp_path}", input="")
    assert process.returncode == 2
    assert tmp_path.exists()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_unused_parts_of_torch_are_imported_on_first_access():
    script = """if True:
        import sys
        from isareg.cli import process
        process.configure_runtime()
        import torch, wave
        assert torch.ones(2).sum() == 2
        assert "wave" in sys.modules
        is_loaded = [name in sys.modules for name in ("torch._meta_registrations", "torch.export")]
        assert is_loaded == [not torch.__version__.startswith(process._DEFERRED_TORCH_RELEASE)] * 2
        assert repr(torch.ones(1)) == "tensor([1.])"
        assert not torch.compiler.is_compiling()
        assert torch.masked.sum(torch.ones(2), 0) == 2
    """
    subprocess.run([sys.executable, "-c", script], check=True)
