"""Learns networks from a stream of scans, in memory that does not grow with their number."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.isa.learning import learn_model, learn_network
from isareg.core.isa.patches import sample_patches
from isareg.core.preprocessing.canonicalization import create_working_volume
from isareg.core.runtime.devices import DeviceRunner
from isareg.core.runtime.threads import map_in_thread_pool
from isareg.data.model import Architecture, Model, Network
from isareg.data.scan import Scan
from isareg.errors import IsaregError


def learn_networks(
    readers: Sequence[Callable[[], Scan]],
    starts: Sequence[Architecture | Network],
    device: str,
    job_count: int,
    on_sampled: Callable[[int], None],
) -> tuple[Network, ...]:
    """Learns, for each contrast, a network of the architecture in `starts`, or extends the network there.

    Each of `readers` reads one scan. `on_sampled` gets the number of scans done.
    """
    runner, scan_count, config = DeviceRunner(device), len(readers), DEFAULT_CONFIG.training
    architectures = [start.architecture if isinstance(start, Network) else start for start in starts]

    def sample_scan(scan: Scan, device: torch.device) -> list[Tensor]:
        volume, patches = create_working_volume(scan, device, DEFAULT_CONFIG.preprocessing), []
        for contrast, width in enumerate(architecture.patch2 for architecture in architectures):
            total_count = min(config.cohort_patch_count, config.cohort_value_count // width**3)
            count = min(math.ceil(total_count / scan_count), config.patch_count)
            patches.append(sample_patches(volume, contrast, width, count, config).cpu())
        return patches

    patches_by_scan = []
    for patches in map_in_thread_pool(
        lambda read: runner.run(partial(sample_scan, read())), readers, job_count
    ):
        patches_by_scan.append(patches)
        on_sampled(len(patches_by_scan))

    def learn_contrast(contrast: int, device: torch.device) -> Network:
        patches = torch.cat([scan_patches[contrast] for scan_patches in patches_by_scan]).to(device)
        previous = start if isinstance(start := starts[contrast], Network) else None
        return learn_network(patches, architectures[contrast], scan_count, config, previous)

    return tuple(runner.run(partial(learn_contrast, contrast)) for contrast in range(len(starts)))


def learn_template_model(template: Scan, model: Model | None, device: str) -> Model:
    """Returns `model`, or else one learned from `template` alone, so that subjects stay independent.

    It rejects a `template` that is blank, or whose contrasts do not match `model`.
    """

    def learn_on_device(device: torch.device) -> Model:
        volume = create_working_volume(template, device, DEFAULT_CONFIG.preprocessing)
        return model or learn_model([volume], DEFAULT_CONFIG.training)

    require_matching_contrasts(template, model)
    return DeviceRunner(device).run(learn_on_device)


def require_matching_contrasts(scan: Scan, model: Model | None) -> None:
    if model is not None and len(model.networks) != len(scan.images):
        raise IsaregError(
            f"The model was learned on {len(model.networks)} contrast(s), but {scan.name} has "
            f"{len(scan.images)}: give one volume for each, in the model's order."
        )
