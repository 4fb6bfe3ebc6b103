"""A spatial mapping as plain arrays, and its ITK form."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, Grid


@dataclass(frozen=True, eq=False)
class Field:
    """Displacements (k, j, i, 3) in LPS millimetres, interpolated linearly between the nodes of `grid`."""

    vectors: Array
    grid: Grid


@dataclass(frozen=True, eq=False)
class Mapping:
    """`matrix(x + field(x))`, or for an inverse `y + field(y)` with `y = matrix(x)`.

    In both cases the field lies in the template's space and tapers to zero at the edge of its grid.
    """

    matrix: Array
    field: Field | None = None
    is_inverse: bool = False

    def to_transform(self) -> sitk.Transform:
        """Return an affine transform, or a composite of one and a displacement field."""
        linear = sitk.AffineTransform(self.matrix[:3, :3].ravel().tolist(), self.matrix[:3, 3].tolist())
        if self.field is None:
            return linear
        vectors = self.field.grid.to_image(self.field.vectors.astype(np.float64))
        warp = sitk.DisplacementFieldTransform(vectors)
        # ITK applies a composite's last transform first.
        return sitk.CompositeTransform([warp, linear] if self.is_inverse else [linear, warp])
