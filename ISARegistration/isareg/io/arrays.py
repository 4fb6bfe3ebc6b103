"""Accepts the images of nibabel and ANTsPy, and NumPy arrays and torch tensors with a stated geometry.

None of these packages is imported here: an object of one can exist only if its caller has imported it.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from isareg.data.grid import Array
from isareg.data.images import create_image
from isareg.data.series import Timing
from isareg.errors import IsaregError
from isareg.io import nifti
from isareg.io.unsupported import describe_nifti_intent

RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])  # its own inverse

type ImageKind = Literal["simpleitk", "nibabel", "ants", "array"]


@dataclass(frozen=True, eq=False)
class ArrayImage:
    """A NumPy array or a torch tensor `voxels` with its geometry, in one of two conventions.

    As in nibabel, TorchIO and MONAI: `voxels` is (i, j, k) or (i, j, k, frames), and `affine` (4, 4) maps
    (i, j, k, 1) to RAS millimetres.

    As in SimpleITK: `voxels` is (j, i), (k, j, i) or (frames, k, j, i), with the `spacing`, `origin` and
    `direction` of the spatial axes in the order (i, j, k), in LPS millimetres.
    """

    voxels: Any = field(repr=False)
    affine: ArrayLike | None = None
    _: KW_ONLY
    spacing: ArrayLike | None = None
    origin: ArrayLike | None = None
    direction: ArrayLike | None = None

    def __post_init__(self) -> None:
        has_itk_geometry = any(part is not None for part in (self.spacing, self.origin, self.direction))
        if has_itk_geometry if self.affine is not None else self.spacing is None:
            raise IsaregError(
                "An ArrayImage needs either affine, or spacing with an optional origin and direction."
            )


class NibabelImage(Protocol):
    @property
    def dataobj(self) -> Any: ...


class AntsImage(Protocol):
    @property
    def pixeltype(self) -> str: ...


type MemoryImage = sitk.Image | ArrayImage | NibabelImage | AntsImage


@dataclass(frozen=True, eq=False)
class ImageContent:
    """`voxels` (j, i), (k, j, i) or (frames, k, j, i). `prototype` has their geometry and metadata."""

    voxels: Array
    prototype: sitk.Image
    timing: Timing = field(default_factory=Timing)

    @property
    def frame_count(self) -> int:
        return len(self.voxels) if self.voxels.ndim == 4 else 1

    def get_frame(self, index: int) -> sitk.Image:
        return create_image(self.voxels[index] if self.voxels.ndim == 4 else self.voxels, self.prototype)


def get_image_kind(source: object) -> ImageKind | None:
    """The package whose image `source` is, or None."""
    if isinstance(source, sitk.Image):
        return "simpleitk"
    if isinstance(source, ArrayImage):
        return "array"
    if is_instance_of(source, "nibabel.spatialimages", "SpatialImage"):
        return "nibabel"
    return "ants" if is_instance_of(source, "ants.core.ants_image", "ANTsImage") else None


def is_instance_of(source: object, module_name: str, class_name: str) -> bool:
    """`isinstance` that does not import `module_name`."""
    return isinstance(source, getattr(sys.modules.get(module_name), class_name, ()))


def is_image_object(source: object) -> bool:
    """Whether `source` is one image in memory, not a collection of them. A bare array is a faulty image."""
    return get_image_kind(source) is not None or _is_array(source)


def unpack_image(source: Any, name: str) -> ImageContent:
    """The voxels and geometry of the scalar image `source`, of any kind. `name` identifies it in errors."""
    match get_image_kind(source):
        case "simpleitk":
            geometry = source.GetSpacing(), source.GetOrigin(), source.GetDirection()
            return _unpack_itk_geometry(sitk.GetArrayFromImage(source), *geometry, name)
        case "ants":
            if source.components > 1:
                raise IsaregError(f"{name}: it has {source.components} values per voxel. Use one of them.")
            return _unpack_itk_geometry(
                source.numpy().T, source.spacing, source.origin, source.direction, name
            )
        case "nibabel":
            return _unpack_nibabel(source, name)
        case "array":
            return _unpack_array(source, name)
    if _is_array(source):
        raise IsaregError(
            f"{name} is an array without geometry. Give isareg.ArrayImage(array, affine), or "
            "isareg.ArrayImage(array, spacing=..., origin=..., direction=...)."
        )
    raise IsaregError(
        f"{name} must be a path, a SimpleITK, nibabel or ANTs image, or an isareg.ArrayImage, "
        f"not {type(source).__name__}."
    )


def create_prototype(matrix: Array, name: str) -> sitk.Image:
    """An image of one voxel whose homogeneous `matrix` maps (i, j, k, 1) or (i, j, 1) to LPS millimetres."""
    spacing = np.linalg.norm(matrix[:-1, :-1], axis=0)
    if not np.isfinite(matrix).all() or abs(np.linalg.det(matrix[:-1, :-1])) <= 1e-6 * spacing.prod():
        raise IsaregError(f"{name}: its geometry has a non-finite value, a zero spacing or parallel axes.")
    prototype = sitk.Image([1] * len(spacing), sitk.sitkUInt8)
    prototype.SetSpacing(spacing.tolist())
    prototype.SetDirection((matrix[:-1, :-1] / spacing).ravel().tolist())
    prototype.SetOrigin(matrix[:-1, -1].tolist())
    return prototype


def _is_array(source: object) -> bool:
    return isinstance(source, np.ndarray) or is_instance_of(source, "torch", "Tensor")


def _unpack_itk_geometry(voxels: Array, spacing: Any, origin: Any, direction: Any, name: str) -> ImageContent:
    """A fourth element of `spacing` and `origin` is the timing."""
    voxels, count = _convert_voxels(voxels, name), min(len(spacing), 3)
    matrix = np.eye(count + 1)
    matrix[:-1, :-1] = (np.reshape(direction, (len(spacing), -1)) * spacing)[:count, :count]
    matrix[:-1, -1] = origin[:count]
    timing = Timing(origin[3], spacing[3]) if len(spacing) > 3 else Timing()
    return ImageContent(voxels, create_prototype(matrix, name), timing)


def _unpack_array(source: ArrayImage, name: str) -> ImageContent:
    voxels = _convert_to_numpy(source.voxels)
    if source.affine is not None:
        if voxels.ndim == 4 and len(voxels) == 1:
            raise IsaregError(
                f"{name}: its shape {voxels.shape} starts with a channel axis. Give voxels[0] instead."
            )
        return _unpack_affine(voxels, source.affine, name)
    count = min(_convert_voxels(voxels, name).ndim, 3)
    spacing = _parse_numbers(source.spacing, (count,), f"{name}: its spacing")
    origin = _parse_numbers(source.origin, (count,), f"{name}: its origin", np.zeros(count))
    direction = _parse_numbers(source.direction, (count, count), f"{name}: its direction", np.eye(count))
    return _unpack_itk_geometry(voxels, spacing, origin, direction, name)


def _unpack_affine(voxels: Array, affine: object, name: str) -> ImageContent:
    matrix = _parse_numbers(affine, (4, 4), f"{name}: its affine")
    if not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise IsaregError(f"{name}: the last row of its affine must be 0, 0, 0, 1. Is it transposed?")
    voxels = _convert_voxels(voxels.T, name)
    return ImageContent(
        voxels[None] if voxels.ndim == 2 else voxels, create_prototype(RAS_TO_LPS @ matrix, name)
    )


def _unpack_nibabel(source: Any, name: str) -> ImageContent:
    """A NIfTI-1 image gets the geometry that ITK reads from its header, so that it equals its file."""
    voxels = np.asarray(source.dataobj)
    is_scaled = (getattr(source.dataobj, "slope", 1), getattr(source.dataobj, "inter", 0)) != (1, 0)
    if is_scaled and source.dataobj.dtype != np.float64:
        voxels = voxels.astype(np.float32)  # as ITK reads it
    if not is_instance_of(source, "nibabel.nifti1", "Nifti1Pair"):
        return _unpack_affine(voxels, source.affine, name)
    if description := describe_nifti_intent(int(source.header["intent_code"])):
        raise IsaregError(f"{name}: {description}.")
    voxels = _convert_voxels(voxels.T, name)
    # The constructor reconciles a copy of the header with an affine that was modified in place.
    fields = type(source)(source.dataobj, source.affine, source.header).header
    timing = nifti.get_timing(fields)
    if (header := nifti.parse_header(fields.binaryblock)) is not None:
        with suppress(RuntimeError):  # ITK rejects a sheared sform without a qform
            return ImageContent(voxels, nifti.read_prototype(header), timing)
    content = _unpack_affine(voxels.T, source.affine, name)
    content.prototype.SetMetaData("intent_code", str(fields["intent_code"]))
    return ImageContent(content.voxels, content.prototype, timing)


def _convert_to_numpy(values: Any) -> Array:
    if is_instance_of(values, "torch", "Tensor"):
        is_half = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16
        values = (values.float() if is_half else values).numpy(force=True)
    return np.asarray(values)


def _convert_voxels(voxels: Array, name: str) -> Array:
    """`voxels` (..., j, i) with at most four axes, in a type that SimpleITK has."""
    while voxels.ndim > 4 and len(voxels) == 1:
        voxels = voxels[0]
    if not 2 <= voxels.ndim <= 4:
        raise IsaregError(f"{name}: it has {voxels.ndim} axes, but a volume has 2 or 3, and a series has 4.")
    if not voxels.size:
        raise IsaregError(f"{name}: it has no voxels.")
    if voxels.dtype.kind not in "biuf":
        raise IsaregError(f"{name}: its voxels are {voxels.dtype}, not real numbers.")
    item_size = voxels.dtype.itemsize
    code = {"b": "u1", "f": "f4" if item_size <= 4 else "f8"}.get(voxels.dtype.kind)
    return voxels.astype(code or f"{voxels.dtype.kind}{item_size}", copy=False)


def _parse_numbers(
    values: object, shape: tuple[int, ...], subject: str, default: Array | None = None
) -> Array:
    """`values` as floats of `shape`. `subject` starts the error message."""
    try:
        return _convert_to_numpy(default if values is None else values).astype(float).reshape(shape)
    except (TypeError, ValueError) as error:
        raise IsaregError(f"{subject} must be {' x '.join(map(str, shape))} numbers.") from error
