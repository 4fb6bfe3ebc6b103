"""Names the type of a file that is not a scalar volume, for error messages."""

from __future__ import annotations

import gzip
import re
import zlib
from contextlib import suppress
from pathlib import Path

import SimpleITK as sitk

from isareg.io.nifti import read_nifti_header
from isareg.io.paths import ITK_TRANSFORM_SUFFIXES, is_gzip
from isareg.spatial.labels import is_segmentation

_MESH = "it is a mesh (a surface model), not a volume. Transform it in Slicer, or give its vertices as points"
_TENSOR = "it is a tensor volume. Use a scalar map of it, such as the fractional anisotropy"
_FIELD = "it is a displacement field, not a scalar volume. Give it as the transform"
_DESCRIPTIONS_BY_SUFFIXES = {
    (".stl", ".obj", ".ply", ".off", ".vtp", ".vtu", ".gii", ".glb", ".gltf", ".mz3", ".msh", ".byu"): _MESH,
    (".pial", ".white", ".inflated", ".sphere", ".surf"): _MESH,
    (".trk", ".tck", ".trx"): "it is a tractogram, not a volume. Transform it in Slicer",
    (".mgz", ".mgh"): "FreeSurfer's format is not supported. Convert it to NIfTI with mri_convert",
    (".mif", ".mih"): "MRtrix's format is not supported. Convert it to NIfTI with mrconvert",
    (".head", ".brik"): "AFNI's format is not supported. Convert it to NIfTI with 3dAFNItoNIFTI",
    (".par", ".rec"): "Philips PAR/REC is not supported. Convert it to NIfTI with dcm2niix",
    (".vti",): "VTK's XML image format is not supported. Save it as NRRD in Slicer",
    (".czi", ".lif", ".nd2", ".ims"): "this microscopy format is not supported. Save it as TIFF or NRRD",
    (".npy", ".npz"): "it is a NumPy file, which has no geometry. Save the volume as NIfTI or NRRD",
    (".zip", ".tar", ".tgz", ".7z", ".rar"): "it is an archive. Unpack it, and give the volume or directory",
    (".mrb", ".mrml"): "it is a Slicer scene. Open it in Slicer, or save one volume from it",
    (".fcsv", ".json", ".csv", ".tsv"): "it is a point list or a table, not a volume",
    tuple(set(ITK_TRANSFORM_SUFFIXES) - {".txt"}): "its extension is that of a transform, not of a volume",
}
# NIFTI_INTENT_GENMATRIX, SYMMATRIX, DISPVECT, POINTSET and TRIANGLE, and FNIRT's field and coefficients.
_DESCRIPTIONS_BY_INTENT = {
    1004: _TENSOR,
    1005: _TENSOR,
    1006: _FIELD,
    1008: _MESH,
    1009: _MESH,
} | dict.fromkeys(range(2006, 2010), "it is an FSL FNIRT displacement field, not a scalar volume")


def describe_unsupported_format(path: Path) -> str:
    """Why ITK cannot read the header of `path`, and what to do: a message without its final period."""
    if path.name.upper() == "DICOMDIR":
        return "it is the index of a DICOM disc. Give the directory that holds the slices, or one of them"
    for suffixes, description in _DESCRIPTIONS_BY_SUFFIXES.items():
        if path.name.lower().removesuffix(".gz").endswith(suffixes):
            return description
    with suppress(OSError, EOFError, zlib.error):
        with (gzip.open if is_gzip(path) else open)(path, "rb") as file:
            start = file.read(4096)
        if start[4:8] in (b"n+2\0", b"ni2\0"):
            return "NIfTI-2 and CIFTI are not supported. Save a volume as NIfTI-1 or NRRD"
        if re.search(rb"(?i)\nDATASET\s+(POLYDATA|UNSTRUCTURED_GRID)", start):
            return _MESH
        if re.search(rb"\nkinds:.*matrix|\nTENSORS ", start):
            return _TENSOR
        header = read_nifti_header(path)
        if header is not None and (description := describe_nifti_intent(int(header["intent_code"]))):
            return description
    return "not a volume (NIfTI, NRRD, MetaImage or DICOM), or its header is damaged"


def describe_nifti_intent(intent_code: int) -> str:
    """What a NIfTI file with `intent_code` holds instead of scalar volumes, or an empty string."""
    return _DESCRIPTIONS_BY_INTENT.get(intent_code, "")


def describe_vector_image(image: sitk.Image) -> str:
    """What `image`, which has several components per voxel, is: a message without its final period."""
    count = image.GetNumberOfComponentsPerPixel()
    keys = image.GetMetaDataKeys()
    if is_segmentation(image):
        return f"it is a segmentation of {count} layers. In Slicer, export the segments to one label map"
    if "intent_code" in keys and (description := describe_nifti_intent(int(image["intent_code"]))):
        return description
    if any(key.startswith("DWMRI_") for key in keys):
        return f"it is a diffusion-weighted series of {count} volumes. Save one volume and use that"
    if any(re.match(r"MultiVolume\.|axis \d index", key) for key in keys):
        return f"it is a time series of {count} volumes. Save one frame and use that"
    return (
        f"it has {count} values per voxel, as a color, vector, tensor or time series volume does. "
        "Convert it to one (in Slicer: Vector to Scalar Volume) and use that"
    )
