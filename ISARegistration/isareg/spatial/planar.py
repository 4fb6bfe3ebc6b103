"""Converts 2D images and transforms to and from 3D, in which the engine works.

A 2D image becomes the slice z = 0. A 2D transform acts on x and y at every z.
"""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from isareg.errors import IsaregError

_PLANAR_METADATA_KEY = "isareg_planar"
# ITK interpolates a field as a constant across a single slice, so a thick slice covers every z.
_LIFTED_FIELD_THICKNESS_MM = 1e6


def is_planar(image: sitk.Image) -> bool:
    """Return whether `lift_image` made `image` from a 2D image."""
    return bool(image.HasMetaDataKey(_PLANAR_METADATA_KEY))


def lift_image(image: sitk.Image) -> sitk.Image:
    """Return a 2D `image` as a 3D image of one slice, and any other unchanged."""
    if image.GetDimension() != 2:
        return image
    lifted = sitk.JoinSeries([image], 0.0, min(image.GetSpacing()))
    lifted.SetMetaData(_PLANAR_METADATA_KEY, "1")
    return lifted


def match_image_dimension(image: sitk.Image, reference: sitk.Image) -> sitk.Image:
    """Return the 3D `image` in as many dimensions as `reference` had when it was read."""
    return _extract_middle_slice(image) if is_planar(reference) else image


def match_field_dimension(field: sitk.Image, transform: sitk.Transform) -> sitk.Image:
    """Return the 3D displacement `field` in as many dimensions as `transform` has."""
    return _flatten_field(field) if transform.GetDimension() == 2 else field


def lift_transform(part: sitk.Transform) -> sitk.Transform:
    """Return the 3D form of the non-composite transform `part`."""
    if part.GetDimension() != 2:
        return part
    if isinstance(part, sitk.DisplacementFieldTransform):
        field = sitk.JoinSeries([part.GetDisplacementField()], 0.0, _LIFTED_FIELD_THICKNESS_MM)
        return sitk.DisplacementFieldTransform(_resize_vectors(field, 3))
    if not part.IsLinear():
        raise IsaregError(f"A 2D {part.GetName()} cannot be used. Save it as a displacement field.")
    origin, *axes = (np.array(part.TransformPoint(point)) for point in ((0, 0), (1, 0), (0, 1)))
    matrix = np.eye(3)
    matrix[:2, :2] = np.transpose(axes - origin)
    return sitk.AffineTransform(matrix.ravel().tolist(), [*origin.tolist(), 0.0])


def flatten_transform(part: sitk.Transform) -> sitk.Transform:
    """Return the 2D form of `part`, an affine transform or a displacement field that preserves z = 0."""
    if isinstance(part, sitk.DisplacementFieldTransform):
        return sitk.DisplacementFieldTransform(_flatten_field(part.GetDisplacementField()))
    matrix = np.reshape(part.GetMatrix(), (3, 3))[:2, :2]
    return sitk.AffineTransform(matrix.ravel().tolist(), part.TransformPoint((0, 0, 0))[:2])


def _flatten_field(field: sitk.Image) -> sitk.Image:
    return _resize_vectors(_extract_middle_slice(field), 2)


def _extract_middle_slice(image: sitk.Image) -> sitk.Image:
    return image[:, :, image.GetDepth() // 2]


def _resize_vectors(field: sitk.Image, component_count: int) -> sitk.Image:
    """Return the x and y components of `field`, with a zero z component if `component_count` is 3."""
    x, y = (sitk.VectorIndexSelectionCast(field, axis) for axis in (0, 1))
    return sitk.Compose([x, y, x * 0][:component_count])
