"""The manual's examples run, and its links resolve."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import SimpleITK as sitk

from isareg.cli import COMMANDS, build_parser
from isareg.events import Finished
from samples import run_command, write_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def iterate_examples(page):
    """Each ```python block as text, and each isareg command in a ```sh block as arguments."""
    for language, code in re.findall(
        r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    ):
        if language == "python":
            yield code
        elif language == "sh":
            commands = (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
            yield from (arguments[1:] for arguments in commands if arguments[:1] == ["isareg"])


# The cohorts page has a test of its own below, and Slicer's examples need a scene.
EXAMPLE_PAGES = [
    page for page in PAGES if any(iterate_examples(page)) and page.name not in ("cohorts.md", "slicer.md")
]


def run_examples(page):
    variables = {}
    for example in iterate_examples(page):
        if isinstance(example, str):
            exec(example, variables)
        else:
            last = run_command(*example)[-1]
            assert isinstance(last, Finished), last
            assert last.status == 0, last


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_the_examples_run_in_order(page, study, result, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(study, tmp_path / "study"))
    result.save(transform="transform.h5")
    run_examples(page)


def test_the_examples_for_cohorts_run_in_order(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("template", "template_labels", "subject", "subject_labels"):
        small = sitk.Shrink(sitk.ReadImage(study / f"{name}.nii.gz"), [3, 3, 3])
        write_file(small, f"{name}.nii.gz")
    for directory in ("scans", "new_scans", "t2_scans"):
        Path(directory).mkdir()
        for name in ("template.nii.gz", "subject.nii.gz"):
            shutil.copy(name, directory)
    Path("subjects.csv").write_text("subject,labels\nsubject.nii.gz,subject_labels.nii.gz")
    run_examples(ROOT / "docs/cohorts.md")


def test_every_command_in_the_manual_is_well_formed():
    commands = [example for page in PAGES for example in iterate_examples(page) if isinstance(example, list)]
    assert commands
    assert all(build_parser().parse_args(arguments).run for arguments in commands)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_names_every_option(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    flags = r"--[a-z][a-z-]+[a-z0-9]\b"
    pages = "".join(page.read_text("utf-8") for page in PAGES)
    documented = re.findall(flags, pages)
    assert set(re.findall(rf"^  ({flags})", capsys.readouterr().out, re.MULTILINE)) <= set(documented)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
