"""The points and labels that steer a registration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import slicer

from isareg.errors import IsaregError
from isareg.metrics.landmarks import normalize_name
from isareg.metrics.volumes import measure_label_volumes
from ISARegistrationLib.Runtime.Job import Job, Steps
from ISARegistrationLib.Scene.GuidePoints import GuidePair, GuidePoints
from ISARegistrationLib.Scene.GuideRecord import GuideRecord
from ISARegistrationLib.Scene.Keys import SIDES
from ISARegistrationLib.Tasks import Evaluation
from ISARegistrationLib.Tasks.Evaluation import NodePair
from ISARegistrationLib.Tasks.Export import exportPoints, exportVolume
from ISARegistrationLib.Tasks.LabelMatching import LabelKey, MatchedLabels
from ISARegistrationLib.Translation import _


@dataclass(frozen=True)
class ExportedGuides:
    """The engine's `arguments`, the rows for the result's settings, and the `record` for its transform."""

    arguments: list[str]
    settings: dict[str, str]
    record: GuideRecord


@dataclass(frozen=True)
class Guides:
    """`points` and `labels` each hold the template's node, then the subject's.

    `segments` are the names or label values that guide. Empty means all that both `labels` have.
    """

    points: NodePair = (None, None)
    labels: NodePair = (None, None)
    segments: Sequence[LabelKey] = ()

    @property
    def nodes(self) -> list[slicer.vtkMRMLNode]:
        return list(filter(None, (*self.points, *self.labels)))

    @property
    def isEmpty(self) -> bool:
        return not (all(self.labels) or self._getAcceptedPairs())

    def getValidationError(self) -> str:
        """Return why these guides cannot be exported, or ""."""
        if error := Evaluation.getAnnotationTypeError(self.labels, self.points, "points"):
            return error
        if any(any(pair) != all(pair) for pair in (self.points, self.labels)):
            return _("Select guides for both volumes, or for neither.")
        if not isinstance(self.segments, list | tuple):
            return _("segments must be a list of segment names or label values.")
        return GuidePoints(*self.points).getValidationError() if all(self.points) else ""

    def exportFiles(self, job: Job) -> Steps[ExportedGuides]:
        """Write the accepted pairs of points and the guiding labels into the directory of `job`."""
        arguments, settings, labels = [], {}, []
        if pairs := self._getAcceptedPairs():
            names = [pair.name for pair in pairs]
            settings[_("Guide points")] = str(len(pairs))
            for side, node in zip(SIDES, self.points, strict=True):
                indices = [getattr(pair, f"{side}Index") for pair in pairs]
                path = exportPoints(job, f"{side}-guides", node, indices, names)
                arguments.append(f"--{side}-guide-landmarks={path}")
        if all(self.labels):
            yield
            matched = MatchedLabels(self.labels)
            namesByKey = self._selectLabels(matched)
            settings[_("Guide segments")] = ", ".join(namesByKey.values())
            images = [matched.createImage(index, keys=namesByKey) for index in range(len(SIDES))]
            volumes = measure_label_volumes(images[0])
            labels = [
                (name, volumes[value])
                for key, name in namesByKey.items()
                if (value := matched.getValue(key)) in volumes
            ]
            for side, node, image in zip(SIDES, self.labels, images, strict=True):
                yield
                arguments.append(f"--{side}-guide-labels={exportVolume(job, f'{side}-guides', node, image)}")
        points = tuple(pair.templatePoint for pair in pairs)
        record = GuideRecord(points, tuple(labels), tuple(filter(None, self.labels)))
        return ExportedGuides(arguments, settings, record)

    def _getAcceptedPairs(self) -> list[GuidePair]:
        return GuidePoints(*self.points).getAcceptedPairs() if all(self.points) else []

    def _selectLabels(self, matched: MatchedLabels) -> dict[LabelKey, str]:
        """Return the names of the guiding labels by their keys in `matched`."""
        Evaluation.requireCommonLabel(matched, self.labels)
        names = matched.getCommonNames()
        keys = {normalize_name(name): key for key, name in names.items()} | {str(key): key for key in names}
        for segment in self.segments:
            if normalize_name(str(segment)) not in keys:
                message = _("{0} and {1} do not both have the segment {segment}.")
                raise IsaregError(message.format(*(node.GetName() for node in self.labels), segment=segment))
        selectedKeys = [keys[normalize_name(str(segment))] for segment in self.segments]
        return {key: names[key] for key in selectedKeys or names}
