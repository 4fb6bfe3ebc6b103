"""Checks and describes input paths."""

from __future__ import annotations

import glob
import locale
import os
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isareg.errors import IsaregError
from isareg.io.temporary import create_temporary_directory

FilePath = str | os.PathLike[str]
ITK_TRANSFORM_SUFFIXES = (".h5", ".hdf5", ".tfm", ".txt", ".mat", ".xfm")
# Held around ITK's readers and writers. Its HDF5 library crashes when two threads use it.
ITK_FILE_LOCK = threading.Lock()
_MAX_HEADER_BYTES = 1 << 20
_DATA_FILE_FIELD = re.compile(r"(?im)^[ \t]*(?:data ?file:|ElementDataFile[ \t]*=)[ \t]*(.*?)[ \t\r]*$")

if sys.platform == "win32":
    # ITK hands UTF-8 paths to fopen, which otherwise takes them for the system's code page.
    with suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, ".UTF8")


def describe_source(source: object, role: str) -> str:
    """The name of `source` in messages: its path as given, or else its `role`."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"The {role}"


def require_readable(path: FilePath) -> None:
    """Raises IsaregError unless `path` is a readable file or directory."""
    if not os.access(path, os.F_OK):
        raise IsaregError(f"{path}: no such file or directory.")
    # Open it: on Windows `os.access` ignores access control lists and other programs' locks.
    try:
        if Path(path).is_dir():
            os.scandir(path).close()
        elif Path(path).is_file():
            Path(path).open("rb").close()
    except PermissionError as error:
        raise IsaregError(f"{path}: no permission to read it, or another program has locked it.") from error
    except OSError as error:
        raise IsaregError(f"{path}: cannot be read ({error.strerror}).") from error
    if not is_encodable_path(path):
        raise IsaregError(f"{path}: its name is not valid Unicode. Rename it.")


def is_encodable_path(path: FilePath) -> bool:
    """Whether `path` has no surrogate escapes (undecodable bytes), on which SimpleITK aborts."""
    return not any("\ud800" <= character <= "\udfff" for character in os.fspath(path))


def read_leading_bytes(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(byte_count)


def is_gzip(path: Path) -> bool:
    return read_leading_bytes(path, 2) == b"\x1f\x8b"


def list_input_files(path: FilePath) -> list[Path]:
    """`path`, then the other existing files of the same volume.

    Those are the detached data files of a NRRD or MetaImage header, and the other half of a .hdr/.img pair.
    """
    path = Path(path)
    related: list[Path] = []
    with suppress(OSError, ValueError):
        if pair := re.fullmatch(r"(?i)(.*)\.(hdr|img)(\.gz)?", path.name):
            other = "[iI][mM][gG]" if pair[2].lower() == "hdr" else "[hH][dD][rR]"
            patterns = [f"{glob.escape(pair[1])}.{other}{ending}" for ending in ("", ".[gG][zZ]")]
            related = [file for pattern in patterns for file in path.parent.glob(pattern)]
        elif path.suffix.lower() in (".nhdr", ".nrrd", ".mhd", ".mha") and path.is_file():
            related = [file for file in _list_data_files(path) if file.is_file()]
    return [path, *related]


def _list_data_files(header_path: Path) -> list[Path]:
    """The data file field holds one name, LIST and then a name per line, or a printf pattern and a range."""
    text = read_leading_bytes(header_path, _MAX_HEADER_BYTES).decode("utf-8", "replace")
    if not (field := _DATA_FILE_FIELD.search(text)):
        return []
    if re.fullmatch(r"LIST(\s+\w+)?", field[1]):
        return [header_path.parent / line.strip() for line in text[field.end() :].splitlines()]
    if pattern := re.fullmatch(r"(.*)%\d*d(.*?)(\s+-?\d+)*", field[1]):
        prefix = glob.escape(str(header_path.parent / f"{pattern[1]}0"))[:-1]
        return [Path(name) for name in glob.glob(f"{prefix}*[0-9]{glob.escape(pattern[2])}")]  # noqa: PTH207
    return [header_path.parent / field[1]]


@contextmanager
def stage_for_itk(path: Path) -> Iterator[Path]:
    """Yields `path`, or a temporary copy if ITK would misinterpret its name.

    ITK rejects `a.NII.gz`, `a.TFM` and a compressed `a.nii`. Asked for `a.nii.gz`, it takes the voxels of an
    `a.nii` beside it.
    """
    suffix = next(
        (s for s in (".nii", ".nii.gz", *ITK_TRANSFORM_SUFFIXES) if path.name.lower().endswith(s)), ""
    )
    if suffix == ".nii" and is_gzip(path):
        suffix = ".nii.gz"
    if not path.name.endswith(suffix) or (suffix == ".nii.gz" and path.with_suffix("").exists()):
        with create_temporary_directory() as directory:
            yield Path(shutil.copyfile(path, directory / f"input{suffix}"))
    else:
        yield path
