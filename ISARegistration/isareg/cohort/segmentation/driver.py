"""`isareg.segment`: registers the atlases as a batch, fuses their labels, and writes the outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk

from isareg.api.torch_import import import_torch_in_background
from isareg.cohort import JOBS
from isareg.cohort.batch.driver import batch
from isareg.cohort.outcomes import Outcome
from isareg.cohort.segmentation.atlases import Atlas, AtlasSources, StoredAtlas, collect_atlases
from isareg.cohort.segmentation.label_table import LabelTable
from isareg.cohort.subjects import Subject
from isareg.data.grid import Array, Grid
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.io.array_export import create_exporter
from isareg.io.atomic import Writer, check_outputs, create_write_error, write_outputs, write_text
from isareg.io.delimited import format_spreadsheet
from isareg.io.images import VOLUME_SUFFIXES, ImageSource, get_format_error, read_scan, write_volume
from isareg.io.models import load_model
from isareg.io.paths import FilePath
from isareg.io.temporary import create_temporary_directory
from isareg.io.transforms import read_transform
from isareg.metrics.volumes import measure_label_volumes
from isareg.options import Options, merge_options
from isareg.report import format_list
from isareg.spatial.planar import match_image_dimension
from isareg.spatial.resampling import resample_image
from isareg.spatial.slabs import crop_grid

_CONTEXT_VOXELS = 6  # around the labels, for the filters and the local intensity statistics
# The progress at which the registrations, and then the resampling of the atlases, are complete.
_REGISTERED_FRACTION, _RESAMPLED_FRACTION = 0.7, 0.8

type ProgressCallback = Callable[[str, float], None]


class LabelVolume(NamedTuple):
    """One row of the table of volumes. `name` is empty unless an atlas names the label."""

    label: int
    name: str
    volume_mm3: float


@dataclass(frozen=True, eq=False)
class Segmentation:
    """`labels` and `confidence` (0..1) lie on the image's grid, and are of its kind or SimpleITK images."""

    labels: Any
    confidence: Any
    volumes: tuple[LabelVolume, ...]
    atlases: tuple[str, ...]  # the names of those that voted
    excluded: tuple[tuple[str, str], ...]  # the name of each other atlas, and the cause
    warnings: tuple[str, ...]


def segment(
    image: ImageSource | Sequence[ImageSource],
    atlases: AtlasSources,
    output: FilePath | None = None,
    *,
    confidence: FilePath | None = None,
    volumes: FilePath | None = None,
    mask: ImageSource | None = None,
    work_dir: FilePath | None = None,
    model: FilePath | Model | None = None,
    jobs: int = JOBS,
    scheduler: str | None = None,
    on_progress: ProgressCallback = lambda _stage, _fraction: None,
    options: Options | None = None,
    **settings: Any,
) -> Segmentation:
    """Labels `image` (a volume, or one per contrast) from `atlases`: pairs of a volume and its labels.

    `atlases` may also hold `Subject`s and tables. `output`, `confidence` and `volumes` are files to write.
    The registrations ignore voxels where `mask` is 0. They are a batch in `work_dir`, which a later call
    resumes, or else in a temporary directory. An atlas that fails is excluded; if all fail, this raises.
    `jobs`, `scheduler`, `model` and `settings` are as for `batch`.
    """
    options = merge_options(options, settings)
    if scheduler and work_dir is None:
        raise IsaregError("A scheduler needs a working directory that its workers share.")
    on_progress("Reading", 0.0)
    table, selection = LabelTable(), _AtlasSelection()
    with import_torch_in_background():
        cohort = collect_atlases(atlases)
        destinations = [(output, VOLUME_SUFFIXES), (confidence, VOLUME_SUFFIXES), (volumes, (".csv",))]
        check_outputs(destinations, [image, mask, model, *cohort.files])
        scan, given_model = read_scan(image, mask, "image"), load_model(model)
        target = scan.images[0]
        for path in filter(None, (output, confidence)):
            if format_error := get_format_error(target, str(path)):
                raise create_write_error(path, OSError(format_error))
        for subject in cohort.subjects:
            with selection.exclude_on_error(subject):
                selection.atlases.append(Atlas.from_subject(subject, table))
        selection.require_atlases()

    with ExitStack() as stack:
        outcomes = batch(
            image,
            # Without their labels, so that editing those does not invalidate the registrations.
            [replace(atlas.subject, labels=None) for atlas in selection.atlases],
            stack.enter_context(create_temporary_directory()) if work_dir is None else work_dir,
            template_mask=mask,
            model=given_model,
            volume_format="nrrd",
            jobs=jobs,
            scheduler=scheduler,
            on_progress=lambda stage, fraction: on_progress(
                f"Registering: {stage}", _REGISTERED_FRACTION * fraction
            ),
            options=options,
        )
        transforms = selection.select_registered(outcomes)
        directory = stack.enter_context(create_temporary_directory(outcomes[0].directory.parent))
        grid, positions, confidences = _fuse_atlases(
            scan, selection, transforms, given_model, options.device, directory, on_progress
        )

    def restore_grid(voxels: Array, fill: float) -> sitk.Image:
        return resample_image(grid.to_image(voxels), Grid.from_image(target), None, "nearest", fill)

    label_map = restore_grid(table.create_value_array()[positions], 0)
    measured = measure_label_volumes(label_map)
    rows = sorted(
        LabelVolume(label.value, label.name, measured.get(label.value, 0.0)) for label in table.labels
    )
    label_map = match_image_dimension(label_map, target)
    table.set_segment_metadata(label_map)
    confidence_map = match_image_dimension(restore_grid(confidences, 1), target)
    writers: list[tuple[FilePath | None, Writer]] = [
        (output, partial(write_volume, label_map, reference=target)),
        (confidence, partial(write_volume, confidence_map, reference=target)),
        (volumes, partial(write_text, format_spreadsheet([LabelVolume._fields, *rows]))),
    ]
    write_outputs({path: write for path, write in writers if path is not None})
    export_image = create_exporter(target, image)
    return Segmentation(
        export_image(label_map),
        export_image(confidence_map),
        tuple(rows),
        tuple(atlas.subject.name for atlas in selection.atlases),
        tuple(selection.excluded),
        (*selection.warnings, *_describe_incomplete_labels(table, selection.atlases)),
    )


