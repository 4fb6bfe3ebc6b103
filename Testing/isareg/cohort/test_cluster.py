import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg.cohort.batch import cluster, runner
from samples import apply_transform, sample_interior_points

distributed = pytest.importorskip("distributed")
FAST_OPTIONS = {"stages": ("rigid",), "preset": "fast"}


@pytest.fixture
def two_workers(tmp_path):
    """A scheduler on loopback, and its workers' processes by name."""
    local = distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with local, ExitStack() as stack:
        workers = {}
        for name in ("first", "second"):
            command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
            command += ["--name", name, "--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
            environment = os.environ | {"OMP_NUM_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
            workers[name] = stack.enter_context(subprocess.Popen(command, env=environment))
            stack.callback(workers[name].kill)
        local.wait_for_workers(2, timeout=60)
        yield local, workers


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(two_workers, scans, brain, tmp_path):
    local, workers = two_workers
    subjects = [*(scans / f"s{number % 4}.nii" for number in range(7)), "absent.nii"]

    def kill_a_busy_worker(_outcome):
        if len(workers) == 2:
            busy = next(worker for worker in list(local.scheduler.workers.values()) if worker.processing)
            workers.pop(busy.name).kill()

    address = local.scheduler_address
    outcomes = isareg.batch(
        brain,
        subjects,
        tmp_path / "cluster",
        scheduler=address,
        on_outcome=kill_a_busy_worker,
        **FAST_OPTIONS,
    )
    assert len(workers) == len(local.scheduler.workers) == 1
    assert [outcome.status for outcome in outcomes] == ["ok"] * 7 + ["failed"]

    (local_outcome,) = isareg.batch(brain, subjects[3], tmp_path / "local", **FAST_OPTIONS)
    expected, actual = (
        apply_transform(sitk.ReadTransform(outcome.transform), sample_interior_points(brain))
        for outcome in (local_outcome, outcomes[3])
    )
    np.testing.assert_allclose(actual, expected, atol=0.5)
    assert all(
        outcome.reused for outcome in isareg.batch(brain, subjects[:7], tmp_path / "cluster", **FAST_OPTIONS)
    )


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_worker_of_another_version_is_rejected(brain, tmp_path, monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **options) as local:
        arguments = {"output_dir": tmp_path / "out", "scheduler": local.scheduler_address, **FAST_OPTIONS}
        with monkeypatch.context() as patch:
            patch.setattr(isareg, "__version__", "0.0.1")  # read by the worker when the batch connects
            with pytest.raises(isareg.IsaregError, match=r"worker has isareg 0\.0\.1"):
                isareg.batch(brain, brain, **arguments)
        assert not (tmp_path / "out").exists()
        monkeypatch.setattr(runner, "__version__", "0.0.2")  # read for each task, as on a late worker
        with pytest.raises(isareg.IsaregError, match=r"worker has isareg 0\.0\.2"):
            isareg.batch(brain, brain, **arguments)
        assert not list(tmp_path.glob("out/*/transform.h5"))


def test_an_absent_scheduler_is_named_and_an_earlier_batch_is_kept(brain, tmp_path, monkeypatch):
    isareg.batch(brain, brain, tmp_path, **FAST_OPTIONS)
    expected_files = read_files(tmp_path)
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(isareg.IsaregError, match=f"{address}: no Dask scheduler"):
            isareg.batch(brain, brain, tmp_path, scheduler=address)
    assert read_files(tmp_path) == expected_files
