"""The wheel is complete, and works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import SimpleITK as sitk

from isareg import Report

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("build")
    ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "ISARegistration", directory / "ISARegistration", ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    script = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", script], cwd=directory, check=True)
    return next(directory.glob("dist/*.whl"))


def test_the_wheel_holds_the_engine_with_its_package_data_and_nothing_else(wheel_path):
    with zipfile.ZipFile(wheel_path) as wheel:
        actual = {name for name in wheel.namelist() if ".dist-info/" not in name}
    source = ROOT / "ISARegistration"
    paths = (path for path in source.glob("isareg/**/[!.]*") if path.is_file() and path.suffix != ".pyc")
    assert actual == {path.relative_to(source).as_posix() for path in paths}
    assert {"isareg/py.typed", "isareg/cohort/batch/review.html"} <= actual


def test_the_installed_wheel_registers_a_pair(wheel_path, study, tmp_path):
    target = tmp_path / "site"
    install = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", target]
    subprocess.run([sys.executable, *install, wheel_path], check=True)
    for name in ("template.nii.gz", "subject.nii.gz"):
        sitk.WriteImage(sitk.BinShrink(sitk.ReadImage(study / name), [2, 2, 2]), tmp_path / name)

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(target)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert Path(run_python("-c", "import isareg; print(isareg.__file__)").strip()).is_relative_to(target)
    run_python("-m", "isareg", "register", "template.nii.gz", "subject.nii.gz", "--report", "report.json")
    report = Report.from_json((tmp_path / "report.json").read_text())
    assert report.similarity_after > max(report.similarity_before, 0.5)
