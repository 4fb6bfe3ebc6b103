"""Registers one subject of a batch and stores its results, in a local thread or on a cluster."""

from __future__ import annotations

import pickle
import threading
import time
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from isareg import __version__
from isareg.api.ground_truth import read_ground_truth
from isareg.api.registration import require_same_contrasts
from isareg.api.result import Registration
from isareg.cohort.batch import records
from isareg.cohort.batch.derived import INVERSE_NAME, VOLUME_CHANGE_NAME, DerivedOutputs, invert_registration
from isareg.cohort.batch.overlay import Overlay
from isareg.cohort.outcomes import REPORT_NAME, Outcome
from isareg.cohort.subjects import Subject
from isareg.data.annotations import GroundTruth
from isareg.data.grid import Grid
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.events import Failed
from isareg.io.atomic import Writer, write_text
from isareg.io.images import read_labels, write_volume
from isareg.io.transform_files import read_itk_transform
from isareg.io.transforms import read_transform, write_transform
from isareg.metrics.jacobian import compute_log_jacobian_map
from isareg.metrics.scoring import score_deformation
from isareg.metrics.volumes import format_volume_changes, measure_volume_changes
from isareg.options import Options
from isareg.spatial.labels import copy_label_metadata
from isareg.spatial.planar import match_image_dimension
from isareg.spatial.resampling import resample_image

_TRANSFORM_NAME = "transform.h5"


@dataclass(frozen=True, eq=False)
class Job:
    """The inputs and settings that all subjects of a batch share."""

    template: Scan
    labels: sitk.Image | None
    options: Options
    model: Model
    suffix: str
    key: str  # the digest of the fields above
    derived: DerivedOutputs
    version: str  # of the isareg that started the batch


_thread_state = threading.local()


def run_subject(job: Job, task: tuple[Subject, Path]) -> Outcome:
    """Processes one (subject, directory). Each thread caches the prepared template between subjects."""
    require_same_version(__version__, job.version)  # a worker may join a cluster at any time
    cached_job = _thread_state.runner.job if hasattr(_thread_state, "runner") else None
    if cached_job is None or (cached_job.key, cached_job.derived) != (job.key, job.derived):
        # A private copy. `deepcopy` would drop the metadata that marks an image as 2D.
        _thread_state.runner = _Runner(pickle.loads(pickle.dumps(job)))
    outcome: Outcome = _thread_state.runner(*task)
    return outcome


def require_same_version(worker_version: str, client_version: str) -> None:
    """Raises unless the versions of isareg are equal, as results would otherwise depend on the worker."""
    if worker_version != client_version:
        raise IsaregError(
            f"A cluster worker has isareg {worker_version}, but this command has {client_version}. "
            "Install the same version for both."
        )


class _Runner:
    def __init__(self, job: Job) -> None:
        from isareg.core.pipeline import Registrar

        self.job = job
        self._registrar = Registrar(job.template, job.options, job.model)
        self._overlay = Overlay(job.template.images[0])

    def __call__(self, subject: Subject, directory: Path) -> Outcome:
        outcome = Outcome(subject.name, subject.path, directory)
        try:
            return self._register_subject(outcome, subject)
        except OSError as error:
            return replace(outcome, error=f"{directory}: cannot be written ({error.strerror or error}).")
        except Exception as error:  # noqa: BLE001 (whatever is wrong with one subject, the others continue)
            failure = Failed.from_exception(error)
            return replace(outcome, error=f"{failure.message} {error if failure.details else ''}".strip())

    def _register_subject(self, outcome: Outcome, subject: Subject) -> Outcome:
        job, start_time, scan = self.job, time.perf_counter(), subject.read_scan()
        require_same_contrasts(job.template, scan)
        labels = None if subject.labels is None else read_labels(deepcopy(subject.labels), "label map")
        key = records.compute_digest([__version__, job.key, *scan.images, scan.mask, labels])
        requested_names = job.derived.list_file_names(job.suffix)
        if files := records.find_reusable_files(outcome.directory, key):
            outcome = replace(outcome, files=files, reused=True).load_report()
            if outcome.report is None or set(requested_names) <= set(files):
                records.update_subject_path(outcome.directory, subject.path)
                return outcome

        template = job.template.images[0]
        ground_truth = (
            GroundTruth()
            if labels is None or job.labels is None
            else read_ground_truth(template, job.labels, labels)
        )
        if outcome.report is None:
            alignment = self._registrar.align(scan)
            result = Registration(
                job.template, scan, alignment, time.perf_counter() - start_time, ground_truth
            )
            transform, report = result.transform, result.brief_report
            writers = self._create_result_writers(result, labels)
        else:
            transform, report, writers = (
                read_itk_transform(str(outcome.directory / _TRANSFORM_NAME)),
                outcome.report,
                {},
            )
        forward, missing_names = read_transform(transform), set(requested_names) - set(files)
        backward = None
        if INVERSE_NAME in missing_names:
            inverse = invert_registration(transform, job.options)
            writers[INVERSE_NAME], backward = partial(write_transform, inverse), read_transform(inverse)
        if backward is not None or not files:
            report = score_deformation(report, template, forward, backward, ground_truth)
            # A stored report already has the warnings about the forward transform.
            report = replace(report, warnings=tuple(dict.fromkeys(report.warnings)))
            writers[REPORT_NAME] = partial(write_text, report.to_json())
        if (name := job.derived.get_log_jacobian_name(job.suffix)) in missing_names:
            log_jacobian = compute_log_jacobian_map(forward, template, job.derived.exclude_affine)
            writers[name] = partial(write_volume, log_jacobian, reference=template)
        if VOLUME_CHANGE_NAME in missing_names and job.labels is not None:
            changes = measure_volume_changes(
                forward, job.labels, ground_truth.labels and ground_truth.labels[1]
            )
            writers[VOLUME_CHANGE_NAME] = partial(write_text, format_volume_changes(changes))
        volume_digest = records.compute_digest(scan.images[:1])
        record = records.Record(key, subject=subject.path, volume_digest=volume_digest)
        records.store_results(outcome.directory, record, writers, kept_names=files)
        return replace(outcome, files=tuple(dict.fromkeys([*files, *writers])), report=report)

    def _create_result_writers(self, result: Registration, labels: sitk.Image | None) -> dict[str, Writer]:
        """Returns the writers, by file name, of what every subject gets. `labels` are the subject's."""
        suffix, template = self.job.suffix, self.job.template.images[0]
        forward = read_transform(result.transform)
        before, after = self._overlay.draw(result.subject.images[0], forward)
        writers: dict[str, Writer] = {
            f"registered{suffix}": partial(write_volume, result.registered, reference=template),
            _TRANSFORM_NAME: partial(write_transform, result.transform),
            "before.jpg": partial(write_volume, before),
            "after.jpg": partial(write_volume, after),
        }
        if labels is not None:
            warped_labels = resample_image(labels, Grid.from_image(template), forward, "nearest", fill=0)
            warped_labels = match_image_dimension(warped_labels, template)
            copy_label_metadata(labels, warped_labels)
            writers[f"labels{suffix}"] = partial(write_volume, warped_labels, reference=template)
        return writers
