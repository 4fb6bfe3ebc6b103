"""Inverts stored transforms, with the core's solver for the fields that a registration produces."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from isareg.api.torch_import import import_torch_in_background
from isareg.data.grid import Grid
from isareg.data.mapping import Field, Mapping
from isareg.metrics.jacobian import compute_jacobian_determinant
from isareg.spatial.composition import decompose_transform
from isareg.spatial.domain import get_domain
from isareg.spatial.inversion import invert_parts

_MAX_FIELD_NODE_COUNT = 8_000_000  # the solver needs about 200 bytes for each


def invert_chain(parts: Sequence[sitk.Transform], device: str = "cpu") -> list[sitk.Transform]:
    """Like `invert_parts`, but faster and more accurate for a field that tapers to zero and does not fold."""
    return [
        inverse
        for part in reversed(parts)
        for inverse in (
            [_invert_field(part, device)] if _is_tapered_bijection(part) else invert_parts([part])
        )
    ]


def _is_tapered_bijection(part: sitk.Transform) -> bool:
    if not isinstance(part, sitk.DisplacementFieldTransform) or get_domain(part) is not None:
        return False
    grid = Grid.from_image(part.GetDisplacementField())
    return grid.voxel_count <= _MAX_FIELD_NODE_COUNT and compute_jacobian_determinant(part, grid).min() > 0


def _invert_field(warp: sitk.DisplacementFieldTransform, device: str) -> sitk.Transform:
    with import_torch_in_background():
        image = warp.GetDisplacementField()
        vectors, grid = sitk.GetArrayViewFromImage(image).astype(np.float32), Grid.from_image(image)
    from isareg.core.config import DEFAULT_CONFIG
    from isareg.core.ops.inversion import invert_mapping
    from isareg.core.runtime.devices import DeviceRunner

    mapping = Mapping(np.eye(4), Field(vectors, grid))
    inverse = DeviceRunner(device).run(lambda selected: invert_mapping(mapping, selected, DEFAULT_CONFIG))
    return decompose_transform(inverse.to_transform())[0]
