"""The convolutions compute the network's formula."""

import numpy as np
import pytest
import torch

from isareg.core.config import DEFAULT_CONFIG, ChunkConfig, Config
from isareg.core.isa.algorithm import pool_subspaces
from isareg.core.isa.learning import learn_model
from isareg.core.isa.network import IsaExtractor, truncate_filter_basis
from isareg.core.isa.patches import sample_patches
from isareg.core.runtime.tensors import to_array, to_tensor
from isareg.data.model import Architecture, Layer, Network
from phantoms import CPU, create_brain_volume

TRAINING = DEFAULT_CONFIG.training


@pytest.fixture(scope="module")
def volume():
    return create_brain_volume(2)


@pytest.mark.parametrize("architecture", [Architecture(), Architecture(3, 9, 9, 6, 3)])
def test_dense_maps_equal_the_formula_patch_by_patch(volume, architecture):
    network = learn_model([volume], TRAINING, architecture).networks[0]
    voxels, size = to_array(volume.values[0]), architecture.subspace_size
    maps = [
        to_array(pool_subspaces(r, size))
        for r in IsaExtractor(network, volume.tap_spacing, CPU, 2, DEFAULT_CONFIG).extract_features(
            volume.values[0]
        )
    ]

    def compute_activations(layer, patch):
        responses = layer.filters.reshape(len(layer.filters), -1) @ patch.ravel()
        return np.sqrt(np.square(responses).reshape(-1, size).sum(1))

    def compute_layer1(centre):
        radius = architecture.patch1 // 2
        return compute_activations(
            network.layer1, voxels[tuple(slice(c - radius, c + radius + 1) for c in centre)]
        )

    for centre in np.random.default_rng(0).integers(25, 55, (10, 3)):
        positions = centre + architecture.dilation * (np.argwhere(np.ones((3, 3, 3))) - 1)
        layer2 = compute_activations(
            network.layer2, np.array([compute_layer1(position) for position in positions]).T
        )
        np.testing.assert_allclose(maps[0][tuple(centre)], compute_layer1(centre), rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(maps[1][tuple(centre)], layer2, rtol=1e-3, atol=1e-3)


def test_thick_slices_respond_as_their_interpolated_volume_does(volume):
    network = learn_model([volume], TRAINING).networks[0]
    thick = volume.values[0, 20:50:3, 30:50, 30:50]
    filled = torch.nn.functional.interpolate(
        thick[None, None], (28, 20, 20), mode="trilinear", align_corners=True
    )
    direct = IsaExtractor(network, np.array([1 / 3, 1, 1]), CPU, 1, DEFAULT_CONFIG).extract_features(thick)[0]
    expected = IsaExtractor(network, np.ones(3), CPU, 1, DEFAULT_CONFIG).extract_features(filled[0, 0])[0][
        ::3
    ]
    torch.testing.assert_close(direct, expected, atol=1e-3, rtol=1e-3)


def test_a_truncated_basis_keeps_the_directions_with_most_of_the_energy(volume):
    network = learn_model([volume], TRAINING).networks[0]
    patches = to_array(sample_patches(volume, 0, 5, 2000, TRAINING).flatten(1))

    def compute_retained_energy(fraction):
        filters = truncate_filter_basis(network, fraction).layer1.filters.reshape(-1, 125)
        return len(filters), np.square(patches @ np.linalg.qr(filters.T)[0]).sum()

    (all_count, total_energy), (count, retained_energy) = (
        compute_retained_energy(1),
        compute_retained_energy(0.66),
    )
    assert (all_count, count) == (12, 8)
    assert retained_energy > 0.9 * total_energy


@pytest.mark.parametrize(("count", "width"), [(8, 9), (8, 10), (6, 1), (12, 9)])
def test_responses_are_a_plain_convolution_with_the_edges_repeated(count, width):
    random = np.random.default_rng(0)
    filters, volume = (to_tensor(random.normal(size=s), CPU) for s in ((count, 1, 5, 5, 5), (7, 6, width)))
    layer = Layer(to_array(filters), 1, 1, np.zeros(1))
    actual = IsaExtractor(Network(layer, layer, 0.25), np.ones(3), CPU, 1, DEFAULT_CONFIG).extract_features(
        volume
    )[0]
    padded = torch.nn.functional.pad(volume[None], [2] * 6, mode="replicate")
    torch.testing.assert_close(actual, torch.conv3d(padded, filters).movedim(0, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("strides", [(2, 2, 2), (1, 2, 2), (2, 1, 1)])
@pytest.mark.parametrize("layer_count", [1, 2])
def test_strided_responses_are_a_subsample_of_all_responses(volume, strides, layer_count):
    network, values = learn_model([volume], TRAINING).networks[0], volume.values[0, 30:47, 30:50, 30:53]
    config = Config(chunks=ChunkConfig(convolution_voxels=3000))
    extractor = IsaExtractor(network, np.array([0.4, 1, 1]), CPU, layer_count, config)
    k, j, i = (slice(None, None, stride) for stride in strides)
    expected = [responses[k, j, i] for responses in extractor.extract_features(values)]
    torch.testing.assert_close(extractor.extract_features(values, strides=strides), expected)
