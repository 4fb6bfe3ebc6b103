"""Registers one frame of a series, in a local thread or on a cluster, and stores the result for resuming."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import SimpleITK as sitk

from isareg import __version__
from isareg.cohort.batch.records import compute_digest
from isareg.cohort.batch.runner import require_same_version
from isareg.data.grid import Grid
from isareg.data.mapping import Field, Mapping
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.io.atomic import write_outputs
from isareg.options import Options


class FrameMotion(NamedTuple):
    """`mapping` takes fixed points to points of the frame."""

    mapping: Mapping
    is_doubtful: bool


type FrameAligner = Callable[[sitk.Image], FrameMotion]


@dataclass(frozen=True, eq=False)
class FrameJob:
    """What all frames share. Without `model`, the motion is rigid and found from the intensities."""

    fixed: Scan
    options: Options
    model: Model | None
    key: str  # the digest of the inputs and settings
    version: str  # of the isareg that started the job


_thread_state = threading.local()


def align_frame(job: FrameJob, frame: sitk.Image) -> FrameMotion:
    """Registers `frame`. Each thread prepares a private copy of the fixed image once."""
    require_same_version(__version__, job.version)
    if getattr(_thread_state, "key", None) != job.key:
        _thread_state.align = _create_aligner(pickle.loads(pickle.dumps(job)))
        _thread_state.key = job.key
    align: FrameAligner = _thread_state.align
    return align(frame)


def add_checkpoints(align: FrameAligner, job: FrameJob, directory: Path) -> FrameAligner:
    """Returns `align`, such that it stores each result in `directory` and reuses those that it finds there.

    A file is named by the digest of the frame and `job`, so a result of other inputs is never reused.
    """

    def align_or_load(frame: sitk.Image) -> FrameMotion:
        path = directory / f"motion-{compute_digest([job.version, job.key, frame])}.npz"
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
            return _read_checkpoint(path)
        motion = align(frame)
        write_outputs({path: partial(_write_checkpoint, motion)})
        return motion

    return align_or_load


def _create_aligner(job: FrameJob) -> FrameAligner:
    if job.model is None:
        from isareg.core.motion import RigidEstimator

        estimator = RigidEstimator(job.fixed.images[0])

        def align_rigidly(frame: sitk.Image) -> FrameMotion:
            matrix, is_doubtful = estimator.align(frame)
            return FrameMotion(Mapping(matrix), is_doubtful)

        return align_rigidly

    from isareg.core.pipeline import Registrar

    registrar = Registrar(job.fixed, job.options, job.model)

    def align_by_features(frame: sitk.Image) -> FrameMotion:
        alignment = registrar.align(Scan(job.fixed.name, (frame,)))
        return FrameMotion(alignment.mapping, alignment.is_doubtful(*alignment.compute_similarities()))

    return align_by_features


def _write_checkpoint(motion: FrameMotion, path: Path) -> None:
    matrix, field = motion.mapping.matrix, motion.mapping.field
    if field is None:
        np.savez(path, matrix=matrix, is_doubtful=motion.is_doubtful)
    else:
        np.savez(
            path, matrix=matrix, is_doubtful=motion.is_doubtful, vectors=field.vectors, grid=field.grid.matrix
        )


def _read_checkpoint(path: Path) -> FrameMotion:
    with path.open("rb") as file:
        arrays = dict(np.load(file))
    vectors = arrays.get("vectors")
    field = None if vectors is None else Field(vectors, Grid(vectors.shape[:3], arrays["grid"]))
    return FrameMotion(Mapping(arrays["matrix"], field), bool(arrays["is_doubtful"]))
