import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isareg import IsaregError
from isareg.io.delimited import format_rows
from isareg.io.points import load_points, read_points

LPS = np.array([[1.5, -2, 3], [40, 50.25, -60]])
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
FCSV_COLUMNS = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"


def format_markups(positions, **fields):
    points = [{"label": f"P{index}", "position": position} for index, position in enumerate(positions)]
    points.insert(1, {"label": "skipped", "position": "", "positionStatus": "missing"})
    return json.dumps({"markups": [{"type": "Curve", "controlPoints": points} | fields]})


def format_fcsv(header, sign):
    return (
        f'{header}\n1,{1.5 * sign},{-2 * sign},3,0,0,0,1,1,1,0,"a, b",c; d,,2,0\n'
        "2,0,0,0,0,0,0,1,1,1,0,skipped,c; d,,3,0\n"
        f"3,{40 * sign},{50.25 * sign},-60,0,0,0,1,1,1,0,e,c; d,\n"
    )


FILES = {
    "ants.csv": "x,y,z,t\n1.5,-2,3,0\n40,50.25,-60,0\n",
    "slicer.csv": "label,r,a,s,defined\n#1,-1.5,2,3,1\nunplaced,,,,0\nB,-40,-50.25,-60,1\n",
    "excel.CSV": "\ufeffPoints\r\n\r\nName;S (mm);P (mm);L (mm)\r\nÉ;3;−2;1,5\r\n;;\r\nB;-60;50,25;40\r\n",
    "typed.csv": "# X, Y, Z\n 1.5, -2, 3\n\n4e1, +50.25, -60",
    "quoted.csv": 'x,y,z\n"1,5",-2,3\n40,"50,25",-60\n',
    "tabs.tsv": "l\tp\ts\n1.5\t-2\t3\n40\t50.25\t-60\n",
    "declared.csv": "# coordinate system: ras\nx,y,z\n-1.5,2,3\n-40,-50.25,-60\n",
    "declared_in_cells.csv": "CoordinateSystem;RAS;\nx;y;z\n-1.5;2;3\n-40;-50.25;-60\n",
    "declared_in_title.csv": "Landmarks (RAS)\nx,y,z\n-1.5,2,3\n-40,-50.25,-60\n",
    "declared_in_header.csv": "x_ras,y_ras,z_ras\n-1.5,2,3\n-40,-50.25,-60\n",
    "declared_in_column.csv": "x,y,z,coordinateSystem\n-1.5,2,3,RAS\n-40,-50.25,-60,RAS\n",
    "units.csv": "Position X [cm],Position Y [cm],Position Z [µm]\n0.15,-0.2,3000\n4,5.025,-60000\n",
    "unit_row.csv": "name,x,y,z\n-,(cm),(cm),mm\nA,0.15,-0.2,3\nB,4,5.025,-60\n",
    "grouped.csv": "x um;y um;z um\n1.500,0;-2 000,0;\uff13000\n40000;50.250,0;-60000\n",
    "declared_units.csv": "# units = cm\nx,y,z\n0.15,-0.2,0.3\n4,5.025,-6\n",
    "new.fcsv": format_fcsv(f"# CoordinateSystem = LPS\n{FCSV_COLUMNS}", 1),
    "fcsv.csv": format_fcsv(f"# CoordinateSystem = RAS\n{FCSV_COLUMNS}", -1),
    "old.fcsv": format_fcsv("# CoordinateSystem = 0", -1),
    "oldest.fcsv": format_fcsv("# Markups fiducial file version = 4.3", -1),
    "lps.mrk.json": format_markups(LPS.tolist()),
    "ras.mrk.json": format_markups((LPS * (-1, -1, 1)).tolist(), coordinateSystem="RAS"),
    "um.mrk.json": format_markups((LPS * 1000).tolist(), coordinateUnits=["um", "UCUM", "micrometer"]),
}


def read_text_as_points(directory, name, text):
    (directory / name).write_bytes(text.encode())
    return read_points(directory / name)


@pytest.mark.parametrize("name", FILES)
def test_every_format_reads_and_writes_the_same_points(tmp_path, name):
    points = read_text_as_points(tmp_path, name, FILES[name])
    np.testing.assert_allclose(points.positions, LPS)
    rewritten = read_text_as_points(tmp_path, name, points.format_text(np.add(LPS, (1, 2, 3.5))))
    np.testing.assert_allclose(rewritten.positions - LPS, [(1, 2, 3.5)] * 2)
    assert (rewritten.names, rewritten.is_placed.tolist()) == (points.names, points.is_placed.tolist())


def test_writing_changes_only_the_placed_coordinates(tmp_path):
    points = read_text_as_points(tmp_path, "a.csv", 'note;r;a;s;defined\n"x; y";1,5;2;3;1\nz;0;0;0;0\n')
    expected = 'note;r;a;s;defined\n"x; y";-1,000000;-2,000000;3,500000;1\nz;0;0;0;0\n'
    assert points.format_text(np.array([[1, 2, 3.5]])) == expected


