"""Registration settings, defined once for the panel, the command line and Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Literal, get_args

from isareg.errors import IsaregError

Preset = Literal["fast", "default", "accurate"]
Stage = Literal["rigid", "affine", "deformable"]
Contrast = Literal["auto", "same", "different"]
Regularization = Literal["auto", "intra-subject", "inter-subject"]
Device = Literal["auto", "cpu", "cuda"]

PRESETS: tuple[Preset, ...] = get_args(Preset)
STAGES: tuple[Stage, ...] = get_args(Stage)
CONTRASTS: tuple[Contrast, ...] = get_args(Contrast)
REGULARIZATIONS: tuple[Regularization, ...] = get_args(Regularization)
DEVICES: tuple[Device, ...] = get_args(Device)
SMOOTHNESS_RANGE = (0.1, 10.0)


@dataclass(frozen=True)
class Options:
    """The user's registration settings. Each field's `help` is its tooltip and its line in `--help`."""

    preset: Preset = field(default="default", metadata={"help": "Trades time for accuracy."})
    stages: tuple[Stage, ...] = field(
        default=STAGES,
        metadata={"help": "The stages to run. They always run as rigid, affine, deformable."},
    )
    smoothness: float = field(
        default=1.0,
        metadata={"help": "Above 1 the deformation is smoother; below 1 it follows finer detail."},
    )
    device: Device = field(
        default="auto",
        metadata={"help": "Where to compute. Auto takes a CUDA GPU when one works."},
    )
    contrast: Contrast = field(
        default="auto",
        metadata={
            "help": "Whether tissues have the same order of brightness in both volumes. Auto detects it."
        },
    )
    regularization: Regularization = field(
        default="auto",
        metadata={
            "help": "Smooth, for two scans of one subject, or flexible, for two subjects. Auto tries both."
        },
    )

    def __post_init__(self) -> None:
        _require_one_of("contrast", self.contrast, CONTRASTS)
        _require_one_of("regularization", self.regularization, REGULARIZATIONS)
        _require_one_of("preset", self.preset, PRESETS)
        _require_one_of("device", self.device, DEVICES)
        _require_type("stages", self.stages, (tuple, list), "a tuple of names, such as ('rigid',)")
        _require_type("smoothness", self.smoothness, (Real,), "a number")
        object.__setattr__(self, "stages", tuple(self.stages))
        if not self.stages:
            raise IsaregError(f"Choose at least one stage: {', '.join(STAGES)}.")
        for stage in self.stages:
            _require_one_of("stage", stage, STAGES)
        low, high = SMOOTHNESS_RANGE
        if not low <= self.smoothness <= high:
            raise IsaregError(f"Smoothness must be from {low:g} to {high:g}, not {self.smoothness:g}.")


def merge_options(options: Options | None, overrides: Mapping[str, Any]) -> Options:
    """Returns `options`, or the defaults, with the fields that a caller passed as keywords in `overrides`."""
    options = Options() if options is None else options
    _require_type("options", options, (Options,), "an isareg.Options")
    names = [option.name for option in fields(Options)]
    for name in overrides:
        if name not in names:
            raise IsaregError(f"Unknown argument {name!r}. The options are {', '.join(names)}.")
    return replace(options, **overrides)


def _require_type(name: str, value: object, types: tuple[type, ...], description: str) -> None:
    if not isinstance(value, types):
        raise IsaregError(f"{name} must be {description}, not {type(value).__name__}.")


def _require_one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise IsaregError(f"Unknown {name} {value!r}: choose from {', '.join(choices)}.")
