"""Joins and inverts transforms into one."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import SimpleITK as sitk

from isareg.api.inversion import invert_chain
from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.io.atomic import check_outputs, write_outputs
from isareg.io.images import VOLUME_SUFFIXES, ImageSource, read_volume, write_volume
from isareg.io.paths import FilePath
from isareg.io.transform_arguments import parse_transform_argument
from isareg.io.transforms import TRANSFORM_SUFFIXES, TransformSource, read_transform_chain, write_transform
from isareg.spatial.composition import (
    compose_transforms,
    compute_displacement_field,
    decompose_transform,
    merge_linear_parts,
)
from isareg.spatial.domain import MAX_DEFINED_DISPLACEMENT_MM, restrict_to_domain
from isareg.spatial.inversion import invert_transform
from isareg.spatial.planar import flatten_transform, is_planar, match_field_dimension


@dataclass(frozen=True)
class Composition:
    """The output of `compose_chain`. `warning` says how much of a field is undefined, if any is."""

    transform: sitk.Transform
    warning: str = ""


def compose(
    transforms: TransformSource,
    *,
    invert: bool = False,
    reference: ImageSource | None = None,
    output: FilePath | None = None,
) -> sitk.Transform:
    """Return one transform for the chain `transforms`, whose first element is applied to a point first.

    An element "[FILE,1]" is the inverse of FILE, and `invert` inverts the whole chain. With `reference`, a
    volume in the space that the result maps from, the result is one displacement field on its grid. `output`
    is a file to write it to. A field that is undefined in part issues a UserWarning.
    """
    composition = compose_chain(transforms, invert, reference, output)
    if composition.warning:
        warnings.warn(composition.warning, stacklevel=2)
    return composition.transform


def compose_chain(
    transforms: TransformSource, invert: bool, reference: ImageSource | None, output: FilePath | None
) -> Composition:
    """`compose`, with the warning returned instead of issued."""
    transforms = parse_transform_argument(transforms)
    if transforms == []:
        raise IsaregError("Give at least one transform to compose.")
    check_outputs([(output, (*TRANSFORM_SUFFIXES, ".mat"))], [transforms, reference])
    name = "" if output is None else os.fspath(output)
    is_volume_output = name.lower().endswith(VOLUME_SUFFIXES)
    if is_volume_output and reference is None:
        raise IsaregError(
            f"{name}: a displacement field needs a grid. Give the template as the reference (the subject, "
            "for an inverse), or name a .h5 file."
        )
    transform, dimension = read_transform_chain(transforms)
    if name.lower().endswith(".mat") and (reference is not None or not transform.IsLinear()):
        raise IsaregError(f"{name}: a .mat file holds only a linear transform. Name a .h5 file.")
    if reference is None:
        parts = merge_linear_parts(decompose_transform(transform))
        parts = invert_chain(parts) if invert else parts
        transform = compose_transforms(
            [flatten_transform(part) for part in parts] if dimension == 2 else parts
        )
        if output is not None:
            write_outputs({output: partial(write_transform, transform)})
        return Composition(transform)

    image = read_volume(reference, "reference")
    grid = Grid.from_image(image)
    field = compute_displacement_field(
        invert_transform(transform, grid) if invert else restrict_to_domain(transform), grid
    )
    warning = _describe_undefined_voxels(field)
    if dimension == 2 and is_planar(image):
        field = match_field_dimension(field, sitk.AffineTransform(2))
    transform = sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
    if output is not None:
        write_field = partial(write_volume, field, reference=image)
        write_outputs({output: write_field if is_volume_output else partial(write_transform, transform)})
    return Composition(transform, warning)


def _describe_undefined_voxels(field: sitk.Image) -> str:
    """Return a warning if part of `field` is undefined, or "". Raises IsaregError if all of it is."""
    lengths = sitk.VectorMagnitude(field)
    fraction = np.mean(sitk.GetArrayViewFromImage(lengths) > MAX_DEFINED_DISPLACEMENT_MM)
    if fraction == 1:
        raise IsaregError("The transforms are undefined on all of the reference. Check their order.")
    if not fraction:
        return ""
    return (
        f"The transforms are undefined on {fraction:.1%} of the reference. The field maps those voxels out "
        "of bounds, so that resampling fills them."
    )
