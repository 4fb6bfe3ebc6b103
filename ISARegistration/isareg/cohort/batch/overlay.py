"""Renders thumbnails of a subject over the template, for the review page."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array
from isareg.spatial.slices import apply_window, create_slice_grids, extract_slices

_SIZE_PIXELS = 176


class Overlay:
    """Central slices with the template in magenta and the subject in green, so that agreement is grey."""

    def __init__(self, template: sitk.Image) -> None:
        self._planes = create_slice_grids(template, _SIZE_PIXELS)
        slices = extract_slices(template, self._planes)
        self._template = apply_window(slices, slices)

    def draw(self, subject: sitk.Image, transform: sitk.Transform) -> tuple[sitk.Image, sitk.Image]:
        """Returns RGB images of `subject` before and after `transform`."""
        before, after = (extract_slices(subject, self._planes, part) for part in (None, transform))
        return self._compose_rgb(apply_window(before, after)), self._compose_rgb(apply_window(after, after))

    def _compose_rgb(self, subject: Array) -> sitk.Image:
        return sitk.GetImageFromArray(np.dstack([self._template, subject, self._template]), isVector=True)
