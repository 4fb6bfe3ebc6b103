"""Reads and formats delimited text: comma-, semicolon- or tab-separated, as spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from isareg.data.grid import Array
from isareg.errors import IsaregError
from isareg.io.paths import FilePath, require_readable

# In order of precedence: a comma also occurs inside cells, as a decimal separator.
_DELIMITERS = ";\t,"


@dataclass(frozen=True)
class DelimitedRow:
    """One record. `line_number` is the 1-based number of its first line; `cells` are unquoted."""

    line_number: int
    cells: tuple[str, ...]

    @property
    def has_data(self) -> bool:
        """False for a blank row and for a comment. A comment starts with "# "; "#1" is a name."""
        return bool("".join(self.cells).strip()) and not self.cells[0].startswith("# ")

    def get_cell(self, column_index: int) -> str:
        """Return the cell at `column_index` without surrounding whitespace, or "" if the row is shorter."""
        return self.cells[column_index].strip() if column_index < len(self.cells) else ""


@dataclass(frozen=True)
class DelimitedTable:
    """A parsed file. `rows` includes titles, comments and blank rows; `text` is the decoded file."""

    path: FilePath
    text: str
    delimiter: str
    rows: tuple[DelimitedRow, ...]
    header: DelimitedRow | None

    def get_data_rows(self) -> list[DelimitedRow]:
        """Return the rows below the header, or all if there is none, without comments and repeated headers.

        Raises IsaregError if a row has more cells than the header, as its columns would be misassigned.
        """
        header = self.header
        rows = [row for row in self.rows if row.has_data]
        if header is None:
            return rows
        rows = [row for row in rows if row.line_number > header.line_number and row.cells != header.cells]
        for row in rows:
            if "".join(row.cells[len(header.cells) :]).strip():
                raise IsaregError(
                    f"{self.path}: line {row.line_number} has more cells than the header. "
                    f"Put double quotes around values that contain {self.delimiter!r}."
                )
        return rows


def read_text(path: FilePath) -> str:
    """Return the content of the UTF-8 file at `path`, without a byte order mark."""
    require_readable(path)
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise IsaregError(f"{path}: it is not UTF-8 text. Save it as CSV UTF-8.") from error
    except OSError as error:
        raise IsaregError(f"{path}: cannot be read ({error.strerror}).") from error


def read_delimited(
    path: FilePath, is_header: Callable[[Sequence[str]], bool] | None = None
) -> DelimitedTable:
    """Parse the file at `path`. Every IsaregError that this raises starts with `path`.

    The header is the first row whose cells satisfy `is_header`. The delimiter is the one that gives the
    header the most cells or, without a header, the one that gives the most cells in total.
    """
    text = read_text(path)
    candidates = []
    for delimiter in _DELIMITERS:
        try:
            rows = _parse_rows(text, delimiter)
        except csv.Error as error:
            raise IsaregError(f"{path}: not a table ({error}).") from error
        header = next((row for row in rows if is_header and is_header(row.cells)), None)
        candidates.append(DelimitedTable(path, text, delimiter, rows, header))
    table = max(candidates, key=_rank_candidate)
    # The sentinel line is an empty record unless an open quote has absorbed the rest of the file.
    *records, sentinel = table.rows
    if sentinel.cells:
        raise IsaregError(f"{path}: line {sentinel.line_number} has a double quote that is never closed.")
    return DelimitedTable(path, text, table.delimiter, tuple(records), table.header)


def _parse_rows(text: str, delimiter: str) -> tuple[DelimitedRow, ...]:
    """Return the records of `text`, followed by that of one empty sentinel line."""
    reader = csv.reader([*io.StringIO(text), "\n"], delimiter=delimiter, skipinitialspace=True)
    rows, line_number = [], 1
    for cells in reader:
        rows.append(DelimitedRow(line_number, tuple(cells)))
        line_number = reader.line_num + 1
    return tuple(rows)


def _rank_candidate(table: DelimitedTable) -> tuple[int, int]:
    if table.header is not None:
        return len(table.header.cells), 0
    return 0, sum(len(row.cells) for row in table.rows if row.has_data)


def format_table(columns: Sequence[str], rows: Array) -> str:
    """Return comma-separated text with the header `columns` and the numbers in `rows` (N, columns)."""
    return format_rows([columns, *([f"{value:.6f}" for value in row] for row in rows)], ",")


def format_rows(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    """Return `rows` of cells as text separated by `delimiter`, quoted where necessary."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def format_spreadsheet(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Return `rows` as CSV that a spreadsheet opens safely: text stays text, and None is an empty cell."""
    text = io.StringIO()
    text.write("\ufeff")  # Excel detects UTF-8 only by the byte order mark
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def _format_cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        # A spreadsheet would evaluate these as formulas, and in many locales it splits lines at semicolons.
        return re.sub(r"(^|;)(?=\s*[-+=@])", r"\1'", value)
    return float(f"{value:.6g}") if isinstance(value, float) else value
