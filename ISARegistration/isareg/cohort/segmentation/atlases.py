"""Reads the atlases of a segmentation, and stores each on the target's grid for the fusion."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from isareg.api.ground_truth import read_label_map
from isareg.cohort.segmentation.label_table import LabelTable
from isareg.cohort.subjects import Cohort, Subject, collect_cohort
from isareg.data.grid import Array, Grid
from isareg.errors import IsaregError
from isareg.io.images import ImageSource
from isareg.io.paths import FilePath, describe_source
from isareg.spatial.label_warping import find_preimage_box, resample_labels
from isareg.spatial.labels import is_label_map
from isareg.spatial.resampling import resample_image
from isareg.spatial.slabs import crop_grid, find_bounding_box

if TYPE_CHECKING:
    from isareg.core.fusion import LabelFusion

type AtlasSources = FilePath | Subject | Iterable[tuple[ImageSource, ImageSource] | Subject | FilePath]


def collect_atlases(sources: AtlasSources) -> Cohort:
    """Expands `sources`: pairs of a volume and its labels, `Subject`s with labels, and tables."""
    items = [*sources] if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    if not items:
        raise IsaregError("Give at least one atlas: a volume and its labels.")
    subjects: list[Subject | FilePath] = []
    for item in items:
        if isinstance(item, tuple | list) and len(item) == 2:
            subjects.append(Subject(item[0], labels=item[1]))
        elif isinstance(item, str | os.PathLike | Subject):
            subjects.append(item)
        else:
            raise IsaregError("Each atlas must be a pair (volume, labels), a Subject or the path of a table.")
    cohort = collect_cohort(subjects)
    for subject in cohort.subjects:
        if subject.labels is None:
            raise IsaregError(
                f"The atlas {subject.name} has no labels. Give a volume and its labels for each atlas, or a "
                "table with the columns 'subject' and 'labels'."
            )
    cohort.require_readable()
    return cohort


@dataclass(frozen=True)
class StoredAtlas:
    """The `WarpedAtlas` in `directory`. Its files are mapped only while a tile is read."""

    directory: Path

    def load_intensities(self) -> Array:
        return np.asarray(np.load(self.directory / "intensities.npy", mmap_mode="r"))

    def load_label_indices(self) -> Array:
        return np.asarray(np.load(self.directory / "labels.npy", mmap_mode="r"))


@dataclass(frozen=True, eq=False)
class Atlas:
    """An atlas with valid labels, which lie within `labelled_grid`. It holds no voxels of a file."""

    subject: Subject
    labelled_grid: Grid
    positions: Mapping[int, int]  # in the `LabelTable`, by the atlas's own label value

    @classmethod
    def from_subject(cls, subject: Subject, table: LabelTable) -> Atlas:
        """Validates the labels of `subject`, and adds them to `table`."""
        labels = _read_atlas_labels(subject)
        if not is_label_map(labels):
            name = describe_source(subject.labels, "label map")
            raise IsaregError(f"{name}: it holds intensities, not labels. Give the volume first.")
        box = find_bounding_box(sitk.GetArrayViewFromImage(labels))
        return cls(subject, crop_grid(Grid.from_image(labels), box)[0], table.add_atlas(labels))

    def find_labelled_indices(self, grid: Grid, transform: sitk.Transform) -> Array:
        """Returns indices (2, 3) in `grid` between which `transform` can map a voxel onto a label."""
        indices = find_preimage_box(grid, _create_full_mask(self.labelled_grid), transform)
        if not len(indices):
            raise _create_no_overlap_error()
        return np.stack([indices.min(axis=0), indices.max(axis=0)])

    def store_warped(
        self, grid: Grid, transform: sitk.Transform, fusion: LabelFusion, directory: Path
    ) -> StoredAtlas:
        """Resamples the atlas through `transform` onto the `grid` of `fusion`, into the new `directory`."""
        from isareg.core.fusion import BACKGROUND, OUT_OF_VIEW

        scan = self.subject.read_scan()
        contrasts = [
            sitk.GetArrayFromImage(
                resample_image(sitk.Cast(image, sitk.sitkFloat32), grid, transform, fill=np.nan)
            )
            for image in scan.images
        ]
        # The labels' own grid does not tell the field of view: a .seg.nrrd file may be cropped.
        is_in_view = ~np.isnan(contrasts[0])
        indices_by_value = {0: BACKGROUND} | {v: BACKGROUND + 1 + p for v, p in self.positions.items()}
        values, indices = np.transpose(sorted(indices_by_value.items()))
        warped_labels = resample_labels(grid, _read_atlas_labels(self.subject), transform)
        label_indices = indices.astype(np.min_scalar_type(indices.max()))[values.searchsorted(warped_labels)]
        label_indices[~is_in_view] = OUT_OF_VIEW
        if label_indices.max() <= BACKGROUND:
            raise _create_no_overlap_error()
        intensities = fusion.standardize_atlas(contrasts, is_in_view, scan.name)
        directory.mkdir()
        np.save(directory / "intensities.npy", intensities)
        np.save(directory / "labels.npy", label_indices)
        return StoredAtlas(directory)


def _read_atlas_labels(subject: Subject) -> sitk.Image:
    assert subject.labels is not None
    return read_label_map(subject.labels, "label map")


def _create_full_mask(grid: Grid) -> sitk.Image:
    return grid.to_image(np.ones(grid.shape, np.uint8))


def _create_no_overlap_error() -> IsaregError:
    return IsaregError("None of its labels maps into the image. Check that they belong to its volume.")
