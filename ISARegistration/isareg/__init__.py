"""Deformable registration of 3D images by features that a stacked ISA network learns without labels."""

import importlib
from typing import TYPE_CHECKING

from isareg.errors import IsaregError
from isareg.options import Options
from isareg.report import Report

if TYPE_CHECKING:
    from isareg.api.composition import compose
    from isareg.api.evaluation import evaluate
    from isareg.api.feature_extraction import features
    from isareg.api.matching import match_points
    from isareg.api.refinement import refine
    from isareg.api.registration import register
    from isareg.api.resampling import apply, apply_to_points
    from isareg.api.result import Registration
    from isareg.api.uncertainty import estimate_uncertainty
    from isareg.cohort.batch.driver import batch
    from isareg.cohort.motion import correct_motion
    from isareg.cohort.segmentation.driver import segment
    from isareg.cohort.subjects import Subject
    from isareg.cohort.template.builder import build_template
    from isareg.cohort.training import train
    from isareg.data.model import Architecture
    from isareg.io.arrays import ArrayImage

__version__ = "0.5.0"
__all__ = [
    "Architecture",
    "ArrayImage",
    "IsaregError",
    "Options",
    "Registration",
    "Report",
    "Subject",
    "apply",
    "apply_to_points",
    "batch",
    "build_template",
    "compose",
    "correct_motion",
    "estimate_uncertainty",
    "evaluate",
    "features",
    "match_points",
    "refine",
    "register",
    "segment",
    "train",
]

# These load on first use, so that importing isareg loads neither numpy nor SimpleITK.
_MODULES_BY_NAME = {
    "Architecture": "data.model",
    "ArrayImage": "io.arrays",
    "Registration": "api.result",
    "Subject": "cohort.subjects",
    "apply": "api.resampling",
    "apply_to_points": "api.resampling",
    "batch": "cohort.batch.driver",
    "build_template": "cohort.template.builder",
    "compose": "api.composition",
    "correct_motion": "cohort.motion",
    "estimate_uncertainty": "api.uncertainty",
    "evaluate": "api.evaluation",
    "features": "api.feature_extraction",
    "match_points": "api.matching",
    "refine": "api.refinement",
    "register": "api.registration",
    "segment": "cohort.segmentation.driver",
    "train": "cohort.training",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'isareg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"isareg.{_MODULES_BY_NAME[name]}"), name)
