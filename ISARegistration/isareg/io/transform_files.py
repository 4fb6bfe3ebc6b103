"""Reads ITK transform files, and identifies the transform files of other programs.

ITK accepts many truncated text and MATLAB files, and substitutes default or uninitialized parameters.
"""

from __future__ import annotations

import re
from pathlib import Path

import SimpleITK as sitk

from isareg.errors import IsaregError
from isareg.io.paths import ITK_FILE_LOCK, read_leading_bytes, stage_for_itk
from isareg.spatial.composition import decompose_transform

_SIGNATURE_BYTE_COUNT = 4096
_NUMBER = rb"[-+]?\d[\d.eE+-]*+"
_FORMATS_BY_SIGNATURE = {
    rb"(?m)^\(Transform(Parameters)? ": "an elastix parameter file",
    rb"\AMATLAB \d": "a MATLAB workspace, such as SPM's _sn.mat or _seg8.mat",
    rb"\AMNI Transform File": "an MNI transform of MINC or FreeSurfer",
    rb"(?m)^nxforms\s*=": "a FreeSurfer LTA file",
    rb"\A(#.*\n)*(\s*%b){12}((\s*%b){4})?\s*\Z" % (_NUMBER, _NUMBER): (
        "a plain matrix, as FSL FLIRT, NiftyReg, AFNI and Greedy write in their own coordinates"
    ),
}


def reject_foreign_transform(name: str) -> None:
    """Raise IsaregError, naming the format, if the file `name` is a known transform that is not ITK's."""
    leading_bytes = read_leading_bytes(Path(name), _SIGNATURE_BYTE_COUNT)
    for signature, description in _FORMATS_BY_SIGNATURE.items():
        if re.search(signature, leading_bytes):
            raise IsaregError(f"{name}: not a transform that ITK reads but {description}. Convert it first.")


def read_itk_transform(name: str) -> sitk.Transform:
    """Return the transform in the HDF5, text or MATLAB file `name`. Raises IsaregError if it is truncated."""
    path = Path(name)
    is_text = path.suffix.lower() in (".tfm", ".txt")
    parameter_count = _count_text_parameters(name) if is_text else None
    try:
        with ITK_FILE_LOCK, stage_for_itk(path) as staged_path:
            transform = sitk.ReadTransform(str(staged_path))
    except RuntimeError as error:
        raise IsaregError(f"{name}: not a transform that ITK reads, or the file is damaged.") from error
    if is_text:
        expected_count = sum(part.GetNumberOfParameters() for part in decompose_transform(transform))
        if parameter_count != expected_count:
            raise IsaregError(
                f"{name}: it lists {parameter_count} parameters, but its transform takes {expected_count}."
            )
    elif path.suffix.lower() == ".mat":
        _require_complete_matlab_file(name)
    return transform


def _count_text_parameters(name: str) -> int:
    """Return the number of values on the Parameters lines of the ITK text file `name`, if it is complete."""
    text = Path(name).read_text(encoding="latin-1")
    blocks = re.split(r"(?m)^[ \t]*Transform[ \t]*:[ \t]*", text)[1:]
    if not blocks:
        raise IsaregError(f"{name}: not a transform that ITK reads, as it has no 'Transform:' line.")
    if len(blocks) > 1 and blocks[0].startswith("CompositeTransform"):
        del blocks[0]
    parameter_count = 0
    for block in blocks:
        fields = dict(re.findall(r"(?m)^[ \t]*(\w*Parameters)[ \t]*:(.*)", block))
        for key in ("Parameters", "FixedParameters"):
            if key not in fields:
                raise IsaregError(f"{name}: it is truncated, as a transform has no '{key}:' line.")
            if value := re.search(r"(?<!\S)\S*?[^\s\d.eE+-]\S*", fields[key]):
                raise IsaregError(f"{name}: its {key} include {value[0][:20]!r}, not a finite number.")
        parameter_count += len(fields["Parameters"].split())
    last_line = text.rstrip().rpartition("\n")[2]
    if "#Transform".startswith(last_line[:10]) or "Transform:".startswith(last_line):
        raise IsaregError(f"{name}: it is truncated at the start of a transform.")
    # Without a final newline the last number may have lost digits. A typed file usually ends in 0.
    if not re.search(r"(\s0(\.0+)?|:|\s)\Z", text[-32:]):
        raise IsaregError(f"{name}: it may be truncated. If its last line is complete, add a newline.")
    return parameter_count


def _require_complete_matlab_file(name: str) -> None:
    from scipy.io import loadmat

    try:
        is_complete = "fixed" in loadmat(name, appendmat=False)
    except (ValueError, TypeError, OSError):
        is_complete = False
    if not is_complete:
        raise IsaregError(f"{name}: it is truncated, as its fixed parameters are incomplete.")
