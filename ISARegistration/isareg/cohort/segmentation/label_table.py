"""The labels of a segmentation: their values, and the names and colours that the atlases give them."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array
from isareg.metrics.volumes import count_label_voxels

_DEFAULT_COLOR = "0.5 0.5 0.5"


@dataclass(eq=False)
class Label:
    """`segment` holds the fields of a .seg.nrrd segment, such as "Name" and "Color", or is empty."""

    value: int
    segment: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.segment.get("Name", "")


class LabelTable:
    """The union of the atlases' labels.

    Slicer numbers segments in the order of their creation, so named segments correspond by name, and only
    others by value. A label keeps its value in the first atlas that has it, unless that is taken.
    """

    def __init__(self) -> None:
        self.labels: list[Label] = []
        self._positions_by_value: dict[int, int] = {}
        self._positions_by_name: dict[tuple[str, int], int] = {}

    def add_atlas(self, label_map: sitk.Image) -> dict[int, int]:
        """Adds the labels of `label_map`. Returns the position in `labels` for each of its nonzero values."""
        segments, positions = _read_segments(label_map), {}
        values = count_label_voxels(sitk.GetArrayViewFromImage(label_map))
        name_counts: Counter[str] = Counter()
        for value in sorted(values):
            segment = segments.get(value, {})
            position = self._positions_by_value.get(value)
            if name := segment.get("Name", "").strip().casefold():
                name_counts[name] += 1  # segments of one atlas may share a name
                key = name, name_counts[name]
                if key not in self._positions_by_name:
                    if position is None or self.labels[position].segment:
                        position = self._append_label(value, reserved_values=set(values))
                    self.labels[position].segment, self._positions_by_name[key] = segment, position
                position = self._positions_by_name[key]
            positions[value] = self._append_label(value, set()) if position is None else position
        return positions

    def create_value_array(self) -> Array:
        """Returns 0 followed by the values of `labels`, in the smallest integer type that holds them."""
        values = np.array([0, *(label.value for label in self.labels)])
        low, high = int(values.min()), int(values.max())
        return values.astype(np.min_scalar_type(min(low, -high - 1) if low else high))

    def set_segment_metadata(self, image: sitk.Image) -> None:
        """Describes `labels` in the metadata of `image` as a .seg.nrrd file does, if any has a name."""
        if not self._positions_by_name:
            return
        extent = " ".join(f"0 {size - 1}" for size in image.GetSize())
        used_ids: set[str] = set()
        for number, label in enumerate(sorted(self.labels, key=lambda label: label.value)):
            fields = {"ID": f"Segment_{label.value}", "Name": f"Label {label.value}", "Color": _DEFAULT_COLOR}
            fields |= label.segment | {"LabelValue": str(label.value), "Layer": "0", "Extent": extent}
            while fields["ID"] in used_ids:
                fields["ID"] += f"_{label.value}"
            used_ids.add(fields["ID"])
            for key, text in fields.items():
                # SimpleITK returns undecodable bytes as surrogates, but does not accept them.
                image.SetMetaData(f"Segment{number}_{key}", text.encode(errors="replace").decode())

    def _append_label(self, value: int, reserved_values: set[int]) -> int:
        """Returns the position of a new label with `value` or, if that is taken, with an unreserved one."""
        if value in self._positions_by_value:
            taken = self._positions_by_value.keys() | reserved_values
            value = next(candidate for candidate in itertools.count(1) if candidate not in taken)
        self._positions_by_value[value] = len(self.labels)
        self.labels.append(Label(value))
        return self._positions_by_value[value]


def _read_segments(label_map: sitk.Image) -> dict[int, dict[str, str]]:
    """Returns the fields of each segment in the metadata of `label_map`, by label value."""
    segments: dict[str, dict[str, str]] = {}
    for key in label_map.GetMetaDataKeys():
        if match := re.fullmatch(r"Segment(\d+)_(\w+)", key):
            segments.setdefault(match[1], {})[match[2]] = label_map.GetMetaData(key)
    return {
        int(fields["LabelValue"]): fields
        for fields in segments.values()
        if re.fullmatch(r"-?\d+", fields.get("LabelValue", ""))
    }
