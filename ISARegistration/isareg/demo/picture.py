"""One picture of a registration: before and after, the features, and the deformation grid."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from matplotlib.figure import Figure

from isareg.api.feature_extraction import Features
from isareg.api.result import Registration
from isareg.data.grid import Array, Grid
from isareg.spatial.composition import get_grid_points, map_points
from isareg.spatial.resampling import resample_image

_SIZE_PIXELS = 400
_GRID_LINE_COUNT = 24


def draw_registration(result: Registration, features: Features, path: Path) -> None:
    """Saves a figure of `result` and of both volumes' `features` to `path`."""
    template, subject = result.template.images[0], result.subject.images[0]
    plane = _create_axial_plane(Grid.from_image(template))
    window_maximum = np.percentile(sitk.GetArrayViewFromImage(template), 99.5)
    fixed, before, after = (
        (_extract_slice(image, plane) / window_maximum).clip(0, 1)
        for image in (template, subject, result.registered)
    )
    colours = [_extract_slice(maps.image("overview1"), plane) for maps in features.maps]
    panels = {
        "Template": fixed,
        "Subject": before,
        "Registered subject": after,
        "Deformation grid, on the subject": 0.6 * before,
        "ISA features of the template": colours[0],
        "ISA features of the subject": colours[1],
        "Before: template magenta, subject green": np.dstack([fixed, before, fixed]),
        "After: grey where they agree": np.dstack([fixed, after, fixed]),
    }
    figure = Figure(figsize=(13, 7.2), layout="constrained", facecolor="black")
    for axes, (title, pixels) in zip(figure.subplots(2, 4).flat, panels.items(), strict=True):
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1)
        axes.set_title(title, color="white", fontsize=10)
        axes.set(autoscale_on=False)
        axes.set_axis_off()
    for lines in _compute_grid_lines(result.transform, plane):
        figure.axes[3].plot(lines[..., 2], lines[..., 1], color="gold", linewidth=0.6)
    figure.savefig(path, dpi=110)


def _create_axial_plane(grid: Grid) -> Grid:
    """Returns a square through the centre of `grid`, with anterior at the top."""
    pixel = np.ptp(grid.corners, axis=0)[:2].max() / _SIZE_PIXELS
    matrix = np.eye(4)
    matrix[:3, :3] = pixel * np.eye(3)[::-1]
    matrix[:3, 3] = grid.centre - pixel * (_SIZE_PIXELS - 1) / 2 * np.array([1, 1, 0])
    return Grid((1, _SIZE_PIXELS, _SIZE_PIXELS), matrix)


def _extract_slice(image: sitk.Image, plane: Grid) -> Array:
    return np.asarray(sitk.GetArrayFromImage(resample_image(image, plane, None, "nearest", fill=0))[0])


def _compute_grid_lines(transform: sitk.Transform, plane: Grid) -> list[Array]:
    """Returns the columns and the rows of `plane` mapped by `transform`, as indices of `plane`."""
    moved = plane.to_indices(map_points(transform, get_grid_points(plane))).reshape(
        _SIZE_PIXELS, _SIZE_PIXELS, 3
    )
    step = _SIZE_PIXELS // _GRID_LINE_COUNT
    return [moved[:, ::step], moved[::step].swapaxes(0, 1)]