@dataclass
class _AtlasSelection:
    """The atlases that are still in use, and the name and cause of each that was excluded."""

    atlases: list[Atlas] = field(default_factory=list)
    excluded: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def exclude_on_error(self, subject: Subject) -> Iterator[None]:
        """Excludes the atlas `subject` if the block raises an IsaregError."""
        try:
            yield
        except IsaregError as error:
            self.atlases = [atlas for atlas in self.atlases if atlas.subject is not subject]
            self.excluded.append((subject.name, str(error)))

    def require_atlases(self) -> None:
        if not self.atlases:
            causes = " ".join(f"{name}: {cause}" for name, cause in self.excluded)
            raise IsaregError(f"No atlas can be used. {causes}")

    def select_registered(self, outcomes: Sequence[Outcome]) -> dict[Atlas, Path]:
        """Excludes failed atlases, and doubtful ones unless all are. Returns the transforms."""
        accepted_status = "ok" if any(outcome.status == "ok" for outcome in outcomes) else "doubtful"
        transforms = {}
        for atlas, outcome in zip(self.atlases, outcomes, strict=True):
            with self.exclude_on_error(atlas.subject):
                if outcome.status != accepted_status or outcome.transform is None:
                    raise IsaregError(outcome.remarks)
                transforms[atlas] = outcome.transform
        self.require_atlases()
        if accepted_status == "doubtful":
            self.warnings.append("Every atlas probably failed to register, so the labels are doubtful.")
        return transforms


def _fuse_atlases(
    scan: Scan,
    selection: _AtlasSelection,
    transforms: dict[Atlas, Path],
    model: Model | None,
    device: str,
    directory: Path,
    on_progress: ProgressCallback,
) -> tuple[Grid, Array, Array]:
    """Returns a part of the grid of `scan`, and on it the label (0, or 1 + its position) and the confidence.

    The warped atlases are stored in `directory`.
    """
    from isareg.core.fusion import BACKGROUND, LabelFusion
    from isareg.core.isa.training import learn_template_model

    grid = _find_labelled_grid(scan.images[0], selection, transforms)
    contrasts = [sitk.GetArrayFromImage(resample_image(image, grid)) for image in scan.images]
    fusion = LabelFusion(contrasts, scan.name, grid, learn_template_model(scan, model, device), device)
    stored_atlases: list[StoredAtlas] = []
    atlas_count = len(selection.atlases)
    for index, atlas in enumerate(selection.atlases):
        fraction = np.interp(index, (0, atlas_count), (_REGISTERED_FRACTION, _RESAMPLED_FRACTION))
        on_progress(f"Resampling: {atlas.subject.name}", float(fraction))
        try:
            with selection.exclude_on_error(atlas.subject):
                transform = read_transform(transforms[atlas])
                stored_atlases.append(atlas.store_warped(grid, transform, fusion, directory / str(index)))
        except OSError as error:
            raise create_write_error(directory.parent, error) from error
    selection.require_atlases()

    def report_progress(fraction: float) -> None:
        on_progress("Fusing labels", _RESAMPLED_FRACTION + (1 - _RESAMPLED_FRACTION) * fraction)

    report_progress(0)
    label_indices, confidence = fusion.fuse_labels(stored_atlases, report_progress)
    return grid, label_indices - BACKGROUND, confidence


def _find_labelled_grid(
    target: sitk.Image, selection: _AtlasSelection, transforms: dict[Atlas, Path]
) -> Grid:
    """Returns the voxels of `target` that any atlas can label, in an axis order that is not the file's."""
    grid, boxes = Grid.from_image(sitk.DICOMOrient(target, "LPS")), []
    for atlas in selection.atlases:
        with selection.exclude_on_error(atlas.subject):
            box = atlas.find_labelled_indices(grid, read_transform(transforms[atlas]))
            boxes += [box[0] - _CONTEXT_VOXELS, box[1] + _CONTEXT_VOXELS]
    selection.require_atlases()
    return crop_grid(grid, np.array(boxes))[0]


def _describe_incomplete_labels(table: LabelTable, atlases: Sequence[Atlas]) -> list[str]:
    """Returns a warning if some of `atlases` lack a label, as they then vote against it."""
    position_sets = [set(atlas.positions.values()) for atlas in atlases]
    labels = (table.labels[p] for p in sorted(set.union(*position_sets) - set.intersection(*position_sets)))
    names = [label.name or str(label.value) for label in labels]
    return [f"Some atlases lack these labels, and vote against them: {format_list(names)}."] if names else []
