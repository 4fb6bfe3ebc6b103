"""Draws the method page's picture of the learned filters: `python docs/filters.py`."""

from pathlib import Path

import matplotlib.pyplot as plt

import isareg
from isareg.demo.pair import get_brain_path

layer = isareg.features(get_brain_path()).model.networks[0].layer1
figure = plt.figure(figsize=(9, 2.6), layout="constrained")
subspaces = layer.filters.reshape(-1, layer.subspace_size, *layer.filters.shape[2:])
for index, (subfigure, filters) in enumerate(
    zip(figure.subfigures(1, len(subspaces), wspace=0.15), subspaces, strict=True), 1
):
    subfigure.suptitle(f"subspace {index}", fontsize=10)
    for panels, weights in zip(subfigure.subplots(3, len(filters)).T, filters, strict=True):
        for axis, panel in enumerate(panels):
            section, limit = weights.take(len(weights) // 2, axis), abs(weights).max()
            panel.imshow(section, cmap="gray", vmin=-limit, vmax=limit)
            panel.axis("off")
figure.savefig(Path(__file__).parent / "images/filters.png", dpi=90)
