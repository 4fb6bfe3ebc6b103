"""Output directories in which the command, not the user, names the files.

A manifest lists the files that isareg wrote there. A later run replaces only those, and only if they are
unmodified and came from the same inputs.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from isareg.errors import IsaregError
from isareg.io.atomic import (
    Writer,
    check_outputs,
    create_write_error,
    iterate_input_paths,
    write_outputs,
    write_text,
)
from isareg.io.paths import FilePath

FORMAT_VERSION = 1
MANIFEST_NAME = ".isareg.json"


class OutputDirectory:
    """The files `names` (relative POSIX paths) that one run writes into `path`.

    The strings `identity` say what the run computes, such as its volumes' paths. No output may replace one
    of `inputs`. The constructor creates the directories, and raises if any file cannot be written.
    """

    def __init__(
        self, path: Path, names: Sequence[str], identity: Iterable[str], inputs: Sequence[object]
    ) -> None:
        self._path, self._inputs = path, inputs
        # A digest, so that the directory holds no path of an input.
        self._owner = hashlib.sha256(json.dumps(list(identity)).encode()).hexdigest()
        try:
            self._require_replaceable(names)
            for name in names:
                (path / name).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise create_write_error(path, error) from error
        check_outputs([(path / name, ("",)) for name in (*names, MANIFEST_NAME)], inputs)

    def write_files(self, writers: Mapping[str, Writer]) -> None:
        """Writes the files by name, and deletes this run's earlier outputs that are not written again."""
        self._require_replaceable(writers)
        entries = self._read_manifest()
        input_paths = {path.resolve() for path in iterate_input_paths(self._inputs)}
        outputs: dict[FilePath, Writer | None] = {}
        for name in entries.keys() - writers.keys():
            if self._is_own_file(name, entries) and (self._path / name).resolve() not in input_paths:
                outputs[self._path / name] = None
                del entries[name]

        def write_and_record(name: str, staged_path: Path) -> None:
            writers[name](staged_path)
            entries[name] = {"owner": self._owner, "sha256": _hash_file(staged_path)}

        def write_manifest(staged_path: Path) -> None:
            write_text(json.dumps({"format_version": FORMAT_VERSION, "files": entries}), staged_path)

        outputs |= {self._path / name: partial(write_and_record, name) for name in writers}
        outputs[self._path / MANIFEST_NAME] = write_manifest  # last, when all digests are known
        write_outputs(outputs)

    def _require_replaceable(self, names: Iterable[str]) -> None:
        entries = self._read_manifest()
        for name in names:
            if os.path.lexists(self._path / name) and not self._is_own_file(name, entries):
                raise IsaregError(
                    f"{self._path / name}: it exists, and is not this command's unmodified output for the "
                    "same inputs, so it is kept. Choose another output directory, or delete it."
                )

    def _is_own_file(self, name: str, entries: Mapping[str, dict[str, str]]) -> bool:
        path = self._path / name
        return (
            name in entries
            and entries[name].get("owner") == self._owner
            and path.is_file()
            and path.resolve().is_relative_to(self._path.resolve())
            and entries[name].get("sha256") == _hash_file(path)
        )

    def _read_manifest(self) -> dict[str, dict[str, str]]:
        """Returns the entries by file name. Without a valid manifest, no file counts as isareg's."""
        try:
            files = json.loads((self._path / MANIFEST_NAME).read_text("utf-8"))["files"]
            return {name: dict(entry) for name, entry in files.items()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return {}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
