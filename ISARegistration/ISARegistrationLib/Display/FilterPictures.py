"""Renders the learned filters as images."""

from __future__ import annotations

import numpy as np

from isareg.data.grid import Array
from isareg.data.model import Layer

_SIDE_PIXELS = 40


def renderFilters(layer: Layer) -> list[Array]:
    """Return one uint8 image (rows, columns) per subspace of `layer`, with its filters side by side."""
    return [_renderSubspace(group) for group in np.split(layer.filters, layer.subspace_count)]


def _renderSubspace(filters: Array) -> Array:
    """Slice `filters` (N, channels, k, j, i) at the channel and plane of largest variance."""
    channels = range(filters.shape[1])
    planes = [plane for c in channels for axis in (1, 2, 3) for plane in np.moveaxis(filters[:, c], axis, 0)]
    plane = max(planes, key=lambda plane: float(plane.var(axis=(1, 2)).sum()))
    grey = 127.5 + 127.5 * plane / max(float(np.abs(plane).max()), 1e-12)
    zoom = max(_SIDE_PIXELS // plane.shape[-1], 1)
    tiles = np.pad(
        grey.repeat(zoom, axis=1).repeat(zoom, axis=2), ((0, 0), (0, 0), (0, 1)), constant_values=255
    )
    return np.hstack(list(tiles))[:, :-1].astype(np.uint8)
