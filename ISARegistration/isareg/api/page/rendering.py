"""Fills the page's template. The page gets shared, so it holds no absolute path and no script."""

from __future__ import annotations

import base64
from importlib import resources
from typing import TYPE_CHECKING

import jinja2
import SimpleITK as sitk

from isareg import __version__
from isareg.api.page.figures import JACOBIAN_COLORS, JACOBIAN_TICKS, draw_figures
from isareg.data.grid import Array
from isareg.io.images import write_volume
from isareg.io.temporary import create_temporary_directory
from isareg.report import Report

if TYPE_CHECKING:
    from isareg.api.quality import ScoredPair


def render_page(pair: ScoredPair, report: Report) -> str:
    """Return the HTML page that shows `report`, with the pictures and settings of `pair`."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": _format_number, "png": _encode_png}
    source = resources.files("isareg.api.page").joinpath("quality.html").read_text("utf-8")
    page: str = environment.from_string(source).render(
        report=report,
        settings=pair.settings,
        has_transform=pair.transform is not None,
        figures=list(draw_figures(pair)),
        jacobian_colors=JACOBIAN_COLORS,
        jacobian_ticks=JACOBIAN_TICKS,
        version=__version__,
    )
    return page


def _format_number(value: float | None, format_spec: str) -> str:
    return "–" if value is None else format(value, format_spec)


def _encode_png(pixels: Array) -> str:
    """Return the uint8 `pixels` (rows, columns, 3) as a PNG file in base 64."""
    with create_temporary_directory() as directory:
        write_volume(sitk.GetImageFromArray(pixels, isVector=True), path := directory / "figure.png")
        return base64.b64encode(path.read_bytes()).decode()
