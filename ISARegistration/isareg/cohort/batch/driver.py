"""`isareg.batch`: prepares the template, distributes the subjects, and writes the index and the review."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from isareg import __version__
from isareg.api.ground_truth import read_ground_truth
from isareg.api.torch_import import import_torch_in_background
from isareg.cohort import JOBS
from isareg.cohort.batch.cluster import connect_to_cluster, run_on_cluster
from isareg.cohort.batch.derived import DerivedOutputs
from isareg.cohort.batch.layout import assign_subject_directories, lock_output_directory
from isareg.cohort.batch.records import compute_digest, mark_outdated
from isareg.cohort.batch.review import write_review
from isareg.cohort.batch.runner import Job, run_subject
from isareg.cohort.outcomes import PAGE_NAME, TABLE_NAME, Outcome, write_index
from isareg.cohort.subjects import SubjectSources, collect_cohort
from isareg.data.model import Model
from isareg.errors import IsaregError
from isareg.io.atomic import write_outputs
from isareg.io.images import VOLUME_SUFFIXES, ImageSource, get_format_error, read_scan
from isareg.io.models import load_model, serialize_model
from isareg.io.paths import FilePath
from isareg.options import Options, merge_options


def batch(
    template: ImageSource | Sequence[ImageSource],
    subjects: SubjectSources,
    output_dir: FilePath,
    *,
    template_mask: ImageSource | None = None,
    template_labels: ImageSource | None = None,
    model: FilePath | Model | None = None,
    volume_format: str = "nii.gz",
    inverse: bool = False,
    log_jacobian: bool = False,
    exclude_affine: bool = False,
    volume_change: bool = False,
    jobs: int = JOBS,
    scheduler: str | None = None,
    on_progress: Callable[[str, float], None] = lambda _stage, _fraction: None,
    on_outcome: Callable[[Outcome], None] = lambda _outcome: None,
    options: Options | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Registers `subjects` (volumes, directories, tables or `Subject`s) to `template`.

    Returns an outcome for each. A subject that fails does not raise: its outcome has the error. Results in
    `output_dir` from the same inputs and settings are reused. `inverse`, `log_jacobian` (optionally with
    `exclude_affine`) and `volume_change` (by region of `template_labels`) add files, also to such results.
    `jobs` subjects run concurrently, unless `scheduler` gives the address of a Dask scheduler. `settings`
    are the fields of `Options`.
    """
    options, suffix = merge_options(options, settings), f".{volume_format}"
    if suffix not in VOLUME_SUFFIXES:
        raise IsaregError(f"Unknown format {volume_format!r}: choose from nii.gz, nii, nrrd, mha.")
    if volume_change and template_labels is None:
        raise IsaregError("Volume change is measured by region. Give the template's labels.")
    if exclude_affine and not log_jacobian:
        raise IsaregError("Excluding the affine part applies to the log Jacobian. Request that too.")
    derived = DerivedOutputs(inverse, log_jacobian, exclude_affine, volume_change)
    directory = Path(output_dir).absolute()
    on_progress("Reading the template", 0.0)
    with ExitStack() as stack:
        with import_torch_in_background():
            cohort = collect_cohort(subjects)
            stack.enter_context(lock_output_directory(directory))
            inputs = [template, template_mask, template_labels, model]
            subdirectories = assign_subject_directories(directory, cohort, inputs)
            scan = read_scan(template, template_mask, "template")
            if format_error := get_format_error(scan.images[0], suffix):
                raise IsaregError(f"{scan.name}: {format_error}.")
            labels = read_ground_truth(scan.images[0], template_labels).regions
            given_model = load_model(model)
        # Connect before anything is replaced, so that a wrong address leaves an earlier batch intact.
        client = stack.enter_context(connect_to_cluster(scheduler)) if scheduler else None

        from isareg.core.isa.training import learn_template_model
        from isareg.core.runtime.threads import map_in_thread_pool

        model_arrays = serialize_model(given_model).values() if given_model else ()
        key = compute_digest([*scan.images, scan.mask, labels, options, suffix, *model_arrays])
        shared_model = learn_template_model(scan, given_model, "cpu" if scheduler else options.device)
        job = Job(scan, labels, options, shared_model, suffix, key, derived, __version__)
        tasks = list(zip(cohort.subjects, subdirectories, strict=True))
        completed = (
            map_in_thread_pool(partial(run_subject, job), tasks, jobs)
            if client is None
            else run_on_cluster(client, job, tasks)
        )
        stack.enter_context(closing(completed))
        template_path = str(Path(scan.name).absolute()) if os.access(scan.name, os.F_OK) else scan.name
        outcomes = _record_outcomes(
            directory, template_path, subdirectories, completed, on_outcome, on_progress
        )
        write_review(directory, template_path, cohort.subjects, outcomes)
    return outcomes


def _record_outcomes(
    directory: Path,
    template_path: str,
    subdirectories: Sequence[Path],
    completed: Iterable[Outcome],
    on_outcome: Callable[[Outcome], None],
    on_progress: Callable[[str, float], None],
) -> list[Outcome]:
    """Updates the index after each of `completed`. Returns the outcomes in the order of `subdirectories`."""
    # Delete an earlier review first, so that it never describes results that were replaced.
    write_outputs({directory / TABLE_NAME: None, directory / PAGE_NAME: None})
    outcomes: list[Outcome] = []
    outcomes_by_directory: dict[Path, Outcome] = {}
    write_index(directory, template_path, outcomes)
    subject_count = len(subdirectories)
    on_progress(f"0 of {subject_count}", 0.0)
    for count, outcome in enumerate(completed, 1):
        if outcome.report is None:
            mark_outdated(outcome.directory)
        outcomes_by_directory[outcome.directory] = outcome
        outcomes = [outcomes_by_directory[path] for path in subdirectories if path in outcomes_by_directory]
        write_index(directory, template_path, outcomes)
        on_outcome(outcome)
        on_progress(f"{count} of {subject_count}: {outcome.name}", count / subject_count)
    return outcomes
