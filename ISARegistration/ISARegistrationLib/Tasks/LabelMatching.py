"""Matches the labels of several segmentations and label maps, and gives each label one value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import SimpleITK as sitk
import slicer

from isareg.data.grid import Grid
from isareg.errors import IsaregError
from isareg.metrics.landmarks import normalize_name
from isareg.spatial.resampling import expand_grid
from ISARegistrationLib import Labels
from ISARegistrationLib.Translation import _

type LabelKey = str | int


class MatchedLabels:
    """The labels of `nodes`, matched by segment name if all are segmentations, and otherwise by value.

    Raises IsaregError if two labels of one node have the same key.
    """

    def __init__(self, nodes: Sequence[slicer.vtkMRMLNode]) -> None:
        self._nodes = nodes
        self._isMatchedByName = all(node.IsA("vtkMRMLSegmentationNode") for node in nodes)
        self.layersByNode = [Labels.getLayers(node) for node in nodes]
        self.labelsByNode = list(map(self._indexLabels, nodes, self.layersByNode))
        self._firstOccurrences: dict[LabelKey, tuple[slicer.vtkMRMLNode, Labels.Label]] = {}
        for node, labels in zip(nodes, self.labelsByNode, strict=True):
            for key, label in labels.items():
                self._firstOccurrences.setdefault(key, (node, label))
        self._values = assignValues({key: label for key, (_node, label) in self._firstOccurrences.items()})

    def getKey(self, label: Labels.Label) -> LabelKey:
        return normalize_name(label.name) if self._isMatchedByName else label.value

    def createSegments(self) -> dict[int, slicer.vtkSegment]:
        """Return an empty segment for each value, named and coloured as in the first node that has it."""
        return {
            self._values[key]: Labels.createSegment(node, label)
            for key, (node, label) in self._firstOccurrences.items()
        }

    def getValue(self, key: LabelKey) -> int:
        """Return the value of the label `key` in the images of `createImage`."""
        return self._values[key]

    def getCommonNames(self) -> dict[LabelKey, str]:
        """Return the name, in the first node, of each label that all nodes have."""
        first, *others = self.labelsByNode
        return {key: label.name for key, label in first.items() if all(key in labels for labels in others)}

    def createImage(
        self, nodeIndex: int, grid: Grid | None = None, keys: Collection[LabelKey] | None = None
    ) -> sitk.Image:
        """Merge the labels `keys`, or all labels, of one node on `grid`, or else on their own lattice.

        Raises IsaregError if the node is empty or those labels overlap.
        """
        layers, name = self.layersByNode[nodeIndex], self._nodes[nodeIndex].GetName()
        if not self.labelsByNode[nodeIndex]:
            raise IsaregError(_("{name} has no labelled voxel.").format(name=name))
        if grid is None:
            grid, *otherGrids = (Grid.from_image(layer.image) for layer in layers)
            for otherGrid in otherGrids:
                grid = expand_grid(grid, otherGrid.corners)
        voxels = np.zeros(grid.shape, np.int32)
        for layer in layers:
            layerKeys = {label.value: self.getKey(label) for label in layer.labels}
            changes = {
                value: self._values[key] if keys is None or key in keys else 0
                for value, key in layerKeys.items()
            }
            relabelled = Labels.Layer(sitk.ChangeLabel(sitk.Cast(layer.image, sitk.sitkInt32), changes), [])
            layerVoxels = relabelled.resampleToGrid(grid)
            if voxels[layerVoxels != 0].any():
                message = _("The segments of {name} overlap, but each voxel must have one label here.")
                raise IsaregError(message.format(name=name))
            voxels += layerVoxels
        return grid.to_image(voxels)

    def _indexLabels(
        self, node: slicer.vtkMRMLNode, layers: list[Labels.Layer]
    ) -> dict[LabelKey, Labels.Label]:
        labels = [label for layer in layers for label in layer.labels]
        keyCounts = Counter(map(self.getKey, labels))
        if duplicates := [label.name for label in labels if keyCounts[self.getKey(label)] > 1]:
            message = _("{name} cannot be paired: the segments {segments} have the same name or label value.")
            raise IsaregError(message.format(name=node.GetName(), segments=", ".join(duplicates)))
        return {self.getKey(label): label for label in labels}


def assignValues(labels: dict[LabelKey, Labels.Label]) -> dict[LabelKey, int]:
    """Return a distinct value for each key of `labels`: the label's own, unless two of those are equal."""
    values = {key: label.value for key, label in labels.items()}
    if len(set(values.values())) < len(values):  # each layer numbers its segments from 1
        return {key: value for value, key in enumerate(labels, 1)}
    return values
