"""Output files: validated before the computation, and written atomically."""

from __future__ import annotations

import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from isareg.errors import IsaregError
from isareg.io.paths import FilePath, is_encodable_path, list_input_files
from isareg.io.temporary import create_temporary_directory

Writer = Callable[[Path], object]


def check_outputs(
    outputs: Iterable[tuple[FilePath | None, tuple[str, ...]]], inputs: Iterable[object] = ()
) -> None:
    """Raises unless each (path, allowed suffixes) of `outputs` can be written without replacing an input.

    Outputs of None are skipped, as are `inputs` that are not paths.
    """
    input_paths = list(iterate_input_paths(inputs))
    output_keys: set[str] = set()
    for path, suffixes in outputs:
        if path is None:
            continue
        try:
            _check_output(path, suffixes, input_paths)
        except OSError as error:
            raise create_write_error(path, error) from error
        except (ValueError, RuntimeError) as error:  # an unencodable name, or a loop of symbolic links
            raise IsaregError(f"{path}: not a valid file name on this system ({error}).") from error
        key = get_casefolded_path(Path(path).resolve())
        if key in output_keys:
            raise IsaregError(f"{path}: two outputs have this name.")
        output_keys.add(key)


def get_casefolded_path(path: Path) -> str:
    """Names that differ only in case are one file on Windows and macOS, as are an accent's forms on macOS."""
    return unicodedata.normalize("NFD", str(path)).casefold()


def write_outputs(writers: Mapping[FilePath, Writer | None]) -> None:
    """Runs each writer on a private file beside its path, and renames the files once all have succeeded.

    A writer of None means that the path must not exist afterwards. Such paths are deleted just before the
    renames, so that a stale file is never seen beside a new one.
    """
    with ExitStack() as stack:
        staged_files = {}
        try:
            for path, write in writers.items():
                if write is None:
                    continue
                directory = stack.enter_context(create_temporary_directory(Path(path).resolve().parent))
                # ITK's writers accept only lower-case extensions, and drop the first `.nii` of two.
                staged_files[path] = directory / re.sub(
                    r"\.(?!nii\.gz$)(?=.*\.)", "_", Path(path).name.lower()
                )
                write(staged_files[path])
                _require_free_space(staged_files[path])
            for path in writers.keys() - staged_files.keys():
                _retry_while_locked(partial(Path(path).unlink, missing_ok=True))
            for path, file in staged_files.items():
                _retry_while_locked(partial(file.replace, Path(path).resolve()))
        except OSError as error:
            raise create_write_error(path, error) from error


def write_text(text: str, path: Path) -> None:
    """Writes `text` as UTF-8, without translating its line endings."""
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def iterate_input_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """Yields the existing paths in `inputs`, and their detached data files. Lists may be nested."""
    for item in inputs:
        if isinstance(item, list | tuple):
            yield from iterate_input_paths(item)
        elif isinstance(item, str | os.PathLike) and os.path.exists(item):  # noqa: PTH110 (never raises)
            yield from list_input_files(item)


def _check_output(path: FilePath, suffixes: tuple[str, ...], inputs: list[Path]) -> None:
    target = Path(path).resolve()
    if not is_encodable_path(target):
        raise IsaregError(
            f"{path}: its name, or that of a directory above it, is not valid Unicode. Rename it."
        )
    if target.is_dir():
        raise IsaregError(f"{path}: this is a directory. Give the name of a file.")
    if target.exists() and any(target.samefile(source) for source in inputs):
        raise IsaregError(f"{path}: this is an input, and is never overwritten. Choose another name.")
    if not Path(path).name.lower().endswith(suffixes):
        raise IsaregError(f"{path}: the name must end in {' or '.join(suffixes)}.")
    if not target.parent.is_dir():
        raise IsaregError(f"{path}: cannot be written, as its directory does not exist.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise IsaregError(f"{path}: cannot be written, as it is read-only.")
    if target.exists():
        target.open("r+b").close()  # on Windows, this finds a file that another program has locked
    with create_temporary_directory(target.parent) as directory:
        (directory / target.name).touch()


def _retry_while_locked(operation: Callable[[], object]) -> None:
    """Windows cannot rename or delete a file that a virus scanner, or the panel, has open for reading."""
    for delay_seconds in (0.01, 0.05, 0.2, 0.5, 1):
        with suppress(PermissionError):
            operation()
            return
        time.sleep(delay_seconds)
    operation()


def _require_free_space(file: Path) -> None:
    """Some ITK writers truncate `file` silently when the disk is full. Appending to it does raise."""
    size = file.stat().st_size
    with file.open("ab") as stream:
        stream.write(bytes(4096))
    os.truncate(file, size)


def create_write_error(path: FilePath, error: OSError) -> IsaregError:
    """Returns the user's error for an operating-system `error` in writing `path`."""
    hint = " Is it open in another program?" * (isinstance(error, PermissionError) and os.name == "nt")
    return IsaregError(f"{path}: cannot be written ({error.strerror or error}).{hint}")
