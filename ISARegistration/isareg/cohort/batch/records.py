"""The record in a subject's directory: whose results it holds, and from which inputs they were computed."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.io.atomic import Writer, create_write_error, write_outputs, write_text
from isareg.io.temporary import SCRATCH_PREFIX
from isareg.spatial.planar import is_planar

_RECORD_NAME = "record.json"
_OUTDATED_PREFIX = "outdated-"


@dataclass(frozen=True)
class Record:
    """A batch replaces or deletes only the files that are listed in `sizes`."""

    key: str | None = None  # the digest of all inputs and settings; None unless the results are current
    sizes: Mapping[str, int] = field(default_factory=dict)  # in bytes, by file name
    subject: str | None = None  # the volume's path, or "" for an image in memory; 0.4.0 stored none
    volume_digest: str | None = None  # identifies the subject after its file has moved


def compute_digest(parts: Iterable[object]) -> str:
    """Returns the SHA-256 of images, arrays and settings, from their content alone."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, sitk.Image):
            content = [sitk.GetArrayViewFromImage(part), Grid.from_image(part).matrix, is_planar(part)]
            digest.update(compute_digest(content).encode())
        elif isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(f"{part!r};".encode())
    return digest.hexdigest()


def read_record(directory: Path) -> Record | None:
    """Returns the record in `directory`, or None if it has no valid one."""
    try:
        stored = json.loads((directory / _RECORD_NAME).read_text("utf-8"))
        sizes = {name: size for name, size in stored["sizes"].items() if Path(name).name == name}
        return Record(stored["key"], sizes, stored.get("subject"), stored.get("volume_digest"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def write_record(directory: Path, record: Record) -> None:
    """Writes `record` into `directory`. The keys are part of the format."""
    stored = {
        "key": record.key,
        "sizes": record.sizes,
        "subject": record.subject,
        "volume_digest": record.volume_digest,
    }
    write_outputs({directory / _RECORD_NAME: partial(write_text, json.dumps(stored))})


def update_subject_path(directory: Path, subject_path: str) -> None:
    """Stores `subject_path` in the record of `directory`, if the subject's volume has moved there."""
    if (record := read_record(directory)) and subject_path and record.subject != subject_path:
        write_record(directory, replace(record, subject=subject_path))


def find_reusable_files(directory: Path, key: str) -> tuple[str, ...]:
    """Returns the names of the results computed under `key`, if all still have their recorded size."""
    record = read_record(directory)
    if record is None or record.key != key or record.sizes != _measure_files(directory, record.sizes):
        return ()
    return tuple(record.sizes)


def store_results(
    directory: Path, record: Record, writers: Mapping[str, Writer], kept_names: Collection[str] = ()
) -> None:
    """Replaces the results in `directory`, except `kept_names`, by those of `writers`, and stores `record`.

    Meanwhile the record has no key and lists both the old and the new files, so a kill does no harm.
    """
    directory.mkdir(exist_ok=True)
    old_sizes = (read_record(directory) or Record()).sizes
    for name in writers.keys() - old_sizes.keys():
        if (directory / name).exists():
            raise IsaregError(
                f"{directory / name}: no batch wrote this file, so it is not replaced. Move it."
            )
    for leftover in directory.glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    names = dict.fromkeys([*writers, *old_sizes], 0)
    write_record(directory, replace(record, key=None, sizes=names))
    write_outputs({directory / n: writers.get(n) for n in names if n in writers or n not in kept_names})
    write_record(directory, replace(record, sizes=_measure_files(directory, [*kept_names, *writers])))


def mark_outdated(directory: Path) -> None:
    """Renames the results in `directory`, so that a subject that failed keeps none that looks current."""
    if (record := read_record(directory)) is None:
        return
    sizes = _measure_files(directory, record.sizes)
    new_names = {name: _OUTDATED_PREFIX + name.removeprefix(_OUTDATED_PREFIX) for name in sizes}
    new_sizes = {new_names[name]: size for name, size in sizes.items()}
    write_record(directory, replace(record, key=None, sizes=sizes | new_sizes))
    try:
        for name, new_name in new_names.items():
            (directory / name).replace(directory / new_name)
    except OSError as error:
        raise create_write_error(error.filename, error) from error
    write_record(directory, replace(record, key=None, sizes=new_sizes))


def _measure_files(directory: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: (directory / name).stat().st_size for name in names if (directory / name).is_file()}
