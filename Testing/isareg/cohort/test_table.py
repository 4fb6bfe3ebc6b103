"""Properties of the table reader, on generated tables."""

import csv
import io
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from isareg import IsaregError
from isareg.cohort.subjects import collect_cohort
from isareg.cohort.table import SubjectRow, read_table

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
TITLES = {
    "volume": ["subject", "Image", "File path", " VOLUME "],
    "name": ["name", "ID"],
    "mask": ["mask", "Mask file"],
    "comment": ["comment", "Age (years)"],
}
TEXTS = st.text("aZ09é頭 ,;'\"=", min_size=1, max_size=8).map(str.strip).filter(bool)
FILE_NAMES = TEXTS.map(lambda text: f"x{text}.nii.gz")
ROWS = st.fixed_dictionaries(
    {
        "volume": FILE_NAMES,
        "name": TEXTS,
        "mask": st.just("") | FILE_NAMES,
        "comment": TEXTS | st.sampled_from(["", "image", "see; subject", "a,file", "two\nlines"]),
    }
)
PREAMBLE_ROWS = st.sampled_from([[], ["Subjects"], ["Images", "", ""], ["Files", "2027"], ["# exported"]])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("table") / "subjects.csv"


@SEEDED
@given(
    rows=st.lists(ROWS, min_size=1, max_size=4),
    optional_roles=st.lists(st.sampled_from(["name", "mask", "comment"]), unique=True),
    preamble=st.lists(PREAMBLE_ROWS, max_size=2),
    delimiter=st.sampled_from(",;\t"),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    data=st.data(),
)
def test_a_table_is_read_as_written_in_any_dialect(
    path, rows, optional_roles, preamble, delimiter, line_ending, encoding, data
):
    # In a single column, an unquoted semicolon is ambiguous and is rejected.
    assume(optional_roles or not any(";" in row["volume"] for row in rows))
    roles = data.draw(st.permutations(["volume", *optional_roles]))
    header = [data.draw(st.sampled_from(TITLES[role])) for role in roles]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_ending)
    writer.writerows([*preamble, header, *([row[role] for role in roles] for row in rows), [""] * len(roles)])
    path.write_bytes(text.getvalue().encode(encoding))
    expected = [
        SubjectRow(
            row["name"] if "name" in roles else "",
            (path.parent / row["volume"],),
            path.parent / row["mask"] if "mask" in roles and row["mask"] else None,
        )
        for row in rows
    ]
    assert read_table(path) == expected


@SEEDED
@given(st.lists(st.sampled_from([*',;\t\r\n"\0~/\\# é', "subject", "mask", "a.nii", "x" * 300]), max_size=20))
def test_any_text_gives_subjects_or_an_isareg_error(path, tokens):
    path.write_bytes("".join(tokens).encode())
    with suppress(IsaregError):
        assert all(subject.name and subject.path for subject in collect_cohort(path).subjects)


def test_a_listed_directory_named_like_a_column_is_not_a_header(tmp_path):
    for name in ("series1", "images", "series2"):
        (tmp_path / name).mkdir()
    (tmp_path / "list.txt").write_text("series1\nimages\nseries2\n")
    assert [row.volumes[0].name for row in read_table(tmp_path / "list.txt")] == [
        "series1",
        "images",
        "series2",
    ]
