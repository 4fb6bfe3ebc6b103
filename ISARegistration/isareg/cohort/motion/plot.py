"""Plots the motion parameters as an SVG document."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from isareg.cohort.motion.parameters import compute_framewise_displacement
from isareg.data.grid import Array
from isareg.io.paths import read_leading_bytes

_SIGNATURE = "<!-- isareg motion -->\n"
_WIDTH, _LEFT, _RIGHT = 900, 64, 876
_PANEL_HEIGHT, _PANEL_TOP, _PLOT_HEIGHT = 200, 34, 136
_COLORS = ("#0072b2", "#d55e00", "#009e73")  # distinct under color blindness
_AXIS_NAMES = ("x (left)", "y (posterior)", "z (superior)")
_MIN_RANGE = 0.1  # in millimetres or degrees, so that rounding noise looks flat


def is_motion_plot(path: Path) -> bool:
    """Whether `format_plot` made the file `path`."""
    return read_leading_bytes(path, len(_SIGNATURE)) == _SIGNATURE.encode()


def format_plot(parameters: Array, doubtful_frames: Sequence[int]) -> str:
    """Three panels for `parameters` (frames, 6): translations, rotations and the framewise displacement."""
    panels = {
        "Translation (mm)": parameters[:, :3],
        "Rotation (degrees)": np.degrees(parameters[:, 3:]),
        "Framewise displacement (mm)": compute_framewise_displacement(parameters)[:, None],
    }
    height = len(panels) * _PANEL_HEIGHT + 16
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {height}")
    root.attrib |= {"font-family": "sans-serif", "font-size": "13"}
    _add_element(root, "rect", width=_WIDTH, height=height, fill="white")
    for index, (title, values) in enumerate(panels.items()):
        panel = _add_element(root, "g", transform=f"translate(0 {index * _PANEL_HEIGHT + _PANEL_TOP})")
        _draw_panel(panel, title, values, doubtful_frames)
    caption = "Frame (doubtful frames are shaded)" if doubtful_frames else "Frame"
    _add_element(root, "text", caption, x=(_LEFT + _RIGHT) / 2, y=height - 8, text_anchor="middle")
    return _SIGNATURE + tostring(root, encoding="unicode") + "\n"


def _draw_panel(panel: Element, title: str, values: Array, doubtful_frames: Sequence[int]) -> None:
    """Draws one curve for each column of `values` (frames, curves)."""
    low = min(values.min(), 0)
    ticks = _select_ticks(low, max(values.max(), low + _MIN_RANGE), 4)
    x = np.linspace(_LEFT, _RIGHT, len(values))

    def to_y(value: Array) -> Array:
        return np.asarray(_PLOT_HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0]))

    _add_element(panel, "text", title, x=_LEFT, y=-12, font_weight="bold")
    for frame_x in x[list(doubtful_frames)]:
        _add_element(panel, "line", x1=frame_x, x2=frame_x, y2=_PLOT_HEIGHT, stroke="#fbd5d5", stroke_width=6)
    for tick, y in zip(ticks, to_y(ticks), strict=True):
        _add_element(panel, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke="#ddd" if tick else "#888")
        _add_element(panel, "text", f"{tick:g}", x=_LEFT - 8, y=y + 4, text_anchor="end")
    for frame in _select_ticks(0, max(len(values) - 1, 10), 10).astype(int):
        if frame < len(values):
            _add_element(
                panel, "text", str(frame), x=x.item(frame), y=_PLOT_HEIGHT + 17, text_anchor="middle"
            )
    has_legend = values.shape[1] > 1
    for index, curve in enumerate(to_y(values).T):
        color = _COLORS[index] if has_legend else "#333"
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, curve, strict=True))
        _add_element(panel, "polyline", points=points, fill="none", stroke=color, stroke_width=1.5)
        if has_legend:
            legend_x = _RIGHT - 100 * (2 - index)
            _add_element(panel, "text", _AXIS_NAMES[index], x=legend_x, y=-12, fill=color, text_anchor="end")


def _select_ticks(low: float, high: float, max_interval_count: int) -> Array:
    """Multiples of 1, 2 or 5 times a power of ten that enclose `low` and `high`."""
    min_step = (high - low) / max_interval_count
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def _add_element(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    """An underscore in the name of an attribute stands for a hyphen."""
    element = SubElement(parent, tag)
    element.text = text
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.5g}")
    return element
