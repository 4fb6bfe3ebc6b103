import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isareg import IsaregError
from isareg.io.delimited import read_delimited

CELLS = st.text('ab é脳1.,;\t"\n\\', max_size=6).map(lambda text: f"v{text}w")


def has_name_title(cells):
    return "name" in cells


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    preamble=st.sampled_from([[], [["Study 1; site 2, 2024"], []], [["# comment"]]]),
)
def test_any_dialect_round_trips(tmp_path_factory, rows, delimiter, newline, encoding, quoting, preamble):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=newline, quoting=quoting)
        writer.writerows([*preamble, ["id", "name", "note"], *rows, ["", "", ""]])
    table = read_delimited(path, has_name_title)
    assert table.delimiter == delimiter
    assert [row.cells for row in table.get_data_rows()] == rows


def test_line_numbers_count_the_lines_of_multiline_cells(tmp_path):
    (tmp_path / "a.csv").write_text('name,note\nA,"1\n2"\n\nname,note\nB\n')
    rows = read_delimited(tmp_path / "a.csv", has_name_title).get_data_rows()
    assert [(row.line_number, row.get_cell(1)) for row in rows] == [(2, "1\n2"), (6, "")]


def test_without_a_header_the_delimiter_that_gives_most_cells_is_selected(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c;d\ne,f,g;h")
    table = read_delimited(tmp_path / "a.csv")
    assert [row.cells for row in table.get_data_rows()] == [("a", "b", "c;d"), ("e", "f", "g;h")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'id,name\n1,"A\n2,B\n', "line 2 has a double quote that is never closed"),
        (b"id,name\n1,A,B\n", "line 2 has more cells"),
        ("id,name\n1,é\n".encode("utf-16"), "not UTF-8"),
        (b"id,name\n1," + b"a" * 200_000, "not a table"),
    ],
    ids=["open quote", "wide row", "UTF-16", "long cell"],
)
def test_invalid_table_is_rejected_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(IsaregError, match=rf"a\.csv: .*{cause}"):
        read_delimited(tmp_path / "a.csv", has_name_title).get_data_rows()
