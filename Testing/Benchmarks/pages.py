"""The arguments that all benchmarks share, and their tables in the manual."""

import argparse
from pathlib import Path


def create_parser(description):
    """Return a parser of the data directory and the output directory."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).parents[2] / "docs", help="default: docs"
    )
    return parser


def add_suite_arguments(parser, names, default):
    parser.add_argument("--suites", nargs="+", choices=names, default=default, metavar="SUITE")
    parser.add_argument("--pairs", type=int, metavar="N", help="use only the first N pairs of each suite")


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def format_table(columns, rows):
    """Return the lines of a Markdown table. Short `rows` are padded with empty cells."""
    padded_rows = ([*row, *[""] * (len(columns) - len(row))] for row in rows)
    return [format_row(columns), "|---" * len(columns) + "|", *map(format_row, padded_rows)]


def publish_table(name, lines, page_path):
    """Put `lines` between the two `<!-- name -->` markers in `page_path`, or at its end if it has none."""
    marker = f"<!-- {name} -->"
    (page_path.parent / "images").mkdir(parents=True, exist_ok=True)
    text = page_path.read_text("utf-8") if page_path.exists() else ""
    before, _, after = text.split(marker) if marker in text else (text, "", "\n")
    page_path.write_text("\n".join([before + marker, *lines, marker + after]), "utf-8")
