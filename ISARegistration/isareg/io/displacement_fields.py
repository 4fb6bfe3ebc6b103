"""Reads displacement fields, and converts or rejects those that do not follow ITK's convention.

ITK's vectors are displacements in LPS millimetres. ITK itself converts NIfTI's RAS displacements (intent
code 1006), but takes any other vector image for one of its own.
"""

from __future__ import annotations

import re
import zlib
from contextlib import suppress
from pathlib import Path

import SimpleITK as sitk

from isareg.data.grid import Array
from isareg.errors import IsaregError
from isareg.io.images import read_image
from isareg.io.nifti import is_nifti_name, read_nifti_header
from isareg.io.paths import read_leading_bytes

_DISPLACEMENT_INTENT, _VECTOR_INTENT = 1006, 1007
_FSL_INTENTS = range(2006, 2019)
# NiftyReg's intent_p1. Its higher values are B-spline grids and velocity fields.
_NIFTYREG_POSITIONS, _NIFTYREG_DISPLACEMENTS = 0, 1
_NRRD_HEADER_BYTE_COUNT = 1 << 16


def read_displacement_field(name: str) -> sitk.Image:
    """Return the field in the volume file `name` as float64 displacements in LPS millimetres."""
    if is_nifti_name(Path(name)):
        # `read_image` reports a damaged file.
        with suppress(OSError, EOFError, zlib.error):
            if (header := read_nifti_header(Path(name))) is not None:
                _reject_foreign_nifti(header, name)
    else:
        _reject_foreign_nrrd(name)
    field = read_image(name, "transform")
    if field.GetNumberOfComponentsPerPixel() != field.GetDimension():
        raise IsaregError(f"{name}: not a transform. A displacement field has one value for each axis.")
    if "unsigned" in field.GetPixelIDTypeAsString():
        raise IsaregError(f"{name}: not a transform but a colour image: its values are unsigned integers.")
    metadata = {key: field[key] for key in field.GetMetaDataKeys() if key.startswith("intent_")}
    field = sitk.Cast(field, sitk.sitkVectorFloat64)
    if metadata.get("intent_name") == "NREG_TRANS":
        field_type = float(metadata.get("intent_p1", _NIFTYREG_POSITIONS))
        if field_type not in (_NIFTYREG_POSITIONS, _NIFTYREG_DISPLACEMENTS):
            raise IsaregError(
                f"{name}: it is a NiftyReg control point grid or velocity field. "
                "Convert it to a deformation field with reg_transform -def."
            )
        has_positions = field_type == _NIFTYREG_POSITIONS
    elif metadata.get("intent_name") == "Mapping":  # SPM
        has_positions = True
    else:
        return field
    is_ras = metadata.get("intent_code") != str(_DISPLACEMENT_INTENT)
    return _convert_field(field, is_ras=is_ras, has_positions=has_positions)


def _reject_foreign_nifti(header: Array, name: str) -> None:
    dimension_count, *sizes = header["dim"].tolist()
    extra_sizes, intent_code = sizes[3:dimension_count], int(header["intent_code"])
    if intent_code in _FSL_INTENTS:
        description = "an FSL (FNIRT) warp, whose displacements are in FSL's scaled voxel coordinates"
    elif extra_sizes == [3]:
        description = "three volumes, as FSL and MRtrix store a displacement or deformation field"
    elif extra_sizes == [1, 3] and intent_code not in (_DISPLACEMENT_INTENT, _VECTOR_INTENT):
        description = "a displacement field without a vector intent code, as AFNI writes"
    else:
        return
    raise IsaregError(f"{name}: it holds {description}. Convert it to an ITK displacement field.")


def _reject_foreign_nrrd(name: str) -> None:
    """ITK converts a NRRD file's grid to LPS, but not its vectors."""
    header = read_leading_bytes(Path(name), _NRRD_HEADER_BYTE_COUNT).decode("latin-1").partition("\n\n")[0]
    space = re.search(r"(?im)^space: *(ras|las|(right|left)-anterior-superior)", header)
    if header.startswith("NRRD") and space and not re.search(r"(?m)^kinds:( domain| space)+\s*$", header):
        raise IsaregError(
            f"{name}: its space is {space[1]}, so its vectors may not be LPS displacements. "
            "Convert it to an ITK displacement field."
        )


def _convert_field(field: sitk.Image, *, is_ras: bool, has_positions: bool) -> sitk.Image:
    """Return LPS displacements from a `field` of RAS or LPS vectors, which are positions or displacements."""
    vectors = sitk.GetArrayFromImage(field)
    if is_ras:
        vectors[..., :2] *= -1
    if has_positions:
        geometry = field.GetSize(), field.GetOrigin(), field.GetSpacing(), field.GetDirection()
        vectors -= sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry))
    converted = sitk.GetImageFromArray(vectors, isVector=True)
    converted.CopyInformation(field)
    return converted
