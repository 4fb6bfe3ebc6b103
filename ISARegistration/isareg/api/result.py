"""The result of a registration, and the files it can be saved as."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from isareg.api.quality import (
    SUFFIXES_BY_QUALITY_OUTPUT,
    ScoredPair,
    check_output_names,
    check_quality_request,
    create_quality_writers,
)
from isareg.api.uncertainty import RegisteredPair
from isareg.data.annotations import GroundTruth
from isareg.data.grid import Array, Grid
from isareg.data.mapping import Mapping as SpatialMapping
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.io.array_export import ImageExporter, keep_image
from isareg.io.atomic import Writer, check_outputs, write_outputs, write_text
from isareg.io.delimited import format_table
from isareg.io.images import VOLUME_SUFFIXES, require_within_voxel_limit, write_volume
from isareg.io.models import MODEL_SUFFIXES, write_model
from isareg.io.paths import FilePath
from isareg.io.transforms import TRANSFORM_SUFFIXES, write_transform
from isareg.metrics.jacobian import compute_displacement_map, compute_jacobian_map, compute_log_jacobian_map
from isareg.metrics.scoring import score_deformation, score_ground_truth
from isareg.report import Report
from isareg.spatial.composition import compose_transforms, decompose_transform, get_grid_points, map_points
from isareg.spatial.planar import flatten_transform, is_planar, match_field_dimension, match_image_dimension
from isareg.spatial.resampling import (
    coarsen_grid,
    expand_grid,
    resample_image,
    resample_label_map,
    select_interpolation,
)

if TYPE_CHECKING:
    from isareg.core.alignment import Alignment

SUFFIXES_BY_OUTPUT = {
    "output": VOLUME_SUFFIXES,
    "transform": TRANSFORM_SUFFIXES,
    "inverse": TRANSFORM_SUFFIXES,
    "ants": (".mat", ".nii.gz"),
    **SUFFIXES_BY_QUALITY_OUTPUT,
    "uncertainty": VOLUME_SUFFIXES,
    "mismatch": VOLUME_SUFFIXES,
    "matches": (".csv",),
    "model": MODEL_SUFFIXES,
}
_ANTS_SUFFIXES = ("0GenericAffine.mat", "1Warp.nii.gz", "1InverseWarp.nii.gz")
_MATCH_COLUMNS = [f"{side}_{axis}" for side in ("template", "subject") for axis in "lps"]
_EXTENT_SAMPLE_COUNT = 200_000  # subject points that are mapped to find the uncropped grid


def check_destinations(paths: Mapping[str, FilePath | None], inputs: Iterable[object]) -> None:
    """Raises unless `Registration.save(**paths)` can write every path without replacing one of `inputs`."""
    check_output_names(paths, SUFFIXES_BY_OUTPUT)
    files = [(path, SUFFIXES_BY_OUTPUT[name]) for name, path in paths.items() if name != "ants"]
    if (prefix := paths.get("ants")) is not None:
        files += [(f"{prefix}{suffix}", SUFFIXES_BY_OUTPUT["ants"]) for suffix in _ANTS_SUFFIXES]
    check_outputs(files, inputs)


@dataclass(eq=False, repr=False)
class Registration:
    """The `alignment` of `subject` with `template`. Each derived output is computed on first access."""

    template: Scan
    subject: Scan
    alignment: Alignment
    seconds: float
    ground_truth: GroundTruth = field(default_factory=GroundTruth)
    inputs: tuple[object, ...] = ()  # `save` never overwrites these
    settings: Mapping[str, str] = field(default_factory=dict)  # text for the quality page, by title
    export_image: ImageExporter = keep_image  # converts the public images to the kind that the caller gave

    @cached_property
    def transform(self) -> sitk.Transform:
        """Maps template points to subject points, as resampling the subject requires."""
        return self._match_input_dimension(self._forward)

    @cached_property
    def inverse(self) -> sitk.Transform:
        """Maps subject points to template points."""
        return self._match_input_dimension(self._backward)

    @cached_property
    def registered(self) -> Any:
        """The subject on the template's grid, in its own pixel type. A label map keeps its values."""
        return self.export_image(self._registered)

    @cached_property
    def interpolation(self) -> str:
        """The interpolation of `registered`: "nearest" if the subject is a label map, otherwise "linear"."""
        return select_interpolation(self.subject.images[0])

    @cached_property
    def uncropped(self) -> Any:
        """Like `registered`, on the template's grid expanded to contain all of the subject."""
        return self.export_image(self._uncropped)

    @cached_property
    def _registered(self) -> sitk.Image:
        return self._resample_subject(self._grid)

    @cached_property
    def _uncropped(self) -> sitk.Image:
        subject_grid = Grid.from_image(self.subject.images[0])
        counts = np.array(coarsen_grid(subject_grid, _EXTENT_SAMPLE_COUNT).shape)
        steps = np.maximum(np.array(subject_grid.shape) - 1, 1) / np.maximum(counts - 1, 1)
        lattice = subject_grid.get_sublattice(0, steps, counts)
        grid = expand_grid(self._grid, map_points(self._backward, get_grid_points(lattice)))
        require_within_voxel_limit(grid.shape[::-1], "The uncropped output")
        return self._resample_subject(grid)

    @cached_property
    def brief_report(self) -> Report:
        """`report` without the expensive metrics: the Jacobian's and the inverse's."""
        before, after = self.alignment.compute_similarities()
        is_doubtful = self.alignment.is_doubtful(before, after)
        report = Report(
            before,
            after,
            seconds=self.seconds,
            device=self.alignment.device,
            notes=tuple(self.alignment.notes),
            decisions={**self.alignment.decisions, "interpolation": self.interpolation},
        )
        if self.alignment.is_mirrored:
            report = report.with_warning(
                "A mirror image of the subject fits the template far better than the subject does, so left "
                "and right may be swapped in the result. Check both headers for a flipped axis."
            )
        elif is_doubtful:
            report = report.with_warning(
                "The registration probably failed, as the volumes' features still disagree. Check that they "
                "show the same anatomy, or give an initial transform or masks."
            )
        return score_ground_truth(report, self._grid, self._forward, self.ground_truth)

    @cached_property
    def report(self) -> Report:
        """All quality metrics, with the decisions and the warnings of the run."""
        return score_deformation(
            self.brief_report, self._template, self._forward, self._backward, self.ground_truth
        )

    @property
    def model(self) -> Model:
        """The networks that computed the features."""
        return self.alignment.model

    @property
    def matches(self) -> Array:
        """Matched key points (N, 2, 3) in LPS millimetres: the template's, then the subject's."""
        return self.alignment.matches

    @cached_property
    def jacobian(self) -> Any:
        """The Jacobian determinant of `transform` over the template, in at most 4 million voxels."""
        return self.export_image(compute_jacobian_map(self._forward, self._template))

    @cached_property
    def log_jacobian(self) -> Any:
        """The natural logarithm of the Jacobian determinant, on the template's own grid."""
        return self.export_image(compute_log_jacobian_map(self._forward, self._template))

    @cached_property
    def nonlinear_log_jacobian(self) -> Any:
        """`log_jacobian` without the constant of the affine part."""
        return self.export_image(compute_log_jacobian_map(self._forward, self._template, exclude_affine=True))

    @cached_property
    def displacement(self) -> Any:
        """The length of each template voxel's displacement, in millimetres."""
        return self.export_image(compute_displacement_map(self._forward, self._template))

    @cached_property
    def uncertainty(self) -> Any:
        """The estimated error of `transform` in millimetres, on the template's grid."""
        return self.export_image(self._uncertainty)

    @cached_property
    def mismatch(self) -> Any:
        """A map over the template, from 0 where the features agree to 1 where they are unrelated."""
        return self.export_image(self._mismatch)

    def save(
        self, *, uncropped: bool = False, exclude_affine: bool = False, **paths: FilePath | None
    ) -> None:
        """Writes all of `paths` or none, as in `save(output="a.nrrd", transform="a.h5")`.

        The keywords are those of SUFFIXES_BY_OUTPUT. With `uncropped`, `output` is `self.uncropped`. With
        `exclude_affine`, `log_jacobian` is `self.nonlinear_log_jacobian`.
        """
        check_destinations(paths, self.inputs)
        check_quality_request(paths, self.ground_truth.regions is not None, exclude_affine)
        pair = ScoredPair(
            self._template, self.subject.images[0], self._forward, self.ground_truth, self.settings
        )
        write_on_template = partial(write_volume, reference=self._template)
        writers: dict[str, Writer] = {
            "output": lambda path: write_on_template(
                self._uncropped if uncropped else self._registered, path
            ),
            "transform": lambda path: write_transform(self.transform, path, self._template),
            "inverse": lambda path: write_transform(self.inverse, path, self.subject.images[0]),
            **create_quality_writers(pair, lambda: self.report, exclude_affine),
            "uncertainty": lambda path: write_on_template(self._uncertainty, path),
            "mismatch": lambda path: write_on_template(self._mismatch, path),
            "matches": lambda path: write_text(
                format_table(_MATCH_COLUMNS, self.matches.reshape(-1, 6)), path
            ),
            "model": lambda path: write_model(self.model, path),
        }
        files: dict[FilePath, Writer | None] = {
            path: write for name, write in writers.items() if (path := paths.get(name)) is not None
        }
        if (prefix := paths.get("ants")) is not None:
            files |= {f"{prefix}{suffix}": write for suffix, write in self._create_ants_writers()}
        write_outputs(files)

    def _create_ants_writers(self) -> Iterable[tuple[str, Writer | None]]:
        """Yields each ANTs suffix with its writer. An absent field has None, which deletes a stale file."""
        linear = self._match_input_dimension(SpatialMapping(self.alignment.mapping.matrix).to_transform())
        affine_suffix, *warp_suffixes = _ANTS_SUFFIXES
        yield affine_suffix, lambda path: write_transform(linear, path)
        mappings = self.alignment.mapping, self._inverse_mapping
        for suffix, mapping in zip(warp_suffixes, mappings, strict=True):
            if mapping.field is None:
                yield suffix, None
            else:
                image = match_field_dimension(mapping.field.grid.to_image(mapping.field.vectors), linear)
                yield suffix, partial(write_volume, image)

    @cached_property
    def _uncertainty(self) -> sitk.Image:
        pair = RegisteredPair(self.template, self.subject, self._forward, self.model, self.alignment.device)
        return pair.resample_to_template(pair.estimate_errors())

    @cached_property
    def _mismatch(self) -> sitk.Image:
        return match_image_dimension(self.alignment.compute_mismatch(), self._template)

    @property
    def _template(self) -> sitk.Image:
        return self.template.images[0]

    @property
    def _grid(self) -> Grid:
        return Grid.from_image(self._template)

    @cached_property
    def _inverse_mapping(self) -> SpatialMapping:
        return self.alignment.compute_inverse()

    @cached_property
    def _forward(self) -> sitk.Transform:
        return self.alignment.mapping.to_transform()

    @cached_property
    def _backward(self) -> sitk.Transform:
        return self._inverse_mapping.to_transform()

    def _match_input_dimension(self, transform: sitk.Transform) -> sitk.Transform:
        """Returns `transform` in 2D if both inputs are 2D images, and otherwise unchanged."""
        if is_planar(self._template) and is_planar(self.subject.images[0]):
            return compose_transforms([flatten_transform(part) for part in decompose_transform(transform)])
        return transform

    def _resample_subject(self, grid: Grid) -> sitk.Image:
        resample = resample_label_map if self.interpolation == "nearest" else resample_image
        return match_image_dimension(resample(self.subject.images[0], grid, self._forward), self._template)
