"""Corrects an existing result so that it follows guides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from isareg.api.registration import PairInputs, align_inputs
from isareg.api.result import Registration
from isareg.errors import IsaregError
from isareg.io.images import ImageSource
from isareg.io.transforms import TransformSource
from isareg.options import Options, merge_options


def refine(
    template: ImageSource | Sequence[ImageSource],
    subject: ImageSource | Sequence[ImageSource],
    initial: TransformSource | Registration,
    *,
    on_progress: Callable[[str, float], None] | None = None,
    options: Options | None = None,
    **arguments: Any,
) -> Registration:
    """Returns `initial`, a transform or a result for this pair, corrected near the guides and only there.

    `arguments` are the keywords of `register` except `on_level`, and must include guide landmarks or guide
    labels. Masks, the model and the options affect only the report's comparison of the volumes.

        refined = isareg.refine(
            "template.nii.gz", "subject.nii.gz", result,
            template_guide_landmarks="template.mrk.json", subject_guide_landmarks="subject.mrk.json",
        )
    """
    if initial is None:
        raise IsaregError("Give the transform to refine as `initial`.")
    sources = {item.name: arguments.pop(item.name) for item in fields(PairInputs) if item.name in arguments}
    options = merge_options(options, arguments)
    if isinstance(initial, Registration):
        sources.setdefault("model", initial.model)
        initial = initial.transform
    inputs = PairInputs(template, subject, initial=initial, **sources)
    return align_inputs(inputs, options, on_progress, is_refinement=True)
