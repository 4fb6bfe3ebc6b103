"""Shows the learned filters in a list widget."""

from __future__ import annotations

import qt

from isareg.data.grid import Array
from isareg.data.model import Layer
from ISARegistrationLib.Display import FilterPictures


def fillGallery(gallery: qt.QListWidget, layer: Layer) -> None:
    """Replace the items of `gallery` with one icon per subspace of `layer`."""
    gallery.clear()
    for number, image in enumerate(FilterPictures.renderFilters(layer), 1):
        pixmap = _createPixmap(image)
        gallery.iconSize = pixmap.size()
        gallery.addItem(qt.QListWidgetItem(qt.QIcon(pixmap), str(number)))


def _createPixmap(grey: Array) -> qt.QPixmap:
    rows, columns = grey.shape
    pixmap = qt.QPixmap()
    pixmap.loadFromData(qt.QByteArray(f"P5 {columns} {rows} 255\n".encode() + grey.tobytes()), "PGM")
    return pixmap
