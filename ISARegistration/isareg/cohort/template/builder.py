"""`isareg.build_template`: the population's mean image, in its mean shape."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import SimpleITK as sitk

from isareg.api.torch_import import import_torch_in_background
from isareg.cohort import ITERATION_RANGE, ITERATIONS, JOBS
from isareg.cohort.subjects import Subject, SubjectSources, collect_cohort
from isareg.cohort.template.iteration import IterationResult, TemplateIteration
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.io.array_export import create_exporter
from isareg.io.atomic import check_outputs, write_outputs
from isareg.io.images import VOLUME_SUFFIXES, write_volume
from isareg.io.models import load_model
from isareg.io.paths import FilePath
from isareg.options import Options, merge_options
from isareg.spatial.planar import match_image_dimension

_MAX_REFERENCE_CANDIDATES = 3
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PopulationTemplate:
    image: Any  # a SimpleITK image, or the kind of the given images
    mean_displacement_mm: float  # by which the last iteration moved it towards the mean shape
    doubtful: tuple[str, ...]  # the names of the images that failed to register, and were left out


def build_template(
    images: SubjectSources,
    output: FilePath | None = None,
    *,
    iterations: int = ITERATIONS,
    model: FilePath | Model | None = None,
    jobs: int = JOBS,
    on_progress: Callable[[str, float], None] = lambda _stage, _fraction: None,
    options: Options | None = None,
    **settings: Any,
) -> PopulationTemplate:
    """Averages unaligned `images` (volumes, directories, tables or `Subject`s) in the first one's pose.

    A linear iteration comes first, then `iterations` that each register every image to the last mean. An
    image that fails to register is left out. `settings` are the fields of `Options`.
    """
    options = merge_options(options, settings)
    minimum, maximum = ITERATION_RANGE
    if not isinstance(iterations, int) or not minimum <= iterations <= maximum:
        raise IsaregError(
            f"The number of iterations must be from {minimum} to {maximum}, not {iterations!r}."
        )
    with import_torch_in_background():
        cohort, given_model = collect_cohort(images), load_model(model)
        check_outputs([(output, VOLUME_SUFFIXES)], [*cohort.files, model])
        cohort.require_readable()
        if len(subjects := cohort.subjects) < 2:
            raise IsaregError("A template needs at least two images.")
        if cohort.count_contrasts() > 1:
            raise IsaregError("A template is built from one contrast. Remove the others from the table.")

    schedule = _create_schedule(options, iterations)
    fraction_done = 0.0

    def report_progress(index: int, count: int) -> None:
        nonlocal fraction_done
        # The first iteration is repeated if its reference is replaced.
        fraction_done = max(fraction_done, (index + count / len(subjects)) / len(schedule))
        on_progress(f"Round {index + 1} of {len(schedule)}, image {count} of {len(subjects)}", fraction_done)

    first_iteration, *later_iterations = (
        TemplateIteration(
            subjects=subjects,
            options=iteration_options,
            retry_options=replace(iteration_options, stages=options.stages),
            model=given_model,
            jobs=jobs,
            is_full_resolution=index == len(schedule) - 1,
            on_registered=partial(report_progress, index),
        )
        for index, iteration_options in enumerate(schedule)
    )
    reference, result = _select_reference(first_iteration)
    image = _compute_mean_image(result, subjects, grow=True)
    for iteration in later_iterations:
        result = iteration.run(Scan("The mean image", (image,)), result.compute_next_initial_transforms())
        image = _compute_mean_image(result, subjects, grow=False)

    image = match_image_dimension(image, reference.images[0])
    if output is not None:
        write_outputs({output: partial(write_volume, image, reference=reference.images[0])})
    failed_names = tuple(subjects[index].name for index in result.failed_indices)
    exported_image = create_exporter(reference.images[0], images)(image)
    return PopulationTemplate(exported_image, result.average.mean_displacement_mm, failed_names)


def _create_schedule(options: Options, iterations: int) -> list[Options]:
    """Returns each iteration's options. The first finds the poses; only the last determines fine detail."""
    linear_stages = tuple(stage for stage in options.stages if stage != "deformable")
    last = replace(options, stages=("deformable",)) if "deformable" in options.stages else options
    earlier = [replace(options, stages=linear_stages)] * bool(linear_stages) + [last] * (iterations - 1)
    return [*(replace(earlier_options, preset="fast") for earlier_options in earlier), last]


def _select_reference(iteration: TemplateIteration) -> tuple[Scan, IterationResult]:
    """Runs `iteration` on the first image or, if that is an outlier, on one that failed to register to it."""
    subjects = iteration.subjects
    attempts: list[tuple[Scan, IterationResult]] = []
    candidate_indices = list(range(len(subjects)))
    while candidate_indices and len(attempts) < _MAX_REFERENCE_CANDIDATES:
        subject = subjects[candidate_indices.pop(0)]
        _logger.info("Template reference: %s", subject.name)
        reference = subject.read_scan()
        result = iteration.run(reference, [None] * len(subjects))
        attempts.append((reference, result))
        if 2 * len(result.failed_indices) < len(subjects):
            break
        candidate_indices = [index for index in candidate_indices if index in result.failed_indices]
    return min(attempts, key=lambda attempt: len(attempt[1].failed_indices))


def _compute_mean_image(result: IterationResult, subjects: Sequence[Subject], *, grow: bool) -> sitk.Image:
    if len(subjects) - len(result.failed_indices) < 2:
        names = ", ".join(subjects[index].name for index in result.failed_indices)
        raise IsaregError(
            f"A template needs at least two images that register, but these failed: {names}. Check that "
            "the images show the same anatomy in one contrast."
        )
    return result.average.compute_image(grow=grow)
