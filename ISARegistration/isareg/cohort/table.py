"""Reads tables of subjects, as spreadsheets save them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from isareg.errors import IsaregError
from isareg.io.delimited import DelimitedRow, DelimitedTable, read_delimited
from isareg.io.images import VOLUME_SUFFIXES

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
READABLE_SUFFIXES = (*VOLUME_SUFFIXES, ".nhdr", ".mhd", ".hdr")
# In order of precedence. Beside another volume title, "subject" is the title of the names.
_VOLUME_TITLES = ("volume", "image", "path", "file", "filename", "subject")
_NAME_TITLES = ("name", "subject", "subjectid", "id")
_CONTRAST_TITLE = re.compile(r"contrast\d+")
_VOLUME_FILE_NAME = re.compile(rf"(?i)({'|'.join(map(re.escape, READABLE_SUFFIXES))})\b")
# The minimum numbers of (known titles, non-empty cells) in a header, tried in this order. A document title
# such as "Subjects" meets only the last, so it cannot determine the delimiter of a wider table.
_HEADER_MINIMA = ((2, 2), (1, 2), (1, 1))


@dataclass(frozen=True)
class SubjectRow:
    """One row. `volumes` has a path for each contrast; `name` is empty if the table gives none."""

    name: str
    volumes: tuple[Path, ...]
    mask: Path | None = None
    labels: Path | None = None


def read_table(path: Path) -> list[SubjectRow]:
    """Reads the rows below a header, or else a list of one path a line. Paths are relative to `path`."""
    for minima in _HEADER_MINIMA:
        table = read_delimited(path, partial(_is_header, minima=minima))
        if table.header is not None:
            break
    if table.header is None or _is_path_list(table, table.header):
        rows = _parse_path_list(table)
    else:
        header = _skip_document_titles(table, table.header)
        columns = _assign_columns(table, header)
        rows = [
            _parse_row(table, header, columns, row) for row in replace(table, header=header).get_data_rows()
        ]
    if not rows:
        raise IsaregError(f"{path}: it lists no volumes.")
    return rows


def _normalize_title(cell: str) -> str:
    """Maps "Mask file", "mask_path" and "Masks" to "mask"."""
    return re.sub(r"(?<=.)(paths?|files?|s)$", "", re.sub(r"[\s_#-]", "", cell.lower()))


def _is_header(cells: Sequence[str], minima: tuple[int, int] = (1, 1)) -> bool:
    titles = [title for title in map(_normalize_title, cells) if title]
    known_titles = {*_VOLUME_TITLES, *_NAME_TITLES, "mask", "label"}.intersection(titles)
    return (
        not known_titles.isdisjoint(_VOLUME_TITLES)
        and len(known_titles) >= minima[0]
        and len(titles) >= minima[1]
        and not any(map(_VOLUME_FILE_NAME.search, cells))
    )


def _is_path_list(table: DelimitedTable, header: DelimitedRow) -> bool:
    """Whether `header` is a line of a list without a header, such as a DICOM directory named "images"."""
    rows_above = table.rows[: table.rows.index(header)]
    return len(header.cells) == 1 and any(_is_existing_path(table, row.get_cell(0)) for row in rows_above)


def _skip_document_titles(table: DelimitedTable, header: DelimitedRow) -> DelimitedRow:
    """Returns the last row that can be a header, from `header` down to the first row that lists a volume."""
    for row in table.rows[table.rows.index(header) + 1 :]:
        if row.cells == header.cells or not row.has_data:
            continue
        titles = [_normalize_title(cell) for cell in header.cells]
        volume_cell = row.get_cell(titles.index(_select_volume_title(titles)))
        if _VOLUME_FILE_NAME.search(volume_cell) or _is_existing_path(table, volume_cell):
            break
        if _is_header(row.cells):
            header = row
    return header


def _select_volume_title(titles: Sequence[str]) -> str:
    return next(title for title in _VOLUME_TITLES if title in titles)


def _assign_columns(table: DelimitedTable, header: DelimitedRow) -> dict[str, int]:
    """Returns the column index of each role, with the contrasts in numerical order."""
    titles = [_normalize_title(cell) for cell in header.cells]
    volume_title = _select_volume_title(titles)
    name_title = next((title for title in _NAME_TITLES if title in titles and title != volume_title), None)
    contrast_titles = sorted(filter(_CONTRAST_TITLE.fullmatch, titles), key=lambda title: (len(title), title))
    roles = {"volume": volume_title, "name": name_title, "mask": "mask", "labels": "label"}
    roles |= {title: title for title in contrast_titles}
    for title in roles.values():
        if title and titles.count(title) > 1:
            raise IsaregError(f"{table.path}: two columns are headed {title!r}.")
    return {role: titles.index(title) for role, title in roles.items() if title and title in titles}


def _parse_row(
    table: DelimitedTable, header: DelimitedRow, columns: dict[str, int], row: DelimitedRow
) -> SubjectRow:
    for index, title in enumerate(header.cells):
        # Ignoring a column of masks with an unknown title would silently change the result.
        if index not in columns.values() and row.get_cell(index).lower().endswith(READABLE_SUFFIXES):
            raise IsaregError(
                f"{table.path}: the column {title!r} holds volumes. "
                "Head it mask, labels or contrast2, or remove it."
            )
    cells = {role: cell for role, index in columns.items() if (cell := row.get_cell(index))}
    name = cells.pop("name", "")
    if "volume" not in cells:
        title = header.get_cell(columns["volume"])
        raise IsaregError(f"{table.path}: line {row.line_number} has nothing under {title!r}.")
    paths = {role: _parse_path(table, cell) for role, cell in cells.items()}
    mask, labels = paths.pop("mask", None), paths.pop("labels", None)
    return SubjectRow(name, tuple(paths.values()), mask, labels)


def _parse_path_list(table: DelimitedTable) -> list[SubjectRow]:
    lines = [line.strip() for line in table.text.splitlines() if DelimitedRow(0, (line,)).has_data]
    if lines and not any(_is_existing_path(table, line) for line in lines):
        raise IsaregError(
            f"{table.path}: no row names the columns, and no line is a file. Head the volumes 'subject'."
        )
    return [SubjectRow("", (_parse_path(table, line),)) for line in lines]


def _is_existing_path(table: DelimitedTable, cell: str) -> bool:
    return bool(cell) and os.path.exists(_parse_path(table, cell))  # noqa: PTH110 (never raises)


def _parse_path(table: DelimitedTable, cell: str) -> Path:
    """Accepts the quotes of Windows' "Copy as path", and backslashes."""
    text = cell.strip('"').replace("\\", "/")
    # A name such as "~scan.nii" is a file, not a user's home directory.
    return Path(table.path).parent / (Path(text).expanduser() if text.startswith("~/") else text)
