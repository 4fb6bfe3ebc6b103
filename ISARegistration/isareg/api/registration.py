"""Registers a pair: from the caller's inputs to the numerical core."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import SimpleITK as sitk

from isareg.api.ground_truth import Landmarks, read_ground_truth
from isareg.api.quality import describe_inputs, describe_options
from isareg.api.result import Registration
from isareg.api.torch_import import import_torch_in_background
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.io.array_export import create_exporter
from isareg.io.images import ImageSource, read_scan
from isareg.io.models import load_model
from isareg.io.paths import FilePath
from isareg.io.transform_arguments import parse_transform_argument
from isareg.io.transforms import TransformSource, read_transform
from isareg.options import Options, merge_options


@dataclass(frozen=True, eq=False)
class PairInputs:
    """The unread inputs of `register` and `refine`, under their argument names."""

    template: ImageSource | Sequence[ImageSource]
    subject: ImageSource | Sequence[ImageSource]
    template_mask: ImageSource | None = None
    subject_mask: ImageSource | None = None
    initial: TransformSource | None = None
    model: FilePath | Model | None = None
    template_guide_labels: ImageSource | None = None
    subject_guide_labels: ImageSource | None = None
    template_guide_landmarks: Landmarks | None = None
    subject_guide_landmarks: Landmarks | None = None
    template_labels: ImageSource | None = None
    subject_labels: ImageSource | None = None
    template_landmarks: Landmarks | None = None
    subject_landmarks: Landmarks | None = None

    def get_sources(self) -> dict[str, object]:
        """Returns the inputs by the names that the quality page shows, with "[FILE,1]" as a path."""
        sources = vars(self) | {"initial": parse_transform_argument(self.initial)}
        return {"initial_transform" if name == "initial" else name: value for name, value in sources.items()}


def register(
    template: ImageSource | Sequence[ImageSource],
    subject: ImageSource | Sequence[ImageSource],
    *,
    template_mask: ImageSource | None = None,
    subject_mask: ImageSource | None = None,
    initial: TransformSource | None = None,
    model: FilePath | Model | None = None,
    template_labels: ImageSource | None = None,
    subject_labels: ImageSource | None = None,
    template_landmarks: Landmarks | None = None,
    subject_landmarks: Landmarks | None = None,
    template_guide_labels: ImageSource | None = None,
    subject_guide_labels: ImageSource | None = None,
    template_guide_landmarks: Landmarks | None = None,
    subject_guide_landmarks: Landmarks | None = None,
    on_progress: Callable[[str, float], None] | None = None,
    on_level: Callable[[sitk.Transform], None] | None = None,
    options: Options | None = None,
    **settings: Any,
) -> Registration:
    """Aligns `subject` with `template`. Each is a path or an image, or a list with one per contrast.

    `settings` override the fields of `options`, as in `preset="fast"`. Voxels where a mask is 0 are ignored.
    `initial` maps template points to subject points, and is included in the result. `model` replaces the
    features that are otherwise learned from the pair. Labels and landmarks only score the result, whereas
    guide labels and guide landmarks steer it: they overrule a linear fit, and are followed as by `refine`.
    `on_progress` gets the stage's name and the fraction done, `on_level` the transform so far.

        result = isareg.register("template.nii.gz", "subject.nii.gz")
        result.save(output="registered.nii.gz", transform="transform.h5")
    """
    inputs = PairInputs(
        template,
        subject,
        template_mask,
        subject_mask,
        initial,
        model,
        template_guide_labels,
        subject_guide_labels,
        template_guide_landmarks,
        subject_guide_landmarks,
        template_labels,
        subject_labels,
        template_landmarks,
        subject_landmarks,
    )
    return align_inputs(inputs, merge_options(options, settings), on_progress, on_level)


def align_inputs(
    inputs: PairInputs,
    options: Options,
    on_progress: Callable[[str, float], None] | None = None,
    on_level: Callable[[sitk.Transform], None] | None = None,
    *,
    is_refinement: bool = False,
) -> Registration:
    """Reads `inputs` and registers them or, if `is_refinement`, only corrects their initial transform."""
    start_time = time.perf_counter()
    for name, callback in (("on_progress", on_progress), ("on_level", on_level)):
        if callback is not None and not callable(callback):
            raise IsaregError(f"{name} must be a function, not {type(callback).__name__}.")
    guide_landmarks = inputs.template_guide_landmarks, inputs.subject_guide_landmarks
    guide_labels = inputs.template_guide_labels, inputs.subject_guide_labels
    is_guided = any(source is not None for source in (*guide_landmarks, *guide_labels))
    if is_refinement and not is_guided:
        raise IsaregError("Give guide landmarks or guide labels: they are what a refinement follows.")
    with import_torch_in_background():
        fixed = read_scan(inputs.template, inputs.template_mask, "template")
        moving = read_scan(inputs.subject, inputs.subject_mask, "subject")
        require_same_contrasts(fixed, moving)
        initial = None if inputs.initial is None else read_transform(inputs.initial)
        model = load_model(inputs.model)
        ground_truth = read_ground_truth(
            fixed.images[0],
            inputs.template_labels,
            inputs.subject_labels,
            inputs.template_landmarks,
            inputs.subject_landmarks,
        )
        if is_guided:
            from isareg.api.guidance import GuidedRegistration, read_guidance

            images = fixed.images[0], moving.images[0]
            guidance = read_guidance(images, guide_landmarks, guide_labels, ground_truth)

    report_level = None if on_level is None else lambda mapping: on_level(mapping.to_transform())
    create_result: Callable[..., Registration] = Registration
    if is_guided:
        from isareg.core.guidance.registrar import GuidedRegistrar

        create_result = partial(GuidedRegistration, guidance=guidance)
        registrar = GuidedRegistrar(fixed, options, model, guidance.guides)
        if is_refinement:
            alignment = registrar.refine(moving, initial, on_progress)
        else:
            alignment = registrar.align(moving, initial, on_progress, report_level)
    else:
        from isareg.core.pipeline import Registrar

        alignment = Registrar(fixed, options, model).align(moving, initial, on_progress, report_level)
    sources = inputs.get_sources()
    return create_result(
        fixed,
        moving,
        alignment,
        time.perf_counter() - start_time,
        ground_truth,
        tuple(sources.values()),
        describe_inputs(sources) | ({} if is_refinement else describe_options(options)),
        create_exporter(fixed.images[0], inputs.subject, inputs.template),
    )


def require_same_contrasts(template: Scan, subject: Scan) -> None:
    """Raises unless `template` and `subject` have the same number of contrasts."""
    if len(template.images) != len(subject.images):
        raise IsaregError(
            f"The template has {len(template.images)} contrasts but the subject has {len(subject.images)}: "
            "give as many for each, in the same order."
        )