def test_2d_points_cannot_leave_their_plane(tmp_path):
    points = read_text_as_points(tmp_path, "a.csv", "id,x,y,label\n7,1,2,5\n")
    assert points.format_text(np.array([[3, 4, 0]])) == "id,x,y,label\n7,3.000000,4.000000,5\n"
    with pytest.raises(IsaregError, match="no z column"):
        points.format_text(np.array([[3, 4, 1]]))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "1,2,3\n4,5,6\n", "no row names the columns"),
        ("a.csv", "x,y,z\n1,2,3\n4,five,6\n", "line 3 has 'five'"),
        ("a.csv", "x,y,z\n1,2\n", "line 2 has ''"),
        ("a.csv", "x,y,z\n1,2,nan\n", "line 2 has 'nan'"),
        ("a.csv", "x,y,z\n1,2,1e999\n", "line 2 has '1e999'"),
        ("a.csv", "x,y,z\n1,2,1_0\n", "line 2 has '1_0'"),
        ("a.csv", "x,y,z\n1,5,2,5,3,5\n", "line 2 has more cells"),
        ("a.csv", 'x,y,z\n"1,234",2,3\n', "decimals or thousands"),
        ("a.csv", "x;y;z\n1.234;2,5;3\n", "decimals or thousands"),
        ("a.csv", "x,y,z\n", "no points"),
        ("a.csv", "x,y,z,defined\n0,0,0,0\n", "no points that are placed"),
        ("a.csv", "x,y,z,defined\n0,0,0,maybe\n", "line 2 has 'maybe'"),
        ("a.csv", "x,y,height\n1,2,3\n", "no z column.*'height'"),
        ("a.csv", "slice,x,y\n1,2,3\n", "no z column.*'slice'"),
        ("a.csv", "x,y,z,X\n1,2,3,4\n", "two columns are headed 'x'"),
        ("a.csv", "x (px),y (px),z (px)\n1,2,3\n", "are in px"),
        ("a.csv", "# CoordinateSystem = RAS\nl,p,s\n1,2,3\n", "LPS and RAS"),
        ("a.csv", "# CoordinateSystem = LAS\nx,y,z\n1,2,3\n", "is 'LAS'"),
        ("a.fcsv", format_fcsv("# CoordinateSystem = 2", 1), "is 'IJK'"),
        ("a.json", '{"markups": [', "damaged"),
        ("a.json", '{"format_version": 1}', "no 'markups' key"),
        ("a.json", format_markups([[1, None, 3]]), r"point 1 has the position \[1, null, 3\]"),
        ("a.json", format_markups([[1, 2, 3], [np.nan, 2, 3]]), "point 3 has the position"),
        ("a.json", format_markups([[1]]), "not three finite numbers"),
        ("a.json", format_markups([None]), "not three finite numbers"),
        ("a.json", format_markups([[1, 2, 3]], coordinateSystem="IJK"), "not LPS or RAS"),
        ("a.json", format_markups([[1, 2, 3]], coordinateUnits="in"), "coordinateUnits is 'in'"),
        ("a.json", format_markups([[1, 2, 3]], type="ROI"), "ROI cannot be warped"),
        ("a.xlsx", "", "must be .csv"),
    ],
)
def test_invalid_or_ambiguous_file_is_rejected_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(IsaregError, match=f"{name}: .*{cause}"):
        read_text_as_points(tmp_path, name, text)


@pytest.mark.parametrize("array", [[[1, 2]], [[1, 2, 3], [1, 2]], [[1, None, 3]], [["a", 2, 3]], [], {}])
def test_invalid_array_is_rejected(array):
    with pytest.raises(IsaregError, match="Point"):
        load_points(array)


@SEEDED
@given(
    records=st.lists(
        st.tuples(st.text('aé ,;"#', max_size=5), st.tuples(*[st.floats(-5000, 5000)] * 3), st.booleans()),
        max_size=4,
    ),
    column_order=st.permutations(range(5)),
    axes=st.sampled_from(["lps", "RAS", "xyz"]),
    dialect=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_any_table_layout_gives_the_placed_points(tmp_path_factory, records, column_order, axes, dialect):
    delimiter, decimal_separator = dialect
    records = [("first", (1.5, 2, 3), True), *records]
    rows = [["name", *axes, "defined"]] + [
        [f"P{name}", *(f"{x:.4f}".replace(".", decimal_separator) for x in position), str(int(is_placed))]
        for name, position, is_placed in records
    ]
    text = format_rows([[row[index] for index in column_order] for row in rows], delimiter)
    points = read_text_as_points(tmp_path_factory.getbasetemp(), "layout.csv", text)
    expected = np.array([position for _, position, is_placed in records if is_placed])
    np.testing.assert_allclose(points.positions, expected * ((-1, -1, 1) if axes == "RAS" else 1), atol=1e-4)
    assert points.names == [f"P{name}".strip() for name, _, _ in records]


@settings(SEEDED, max_examples=500)
@given(
    name=st.sampled_from(list(FILES)),
    start=st.integers(0, 250),
    length=st.integers(0, 6),
    insertion=st.sampled_from(["", ",", ";", '"', "\n", "\0", "#", "null", "NaN", "[]", "1e999", "x", "-"]),
)
def test_corrupted_file_gives_finite_points_or_a_user_error(tmp_path_factory, name, start, length, insertion):
    start %= len(FILES[name])
    text = FILES[name][:start] + insertion + FILES[name][start + length :]
    with suppress(IsaregError):
        points = read_text_as_points(tmp_path_factory.getbasetemp(), f"corrupted_{name}", text)
        assert points.positions.shape == (points.is_placed.sum(), 3)
        assert np.isfinite(points.positions).all()
        assert points.format_text(points.positions)
