"""One iteration of template building: registers every image to a reference, and averages those that fit."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import SimpleITK as sitk

from isareg.api.result import Registration
from isareg.cohort.subjects import Subject
from isareg.cohort.template.averaging import Average
from isareg.data.grid import Array, Grid
from isareg.data.mapping import Mapping
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.options import Options
from isareg.spatial.resampling import coarsen_grid, resample_image

_MIN_COARSE_VOXELS = 10_000
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class IterationResult:
    """`matrices` has each image's affine (4, 4) from the reference, or None if it failed to register."""

    average: Average
    matrices: list[Array | None]

    @property
    def failed_indices(self) -> list[int]:
        return [index for index, matrix in enumerate(self.matrices) if matrix is None]

    def compute_next_initial_transforms(self) -> list[sitk.Transform | None]:
        """Returns each image's affine transform from the mean shape, or None if it failed to register."""
        from_mean_shape = np.linalg.inv(self.average.fit_affine())
        return [
            None if matrix is None else Mapping(matrix @ from_mean_shape).to_transform()
            for matrix in self.matrices
        ]


@dataclass(frozen=True, eq=False)
class TemplateIteration:
    """An image that fails with `options` is registered anew with `retry_options` before it is left out."""

    subjects: Sequence[Subject]
    options: Options
    retry_options: Options
    model: Model | None
    jobs: int
    is_full_resolution: bool
    on_registered: Callable[[int], None]  # gets the number of images done

    def run(self, reference: Scan, initial_transforms: Sequence[sitk.Transform | None]) -> IterationResult:
        """Registers each subject to `reference`, starting from its entry in `initial_transforms`."""
        from isareg.core.isa.training import learn_template_model
        from isareg.core.pipeline import Registrar
        from isareg.core.runtime.threads import map_in_thread_pool

        template = reference if self.is_full_resolution else _downsample_scan(reference)
        model = learn_template_model(template, self.model, self.options.device)
        get_registrar = cache(lambda _thread_id, options: Registrar(deepcopy(template), options, model))

        def register_subject(task: tuple[Subject, sitk.Transform | None]) -> tuple[Scan, Mapping | None]:
            subject, initial = task
            scan = subject.read_scan()
            attempts = [(self.options, initial)]
            if initial is not None or self.retry_options != self.options:
                attempts.append((self.retry_options, None))
            for options, start in attempts:
                try:
                    alignment = get_registrar(threading.get_ident(), options).align(scan, start)
                    causes = Registration(template, scan, alignment, 0).brief_report.warnings
                except IsaregError as error:
                    causes = (str(error),)
                if not causes:
                    return scan, alignment.mapping
                _logger.info("%s, stages %s: %s", subject.name, ",".join(options.stages), " ".join(causes))
            return scan, None

        average = Average(reference.images[0])
        matrices: list[Array | None] = []
        tasks = list(zip(self.subjects, initial_transforms, strict=True))
        for scan, mapping in map_in_thread_pool(register_subject, tasks, self.jobs):
            is_included = mapping is not None and average.add_scan(scan, mapping.to_transform())
            matrices.append(mapping.matrix if mapping and is_included else None)
            self.on_registered(len(matrices))
        return IterationResult(average, matrices)


def _downsample_scan(scan: Scan) -> Scan:
    """Returns the first contrast of `scan` at about half the resolution."""
    grid = Grid.from_image(image := scan.images[0])
    coarse_grid = coarsen_grid(grid, max(grid.voxel_count // 8, _MIN_COARSE_VOXELS))
    return replace(scan, images=(resample_image(image, coarse_grid),))
