import csv
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import pytest
import SimpleITK as sitk

import isareg
from isareg import Subject
from isareg.cohort.batch.review import format_page
from samples import create_noise_image, get_voxels

NAMES = ["=1+1;@SUM(A1)", "<img src=x> & </h2>頭", "noise", "absent"]
# The page may run no script, so another page looks at it in a frame.
INSPECTOR = """<iframe src="index.html" width="1200" onload="
const page = this.contentDocument, all = name => [...page.querySelectorAll(name)];
document.body.textContent = JSON.stringify(
  [all('bdi').map(name => name.textContent), all('img').map(picture => picture.naturalWidth)])"></iframe>"""


@pytest.fixture(scope="module")
def outcomes(scans, tmp_path_factory):
    unrelated = create_noise_image((20, 20, 20))
    unrelated.SetSpacing((9, 9, 9))
    volumes = [scans / "template.nii", scans / "s1.nii", unrelated, "absent.nii"]
    directory = tmp_path_factory.mktemp("batch")
    return isareg.batch(
        volumes[0], list(map(Subject, volumes, NAMES)), directory, stages=("rigid",), preset="fast"
    )


def test_the_table_has_the_metrics_and_no_formula(outcomes):
    with (outcomes[0].directory.parent / "quality.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=1+1;'@SUM(A1)", *NAMES[1:]]
    assert [row["status"] for row in rows] == ["ok", "ok", "doubtful", "failed"]
    assert float(rows[1]["similarity_after"]) == pytest.approx(outcomes[1].report.similarity_after, abs=1e-4)
    assert "no such file" in rows[3]["remarks"]


def test_the_table_and_the_page_hold_no_absolute_path(scans, tmp_path):
    private = tmp_path / "Doe Jane"
    subjects = [
        Subject(scans / "s0.nii", mask=private / "secret dir" / "mask.nii"),
        private / "a" / "t1.nii",
        private / "b" / "t1.nii",
    ]
    results = isareg.batch(scans / "template.nii", subjects, tmp_path / "out")
    assert str(private) in results[0].error
    for name in ("quality.csv", "index.html"):
        text = (tmp_path / "out" / name).read_text("utf-8")
        assert "mask.nii: no such file" in text
        assert "b/t1.nii" in text
        assert not [part for part in ("Doe", "Jane", "secret", scans.name, tmp_path.name) if part in text]


def test_the_picture_turns_grey_with_registration(outcomes):
    before, after = (get_voxels(sitk.ReadImage(outcomes[1].find_file(name))) for name in ("before", "after"))
    assert after.std(axis=-1).mean() < 0.6 * before.std(axis=-1).mean()


def test_no_text_from_a_file_becomes_markup(outcomes):
    tag = "<b>"
    assert tag not in format_page(tag, [replace(outcomes[3], name=tag, subject=tag, error=tag)])


def test_a_browser_shows_the_page_alone_with_the_worst_cases_first(outcomes, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    shutil.copy(outcomes[0].directory.parent / "index.html", tmp_path)
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    process = subprocess.run(
        [*command, (tmp_path / "inspector.html").as_uri()], capture_output=True, check=True, timeout=60
    )
    names, widths = json.loads(
        unescape(re.search(r"<body>(.*)</body>", process.stdout.decode(), re.DOTALL)[1])
    )
    assert names == NAMES[::-1]
    assert widths == [528] * 6
