"""Learns both ISA layers from unlabelled patches."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isareg.cache import memoize
from isareg.core.config import TrainingConfig
from isareg.core.isa.algorithm import compute_whitening, fit_subspaces, orthonormalize_rows, pool_subspaces
from isareg.core.isa.patches import sample_patches
from isareg.core.ops.interpolation import create_index_grid
from isareg.core.preprocessing.volume import Volume
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.model import Architecture, Layer, Model, Network, SufficientStatistics


@memoize
def learn_model(
    volumes: Sequence[Volume], config: TrainingConfig, architecture: Architecture | None = None
) -> Model:
    """Learns one network for each contrast of `volumes`."""
    architecture = architecture or Architecture()
    count, networks = config.patch_count // len(volumes), []
    for contrast in range(len(volumes[0].values)):
        patches = [sample_patches(volume, contrast, architecture.patch2, count, config) for volume in volumes]
        networks.append(learn_network(torch.cat(patches), architecture, len(volumes), config))
    return Model(tuple(networks))


def learn_network(
    patches: Tensor,
    architecture: Architecture,
    image_count: int,
    config: TrainingConfig,
    previous: Network | None = None,
) -> Network:
    """Learns layer 1 from corners of `patches` (count, k, j, i), then layer 2 from its activations.

    `patches` come from `image_count` images. A `previous` network is extended to suit them too.
    """
    width, size, dilation = architecture.patch1, architecture.subspace_size, architecture.dilation
    prior1, prior2 = (previous.layer1.experience, previous.layer2.experience) if previous else (None, None)
    corners = torch.cat([patches[:, :width, :width, :width], patches[:, -width:, -width:, -width:]])
    distances = (create_index_grid((width,) * 3, patches.device) - width // 2).square().sum(0)
    fraction = previous.window if previous else config.window  # statistics hold only under their own window
    window = torch.exp(-distances / (2 * (fraction * width) ** 2))
    layer1 = _learn_layer(
        corners[:, None], window, architecture.filters1, size, 1, image_count, config, prior1
    )
    # Layer 1's subspaces keep their order and change little, so layer 2's statistics stay valid.
    filters = to_tensor(layer1.filters, patches.device)
    responses = functional.conv3d(patches[:, None], filters, stride=dilation)
    activations = pool_subspaces(responses.movedim(1, -1), size).movedim(-1, 1)
    window = torch.ones_like(activations[0, 0])
    layer2 = _learn_layer(
        activations, window, architecture.filters2, size, dilation, image_count, config, prior2
    )
    return Network(layer1, layer2, fraction)


def _learn_layer(
    patches: Tensor,
    window: Tensor,
    filter_count: int,
    subspace_size: int,
    dilation: int,
    image_count: int,
    config: TrainingConfig,
    prior: SufficientStatistics | None,
) -> Layer:
    """Learns `filter_count` filters for `patches` (count, channels, k, j, i) under `window` (k, j, i)."""
    window, device = window.expand(patches.shape[1:]).flatten(), patches.device
    mean = window.square() / window.square().sum()
    centering = (torch.eye(len(window), device=device) - mean[:, None]) * window
    samples = patches.flatten(1) @ centering
    # Without contrast normalization the few strongest edges would dominate.
    norms = samples.norm(dim=1, keepdim=True)
    samples = samples / (norms + config.norm_offset * norms.mean() + 1e-12)
    covariance = samples.T @ samples / len(samples)
    if prior is None:
        whitening = compute_whitening(covariance, filter_count, config.variance_floor)
        gaussian = np.random.default_rng(0).standard_normal((filter_count, filter_count))
        start = to_tensor(np.linalg.qr(gaussian)[0], device)
        fraction, scatters = 0.0, start.new_zeros(filter_count // subspace_size, filter_count, filter_count)
        weights, losses = fit_subspaces(samples @ whitening.T, start, subspace_size, config)
    else:
        image_count += prior.image_count
        fraction = max(prior.image_count / image_count, config.min_prior_fraction)
        covariance = covariance.lerp(to_tensor(prior.covariance, device), fraction)
        whitening = compute_whitening(covariance, filter_count, config.variance_floor)
        start, scatters = _change_basis(prior, whitening)
        weights, losses = fit_subspaces(
            samples @ whitening.T, start, subspace_size, config, scatters, fraction
        )
    unmixing = weights @ whitening
    scatters = _compute_scatters(samples @ unmixing.T, subspace_size).lerp(
        weights @ scatters @ weights.T, fraction
    )
    statistics = SufficientStatistics(image_count, *map(to_array, (covariance, unmixing, scatters)))
    filters = (unmixing @ centering.T).view(filter_count, *patches.shape[1:])
    return Layer(to_array(filters), subspace_size, dilation, to_array(losses), statistics)


def _compute_scatters(responses: Tensor, subspace_size: int) -> Tensor:
    """Returns, for each subspace j, the mean of y y' / p_j(y) over the `responses` y (count, filters).

    As p <= (p² / p_j + p_j) / 2, this bounds their objective under any other filters by a quadratic.
    """
    activations = pool_subspaces(responses, subspace_size).clamp(min=1e-2)
    return (responses.T / activations.T[:, None]) @ responses / len(responses)


def _change_basis(prior: SufficientStatistics, whitening: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the weights nearest to the filters of `prior`, and its scatters, under a new `whitening`."""
    unmixing, scatters = (to_tensor(a, whitening.device) for a in (prior.unmixing, prior.scatters))
    # The filters span principal axes, so the pseudo-inverse best reconstructs a patch from its responses.
    to_whitened = whitening @ torch.linalg.pinv(unmixing)
    start = orthonormalize_rows(unmixing @ torch.linalg.pinv(whitening))
    return start, to_whitened @ scatters @ to_whitened.T
