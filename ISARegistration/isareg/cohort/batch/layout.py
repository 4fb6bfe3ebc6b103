"""Assigns each subject a subdirectory, and protects whatever in the output directory is not its result."""

from __future__ import annotations

import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from isareg.cohort.batch.records import Record, compute_digest, read_record, write_record
from isareg.cohort.outcomes import INDEX_NAME, PAGE_NAME, TABLE_NAME, read_index
from isareg.cohort.subjects import Cohort, Subject
from isareg.errors import IsaregError
from isareg.io.atomic import check_outputs, create_write_error, get_casefolded_path, iterate_input_paths
from isareg.io.images import read_volume
from isareg.io.temporary import SCRATCH_PREFIX

_LOCK_NAME = ".batch.lock"
_MAX_NAME_LENGTH = 60
_WINDOWS_DEVICES = {"con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Creates `directory` if needed and holds it exclusively. A batch that never starts leaves nothing."""
    import filelock

    is_new = not os.path.lexists(directory)
    if is_new:
        check_outputs([(directory, ("",))])
    elif not directory.is_dir():
        raise IsaregError(f"{directory}: this is a file. Give the name of a directory.")
    with ExitStack() as stack:
        try:
            directory.mkdir(exist_ok=True)
            stack.enter_context(filelock.FileLock(directory / _LOCK_NAME, timeout=0))
        except filelock.Timeout as error:
            raise IsaregError(
                f"{directory}: another batch is running in this directory. Wait for it, or choose another."
            ) from error
        except OSError as error:
            raise create_write_error(directory, error) from error
        try:
            yield
        finally:
            if not (directory / INDEX_NAME).exists():
                stack.close()
                with suppress(OSError):
                    (directory / _LOCK_NAME).unlink(missing_ok=True)
                    if is_new:
                        directory.rmdir()


def assign_subject_directories(directory: Path, cohort: Cohort, inputs: Sequence[object]) -> list[Path]:
    """Returns a subdirectory of the locked `directory` for each subject of `cohort`.

    Raises if the batch would replace one of the cohort's files, one of the other `inputs`, a file that no
    batch wrote, or another subject's result.
    """
    inputs = [*inputs, *cohort.files]
    check_outputs([(directory / name, (name,)) for name in (INDEX_NAME, TABLE_NAME, PAGE_NAME)], inputs)
    subdirectories = [directory / name for name in _create_directory_names(cohort.subjects)]
    try:
        _require_no_inputs_inside(subdirectories, inputs)
        if (directory / INDEX_NAME).exists():
            _complete_records(directory)
        else:
            for path in (directory / TABLE_NAME, directory / PAGE_NAME):
                if path.exists():
                    raise _create_foreign_path_error(path)
        for subject, subdirectory in zip(cohort.subjects, subdirectories, strict=True):
            _require_available(subdirectory, subject)
    except OSError as error:
        raise create_write_error(error.filename or directory, error) from error
    return subdirectories


def _create_directory_names(subjects: Sequence[Subject]) -> list[str]:
    """Returns names that are valid and distinct on every file system."""
    used_names, names = set(_WINDOWS_DEVICES), []
    encoding = sys.getfilesystemencoding()
    for subject in subjects:
        encodable = unicodedata.normalize("NFC", subject.name).encode(encoding, "replace").decode(encoding)
        stem = re.sub(r"[^\w-]+", "_", encodable)[-_MAX_NAME_LENGTH:].strip("_-") or "subject"
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        names.append(next(name for name in candidates if name.casefold() not in used_names))
        used_names.add(names[-1].casefold())
    return names


def _require_no_inputs_inside(subdirectories: Sequence[Path], inputs: Sequence[object]) -> None:
    ancestors_by_key: dict[str, set[Path]] = {}
    for path in map(Path.resolve, iterate_input_paths(inputs)):
        for ancestor in (path, *path.parents):
            ancestors_by_key.setdefault(get_casefolded_path(ancestor), set()).add(ancestor)
    for path in filter(Path.exists, subdirectories):
        # On macOS `resolve` keeps the case in which a name was typed.
        ancestors = ancestors_by_key.get(get_casefolded_path(path.resolve()), ())
        if any(ancestor.exists() and path.samefile(ancestor) for ancestor in ancestors):
            raise IsaregError(f"{path}: results would go here, among the inputs. Choose another directory.")


def _complete_records(directory: Path) -> None:
    """Copies each subject's path from the index into a record that lacks it, as those of 0.4.0 do."""
    for outcome in read_index(directory)[1]:
        record = read_record(outcome.directory)
        if record is None and outcome.files and os.path.isdir(outcome.directory):  # noqa: PTH112
            record = Record(sizes=dict.fromkeys(outcome.files, 0))
        if record is not None and record.subject is None:
            write_record(outcome.directory, replace(record, subject=outcome.subject))


def _require_available(subdirectory: Path, subject: Subject) -> None:
    if not os.path.lexists(subdirectory):
        return
    record = read_record(subdirectory)
    if record is None:
        if not subdirectory.is_dir() or any(
            not path.name.startswith(SCRATCH_PREFIX) for path in subdirectory.iterdir()
        ):
            raise _create_foreign_path_error(subdirectory)
    elif not _is_record_of(record, subject):
        raise IsaregError(
            f"{subdirectory}: it holds the result of {record.subject or 'another volume'}, which is kept. "
            f"Give the subject {subject.name!r} another name, choose another output directory, or delete "
            "this one to replace it."
        )


def _is_record_of(record: Record, subject: Subject) -> bool:
    """A subject is identified by its volume's path or, if it has moved or has none, by its content."""
    if record.subject and subject.path and os.path.realpath(record.subject) == os.path.realpath(subject.path):
        return True
    if record.volume_digest is None:
        return record.subject == subject.path
    try:
        return compute_digest([read_volume(subject.volume)]) == record.volume_digest
    except IsaregError:
        return False


def _create_foreign_path_error(path: Path) -> IsaregError:
    return IsaregError(
        f"{path}: this is in the way, and no batch made it. Move it, or choose another directory."
    )
