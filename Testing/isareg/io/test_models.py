from pathlib import Path

import numpy as np
import pytest

from isareg import IsaregError
from isareg.data.model import Architecture, Layer, Model, Network
from isareg.io.models import read_model, serialize_model, write_model

FILTERS = "model.networks.0.layer1.filters"
STORED_DIRECTORY = Path(__file__).parents[2] / "stored"


@pytest.fixture
def model():
    rng = np.random.default_rng(0)

    def create_layer(channels, dilation):
        return Layer(rng.random((8, channels, 3, 3, 3), np.float32), 2, dilation, rng.random(5))

    return Model(tuple(Network(create_layer(1, 1), create_layer(4, 2)) for _ in range(2)))


@pytest.fixture
def path(tmp_path, model):
    write_model(model, tmp_path / "a.npz")
    return tmp_path / "a.npz"


def test_a_model_survives_a_round_trip(path, model):
    assert repr(read_model(path)) == repr(model)
    np.testing.assert_array_equal(
        np.load(path, allow_pickle=False)[FILTERS], model.networks[0].layer1.filters
    )


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("format_version", 3, "newer isareg"),
        (FILTERS, np.array([{"pickled": 1}]), "damaged"),
        (FILTERS, np.full((8, 1, 3, 3, 3), np.nan), "damaged"),
        (FILTERS, np.ones((6, 1, 3, 3, 3)), "damaged"),
        (FILTERS, "text", "damaged"),
        ("model.networks.1.layer2.subspace_size", 0, "damaged"),
        ("model.networks.0.window", np.nan, "damaged"),
    ],
)
def test_invalid_contents_are_rejected(path, name, value, cause):
    np.savez(path, **dict(np.load(path)) | {name: value})
    with pytest.raises(IsaregError, match=rf"a\.npz: .*{cause}"):
        read_model(path)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:0], lambda b: b[: len(b) // 2], lambda b: b[:600] + bytes(8) + b[608:]]
)
def test_damaged_bytes_are_rejected(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(IsaregError, match="damaged"):
        read_model(path)


@pytest.mark.parametrize(("version", "window"), [(1, 0.28), (2, 0.25)])
def test_a_model_of_a_released_format_opens_whole(version, window):
    path = STORED_DIRECTORY / f"model-format-{version}.npz"
    model, stored = read_model(path), dict(np.load(path))
    assert stored["format_version"] == version
    (network,) = model.networks
    assert network.architecture == Architecture(3, 5, 4, 4, 2)
    assert network.window == window
    assert network.layer2.experience.image_count == 2
    expected = {"model.networks.0.window": window} | stored | {"format_version": 2}
    np.testing.assert_equal(serialize_model(model), expected)


@pytest.mark.parametrize("key", ["0.window", "0.layer1.losses", "0.layer2.experience.scatters"])
def test_a_missing_key_is_not_read_as_a_default(key, tmp_path):
    arrays = dict(np.load(STORED_DIRECTORY / "model-format-2.npz"))
    del arrays[f"model.networks.{key}"]
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(IsaregError, match="damaged"):
        read_model(tmp_path / "a.npz")


def test_another_kind_of_npz_is_rejected(path):
    np.savez(path, weights=np.ones(3))
    with pytest.raises(IsaregError, match="not an isareg model"):
        read_model(path)
