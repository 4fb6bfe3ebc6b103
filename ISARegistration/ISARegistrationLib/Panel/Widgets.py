"""Small Qt utilities."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import qt
import slicer

from ISARegistrationLib.Translation import _

_FORM_DIRECTORY = Path(__file__).resolve().parents[2] / "Resources" / "UI"
_MAX_VISIBLE_ROWS = 16
_MAX_VISIBLE_LIST_ROWS = 5
SEGMENT_EVENTS = (
    slicer.vtkSegmentation.SegmentAdded,
    slicer.vtkSegmentation.SegmentRemoved,
    slicer.vtkSegmentation.SegmentModified,
)


def loadForm(name: str) -> qt.QWidget:
    """Load Resources/UI/`name`.ui."""
    return slicer.util.loadUI(str(_FORM_DIRECTORY / f"{name}.ui"))


def createTimer(callback: Callable[[], None], repeatMilliseconds: int = 0) -> qt.QTimer:
    """Return a stopped timer. Unless it repeats, it fires once when Slicer is idle, however often started.

    Rendering is paused during `callback`. Otherwise a view renders synchronously at each modification that
    comes more than a frame after the previous one.
    """

    def runCallback() -> None:
        with slicer.util.RenderBlocker():
            callback()

    timer = qt.QTimer()
    timer.setSingleShot(not repeatMilliseconds)
    timer.interval = repeatMilliseconds
    timer.timeout.connect(runCallback)
    return timer


def chooseDirectory(lineEdit: qt.QLineEdit) -> None:
    lineEdit.text = (
        qt.QFileDialog.getExistingDirectory(lineEdit, _("Choose a folder"), lineEdit.text) or lineEdit.text
    )


def parseTypedPath(text: str) -> str:
    """Strip spaces, and the quotes that Windows' "Copy as path" adds."""
    return text.strip().strip('"')


def setOptionalText(label: qt.QLabel, text: str) -> None:
    """Set the text of `label`, and hide it if `text` is empty."""
    label.text = text
    label.visible = bool(text)


def setListItems(widget: qt.QListWidget, texts: Sequence[str]) -> None:
    """Show `texts`, keeping the existing items, and fit the height of `widget`. An empty list is hidden."""
    while widget.count > len(texts):
        widget.takeItem(widget.count - 1)
    widget.addItems([""] * (len(texts) - widget.count))
    for row, text in enumerate(texts):
        widget.item(row).setText(text)
    widget.visible = bool(texts)
    rowCount = min(len(texts), _MAX_VISIBLE_LIST_ROWS)
    widget.setFixedHeight(rowCount * max(widget.sizeHintForRow(0), 0) + 2 * widget.frameWidth)


def hideNodes(selector: slicer.qMRMLNodeComboBox, nodes: Iterable[slicer.vtkMRMLNode]) -> None:
    """Omit exactly `nodes` from the list of `selector`."""
    model, nodeIds = selector.sortFilterProxyModel(), [node.GetID() for node in nodes]
    if list(model.hiddenNodeIDs) != nodeIds:
        model.hiddenNodeIDs = nodeIds


def showTable(
    view: slicer.qMRMLTableView, table: slicer.vtkMRMLTableNode | None, isWide: bool = False
) -> None:
    """Show `table`, and fit the height of `view` to its rows, up to _MAX_VISIBLE_ROWS.

    A table that `isWide` scrolls horizontally. In any other, the first column takes the remaining width.
    """
    if view.mrmlTableNode() is not table:
        view.setMRMLTableNode(table)
    view.visible = table is not None
    if table is None:
        return
    view.verticalHeader().visible = view.wordWrap = False
    view.textElideMode = qt.Qt.ElideMiddle  # a measure ends in its label's name and the mark for guides
    view.verticalHeader().defaultSectionSize = view.fontMetrics().height() + 5
    view.horizontalHeader().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
    height = min(table.GetNumberOfRows(), _MAX_VISIBLE_ROWS) * view.verticalHeader().defaultSectionSize
    if isWide:
        view.horizontalScrollBarPolicy = qt.Qt.ScrollBarAlwaysOn
        height += view.horizontalScrollBar().sizeHint.height()
    else:
        view.horizontalHeader().setSectionResizeMode(0, qt.QHeaderView.Stretch)
    view.setFixedHeight(height + view.horizontalHeader().sizeHint.height() + 2 * view.frameWidth)
