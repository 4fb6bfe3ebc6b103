"""The table that sets the metrics and settings of two results side by side."""

from __future__ import annotations

import slicer

from ISARegistrationLib.Scene import Nodes
from ISARegistrationLib.Scene.Result import Result
from ISARegistrationLib.Translation import _


class ComparisonTable:
    """Owns a temporary table node."""

    def __init__(self) -> None:
        self._node: slicer.vtkMRMLTableNode = None
        self._columns: dict[str, list[str]] = {}

    def getTable(self, result: Result | None, compared: Result | None) -> slicer.vtkMRMLTableNode | None:
        """Return the table of `result`, with a column for `compared` if that is another result."""
        if result is None or compared is None or compared.transform is result.transform:
            self.clear()
            return result.table if result else None
        values = [
            {measure: after for measure, _before, after in r.getTableRows()} for r in (result, compared)
        ]
        measures = list(values[0] | values[1])
        columns = {
            _("Measure"): measures,
            _("This result"): [values[0].get(measure, "") for measure in measures],
            _("Compared"): [values[1].get(measure, "") for measure in measures],
        }
        if not Nodes.isPresent(self._node):
            self._node, self._columns = Nodes.addNode("vtkMRMLTableNode", _("Comparison"), saved=False), {}
        if columns != self._columns:
            self._columns = columns
            Nodes.fillTable(self._node, columns)
        return self._node

    def clear(self) -> None:
        Nodes.removeNodes(self._node)
        self._node = None
