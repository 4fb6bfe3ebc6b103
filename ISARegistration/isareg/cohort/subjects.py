"""Collects a cohort from volumes, directories and tables, and names its subjects."""

from __future__ import annotations

import glob
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import SimpleITK as sitk

from isareg.cohort.directories import find_volumes
from isareg.cohort.table import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, read_table
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.io.arrays import is_image_object
from isareg.io.images import ImageSource, read_image, read_scan
from isareg.io.paths import require_readable

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Subject:
    """One member of a cohort, as in a table's row. `contrasts` are the volumes after the first."""

    volume: ImageSource
    name: str = ""
    mask: ImageSource | None = None
    labels: ImageSource | None = None
    contrasts: Sequence[ImageSource] = ()

    @property
    def path(self) -> str:
        """The path of `volume`, or "" for an image in memory."""
        return os.fspath(self.volume) if isinstance(self.volume, str | os.PathLike) else ""

    def list_files(self) -> list[Path]:
        """Returns those of the subject's volumes, mask and labels that are paths."""
        sources = (self.volume, self.mask, self.labels, *self.contrasts)
        return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]

    def read_scan(self) -> Scan:
        """Reads the contrasts and the mask. Images in memory are copied, as other threads may use them."""
        volumes, mask = deepcopy(([self.volume, *self.contrasts], self.mask))
        return read_scan(volumes, mask, f"volume '{self.name}'")


type SubjectSources = ImageSource | Subject | Iterable[ImageSource | Subject]


@dataclass(frozen=True, eq=False)
class Cohort:
    """Named subjects with absolute paths. No output may replace any of `files`, from which they came."""

    subjects: list[Subject]
    files: list[Path]

    def require_readable(self) -> None:
        """Raises for a missing file before any subject is processed."""
        for subject in self.subjects:
            for path in subject.list_files():
                require_readable(path)

    def count_contrasts(self) -> int:
        """Returns the number of contrasts, which must be the same for all subjects."""
        first, *others = self.subjects
        for other in others:
            if len(other.contrasts) != len(first.contrasts):
                raise IsaregError(f"{first.name} and {other.name} differ in their number of contrasts.")
        return 1 + len(first.contrasts)


def collect_cohort(sources: SubjectSources) -> Cohort:
    """Expands `sources`: volumes, directories, tables, patterns with `*` and `Subject`s."""
    is_list = isinstance(sources, Iterable) and not isinstance(sources, str) and not is_image_object(sources)
    subjects: list[Subject] = []
    files: list[Path] = []
    for source in sources if is_list else [sources]:  # type: ignore[union-attr]
        if isinstance(source, str | os.PathLike):
            for path in _expand_pattern(source):
                path_subjects, label_maps = _expand_path(path)
                subjects += path_subjects
                files += [path, *label_maps]
        elif isinstance(source, Subject) or is_image_object(source):
            subjects.append(source if isinstance(source, Subject) else Subject(source))
        else:
            raise IsaregError(
                f"A subject must be a path, an image or a Subject, not {type(source).__name__}."
            )
    if not subjects:
        raise IsaregError("Give at least one volume.")
    subjects = _assign_names([_make_paths_absolute(subject) for subject in subjects])
    return Cohort(subjects, files + [path for subject in subjects for path in subject.list_files()])


def shorten_paths(paths: Iterable[str], *, keep_extension: bool) -> dict[str, str]:
    """Maps each of the absolute `paths` to its shortest trailing part that no other path ends in."""
    parts_by_path = {
        path: Path(path if keep_extension else re.sub(r"(?i)\.[a-z]+(\.gz)?$", "", path)).parts[1:]
        for path in paths
    }

    def list_tails(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
        return [parts[-length:] for length in range(1, len(parts) + 1)]

    tail_counts = Counter(tail for parts in set(parts_by_path.values()) for tail in list_tails(parts))
    return {
        path: "/".join(next((tail for tail in list_tails(parts) if tail_counts[tail] == 1), parts))
        for path, parts in parts_by_path.items()
    }


def _expand_pattern(source: str | os.PathLike[str]) -> list[Path]:
    """Windows' shells pass `*.nii.gz` on unexpanded."""
    _require_valid_path(source)
    if not isinstance(source, str) or "*" not in source or os.access(source, os.F_OK):
        return [Path(source)]
    pattern = "*".join(map(glob.escape, source.split("*")))
    matches = sorted(glob.glob(pattern))  # noqa: PTH207 (pathlib takes no absolute pattern)
    if not matches:
        raise IsaregError(f"{source}: no file or directory matches this.")
    return [*map(Path, matches)]


def _expand_path(path: Path) -> tuple[list[Subject], list[Path]]:
    """Returns the subjects that `path` stands for, and the masks and label maps that were skipped."""
    if os.path.isdir(path):  # noqa: PTH112 (pathlib raises if the parent is unreadable)
        images, label_maps = find_volumes(path)
        if label_maps:
            names = ", ".join(label_map.name for label_map in label_maps)
            _logger.warning("Masks and label maps in %s are not subjects: %s", path, names)
        return [*map(Subject, images)], label_maps
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise IsaregError(f"{path}: a workbook cannot be read. Save its sheet as CSV UTF-8.")
    if path.suffix.lower() in TABLE_SUFFIXES:
        rows = read_table(path)
        return [Subject(row.volumes[0], row.name, row.mask, row.labels, row.volumes[1:]) for row in rows], []
    return [Subject(path)], []


def _require_valid_path(path: str | os.PathLike[str]) -> None:
    try:
        is_valid = b"\0" not in os.fsencode(path)
    except UnicodeEncodeError as error:
        raise IsaregError(
            f"{path}: this name cannot be used with the file system encoding {sys.getfilesystemencoding()}. "
            "Use a UTF-8 locale, or set PYTHONUTF8=1."
        ) from error
    if not is_valid:
        raise IsaregError(f"{os.fspath(path)!r}: a file name cannot contain a null character.")


def _make_paths_absolute(subject: Subject) -> Subject:
    """A cluster's workers have another working directory."""

    def make_absolute(source: ImageSource) -> ImageSource:
        if not isinstance(source, str | os.PathLike):
            # Converted once, so that `deepcopy` and Dask see only SimpleITK images.
            return source if isinstance(source, sitk.Image) else read_image(source, "volume")
        _require_valid_path(source)
        return Path(source).absolute()

    if isinstance(subject.contrasts, str | os.PathLike) or is_image_object(subject.contrasts):
        subject = replace(subject, contrasts=[subject.contrasts])
    mask, labels = (None if part is None else make_absolute(part) for part in (subject.mask, subject.labels))
    contrasts = [*map(make_absolute, subject.contrasts)]
    name = "" if subject.name is None else str(subject.name)
    return Subject(make_absolute(subject.volume), name, mask, labels, contrasts)


def _assign_names(subjects: list[Subject]) -> list[Subject]:
    """An unnamed subject gets the shortest trailing part of its path that is unique."""
    unnamed_paths = {subject.path for subject in subjects if subject.path and not subject.name}
    names = shorten_paths(unnamed_paths, keep_extension=False)
    return [
        replace(subject, name=subject.name or names.get(subject.path) or f"image {number}")
        for number, subject in enumerate(subjects, 1)
    ]
