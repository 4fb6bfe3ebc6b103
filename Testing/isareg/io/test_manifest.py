from functools import partial

import pytest

from isareg import IsaregError
from isareg.io.atomic import write_text
from isareg.io.manifest import MANIFEST_NAME, OutputDirectory


def write_run(directory, texts, identity="run", inputs=()):
    output_directory = OutputDirectory(directory, list(texts), [identity], inputs)
    output_directory.write_files({name: partial(write_text, text) for name, text in texts.items()})


def read_texts(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_NAME)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_a_rerun_replaces_its_own_files_and_deletes_its_stale_ones(tmp_path):
    write_run(tmp_path, {"maps/a.txt": "old", "stale.txt": "old", "input.txt": "old", "edited.txt": "old"})
    write_run(tmp_path, {"other.txt": "other"}, identity="other run")
    (tmp_path / "edited.txt").write_text("mine")
    write_run(tmp_path, {"maps/a.txt": "new"}, inputs=[tmp_path / "input.txt"])
    expected = {"maps/a.txt": "new", "input.txt": "old", "edited.txt": "mine", "other.txt": "other"}
    assert read_texts(tmp_path) == expected


@pytest.mark.parametrize("name", ["foreign.txt", "edited.txt", "other.txt"])
def test_a_foreign_or_modified_file_is_not_replaced(tmp_path, name):
    write_run(tmp_path, {"edited.txt": "old"})
    write_run(tmp_path, {"other.txt": "other"}, identity="other run")
    for own_name in ("edited.txt", "foreign.txt"):
        (tmp_path / own_name).write_text("mine")
    expected = read_texts(tmp_path)
    with pytest.raises(IsaregError, match=f"{name}: it exists"):
        write_run(tmp_path, {"new.txt": "new", name: "new"})
    assert read_texts(tmp_path) == expected
