"""Known correspondences between the template and the subject."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk

from isareg.data.grid import Array


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """Corresponding label maps and landmarks (N, 3) in LPS millimetres, each with the template's first.

    `notes` name the labels and landmarks of the input that these omit. `regions` is the template's label map
    on its own grid, which measures volume change even if the subject has none.
    """

    labels: tuple[sitk.Image, sitk.Image] | None = None
    landmarks: tuple[Array, Array] | None = None
    notes: tuple[str, ...] = ()
    landmark_names: tuple[str, ...] = ()
    regions: sitk.Image | None = None
