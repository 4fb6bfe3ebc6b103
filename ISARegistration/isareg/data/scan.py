"""One side of a registration, in memory."""

from __future__ import annotations

from dataclasses import dataclass, field

import SimpleITK as sitk


@dataclass(frozen=True, eq=False)
class Scan:
    """Scalar 3D images of one object, one per contrast, each on its own grid.

    Only voxels where `mask` is nonzero drive the registration. `name` identifies the scan in messages.
    """

    name: str = field(compare=False)  # not part of a cache key
    images: tuple[sitk.Image, ...]
    mask: sitk.Image | None = None
