"""Reads, validates and writes transforms."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.io.displacement_fields import read_displacement_field
from isareg.io.images import VOLUME_SUFFIXES, write_volume
from isareg.io.paths import ITK_FILE_LOCK, ITK_TRANSFORM_SUFFIXES, FilePath, describe_source, require_readable
from isareg.io.transform_arguments import InvertedFile, parse_transform_argument
from isareg.io.transform_files import read_itk_transform, reject_foreign_transform
from isareg.spatial.composition import (
    compose_transforms,
    compute_affine_matrix,
    compute_displacement_field,
    decompose_transform,
)
from isareg.spatial.inversion import invert_parts
from isareg.spatial.planar import lift_transform, match_field_dimension

type TransformSource = FilePath | sitk.Transform | Sequence[FilePath | sitk.Transform]

TRANSFORM_SUFFIXES = (".h5", ".tfm", *VOLUME_SUFFIXES)
_MAX_PARAMETER_MAGNITUDE = 1e9
# Admits a change of unit from millimetres to micrometres, and rejects a zero rounded in single precision.
_MIN_SINGULAR_VALUE = 1e-6


def read_transform(source: TransformSource) -> sitk.Transform:
    """Return a finite, non-singular 3D transform from a path, a transform or a list of them.

    A list is chained as by antsApplyTransforms: its first element is applied to a point first, and
    "[FILE,1]" is the inverse of FILE.
    """
    return read_transform_chain(source)[0]


def read_transform_chain(source: TransformSource) -> tuple[sitk.Transform, int]:
    """Return the result of `read_transform`, and 2 if every element of `source` is 2D, or else 3."""
    chain = source if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    elements = [_read_parts(parse_transform_argument(element)) for element in reversed(chain)]
    transform = compose_transforms([part for parts, _ in elements for part in parts])
    return transform, max((dimension for _, dimension in elements), default=3)


def _read_parts(source: FilePath | sitk.Transform) -> tuple[list[sitk.Transform], int]:
    """Return the 3D parts of `source` in ITK's order, and the dimension that it had."""
    name = describe_source(source, "transform")
    if isinstance(source, str | os.PathLike):
        transform = _read_file(name)
    elif isinstance(source, sitk.Transform):
        transform = source
    else:
        raise IsaregError(f"{name} must be a path or a SimpleITK transform, not {type(source).__name__}.")
    with np.errstate(invalid="ignore", over="ignore"):
        parts = [lift_transform(part) for part in decompose_transform(transform)]
        for part in parts:
            _validate_part(part, name)
    return invert_parts(parts) if isinstance(source, InvertedFile) else parts, transform.GetDimension()


def _read_file(name: str) -> sitk.Transform:
    require_readable(name)
    if not Path(name).is_file():
        raise IsaregError(f"{name}: not a regular file. Give a transform file or a displacement field.")
    reject_foreign_transform(name)
    if Path(name).suffix.lower() in ITK_TRANSFORM_SUFFIXES:
        return read_itk_transform(name)
    return sitk.DisplacementFieldTransform(read_displacement_field(name))


def _validate_part(part: sitk.Transform, name: str) -> None:
    """Raise IsaregError if the non-composite 3D transform `part` is non-finite or singular."""
    if isinstance(part, sitk.DisplacementFieldTransform):
        field = part.GetDisplacementField()
        parameters = sitk.GetArrayViewFromImage(field)
    elif part.IsLinear():
        parameters = compute_affine_matrix(part)
    else:
        parameters = np.array(part.GetParameters() + part.GetFixedParameters())
    # A NaN propagates to both extrema and fails the comparison.
    if not -_MAX_PARAMETER_MAGNITUDE < parameters.min() <= parameters.max() < _MAX_PARAMETER_MAGNITUDE:
        raise IsaregError(
            f"{name}: it has non-finite values (NaN, infinite or beyond {_MAX_PARAMETER_MAGNITUDE:g})."
        )
    if part.IsLinear():
        singular_values = np.linalg.svd(parameters[:3, :3], compute_uv=False)
        if singular_values[-1] < _MIN_SINGULAR_VALUE * max(singular_values[0], 1):
            raise IsaregError(f"{name}: its matrix is singular, so it flattens space and has no inverse.")


def write_transform(transform: sitk.Transform, path: Path, domain: sitk.Image | None = None) -> None:
    """Write an ITK transform file or, if `path` has a volume's suffix, one field on the grid of `domain`."""
    if domain is not None and path.name.endswith(VOLUME_SUFFIXES):
        field = compute_displacement_field(read_transform(transform), Grid.from_image(domain))
        write_volume(match_field_dimension(field, transform), path, domain)
        return
    try:
        with ITK_FILE_LOCK:
            sitk.WriteTransform(transform, str(path))
    except RuntimeError as error:
        raise OSError("the disk may be full") from error
