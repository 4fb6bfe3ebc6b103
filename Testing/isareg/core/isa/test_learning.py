"""The filters that are learned from volumes."""

from dataclasses import replace

import numpy as np

from isareg.core.config import (
    DEFAULT_CONFIG,
    Config,
)
from isareg.core.isa import training
from isareg.core.isa.learning import learn_model
from isareg.data.model import Architecture
from phantoms import create_brain_volume, create_scan, load_brain

TRAINING = DEFAULT_CONFIG.training


def test_filters_ignore_brightness_and_share_an_orientation_within_a_subspace():
    volume = create_brain_volume(2)
    filters = learn_model([volume], TRAINING).networks[0].layer1.filters[:, 0]
    np.testing.assert_allclose(filters.sum((1, 2, 3)), 0, atol=1e-3)
    derivatives = np.stack(np.gradient(filters, axis=(1, 2, 3)), 1).reshape(12, 3, -1)
    tensors = derivatives @ derivatives.transpose(0, 2, 1)
    tensors -= np.eye(3) * tensors.trace(axis1=1, axis2=2)[:, None, None] / 3
    orientations = tensors.reshape(12, 9) / np.linalg.norm(tensors, axis=(1, 2))[:, None]
    similarities, same_subspace = orientations @ orientations.T, np.kron(np.eye(6), np.ones((2, 2))) > 0
    assert (
        similarities[same_subspace & ~np.eye(12, dtype=bool)].mean()
        > similarities[~same_subspace].mean() + 0.3
    )


def test_the_patch_count_does_not_grow_with_the_cohort(monkeypatch):
    config = replace(TRAINING, patch_count=200, cohort_patch_count=400)
    monkeypatch.setattr(training, "DEFAULT_CONFIG", Config(training=config))
    monkeypatch.setattr(training, "learn_network", lambda patches, *_: len(patches))
    scan = create_scan(load_brain(8))
    patch_counts = [
        training.learn_networks([lambda: scan] * scan_count, [Architecture()], "cpu", 1, lambda _: None)[0]
        for scan_count in (1, 2, 10)
    ]
    assert patch_counts == [200, 400, 400]
