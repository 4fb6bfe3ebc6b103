"""`isareg.train`: learns a model from a cohort, or extends an existing one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from isareg.api.torch_import import import_torch_in_background
from isareg.cohort import JOBS
from isareg.cohort.subjects import SubjectSources, collect_cohort
from isareg.data.model import Architecture, Model, Network
from isareg.errors import IsaregError
from isareg.io.atomic import check_outputs, write_outputs
from isareg.io.models import MODEL_SUFFIXES, load_model, write_model
from isareg.io.paths import FilePath, describe_source
from isareg.options import Device, Options

_SAMPLED_FRACTION = 0.9  # the progress after all images are sampled


def train(
    images: SubjectSources,
    output: FilePath | None = None,
    *,
    extend: FilePath | Model | None = None,
    new_contrast: bool = False,
    device: Device = Options.device,
    on_progress: Callable[[str, float], None] = lambda _stage, _fraction: None,
    **sizes: int,
) -> Model:
    """Learns features from unaligned, unlabelled `images`: volumes, directories, tables or `Subject`s.

    `sizes` are the fields of `Architecture`. With `extend`, training continues from that model. With
    `new_contrast` too, its networks are kept and one is added for `images`. The model is written to `output`.
    """
    device = Options(device=device).device
    with import_torch_in_background():
        cohort, base_model = collect_cohort(images), load_model(extend)
        check_outputs([(output, MODEL_SUFFIXES)], [*cohort.files, extend])
        cohort.require_readable()
        contrast_count = cohort.count_contrasts()
        initial_states: list[Architecture | Network]
        if base_model is None:
            if new_contrast:
                raise IsaregError("A new contrast is added to a model: name the one to extend.")
            initial_states = [Architecture(**sizes)] * contrast_count
        elif new_contrast:
            initial_states = [replace(base_model.networks[0].architecture, **sizes)] * contrast_count
        else:
            _require_extendable(base_model, describe_source(extend, "model"), contrast_count, sizes)
            initial_states = list(base_model.networks)
    image_count = len(cohort.subjects)

    def on_sampled(number: int) -> None:
        on_progress(
            f"Sampled {number} of {image_count}" if number < image_count else "Learning",
            _SAMPLED_FRACTION * number / image_count,
        )

    from isareg.core.isa.training import learn_networks

    readers = [subject.read_scan for subject in cohort.subjects]
    kept_networks = base_model.networks if base_model and new_contrast else ()
    model = Model(kept_networks + learn_networks(readers, initial_states, device, JOBS, on_sampled))
    if output is not None:
        write_outputs({output: partial(write_model, model)})
    return model


def _require_extendable(model: Model, name: str, contrast_count: int, sizes: dict[str, int]) -> None:
    if sizes:
        raise IsaregError(f"{name}: a model keeps its sizes when it is extended. Leave them out.")
    if len(model.networks) != contrast_count:
        raise IsaregError(
            f"{name}: it has {len(model.networks)} contrast(s) but the images have {contrast_count}. "
            "Give them all, in a table with the columns subject, contrast2 and so on."
        )
    if not all(network.layer1.experience and network.layer2.experience for network in model.networks):
        raise IsaregError(f"{name}: it cannot be extended, as it holds no statistics of its images.")
