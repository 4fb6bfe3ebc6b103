"""Converts a script's keyword arguments to options and requests."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import slicer

from isareg.errors import IsaregError
from isareg.options import Options
from ISARegistrationLib.Labels import Mask
from ISARegistrationLib.Tasks.Request import Request
from ISARegistrationLib.Translation import _


def createOptions(**settings: Any) -> Options:
    _rejectUnknownSettings(settings, Options)
    return Options(**settings)


def createRequest(
    template: slicer.vtkMRMLVolumeNode, subject: slicer.vtkMRMLVolumeNode, **settings: Any
) -> Request:
    _rejectUnknownSettings(settings, Request, Options)
    options = createOptions(**{f.name: settings.pop(f.name) for f in fields(Options) if f.name in settings})
    for name in ("templateMask", "subjectMask"):
        if settings.get(name) is not None and not isinstance(settings[name], Mask):
            settings[name] = Mask(settings[name])
    return Request(template, subject, **{"options": options, **settings})


def _rejectUnknownSettings(names: Iterable[str], *dataclasses: type[Options | Request]) -> None:
    knownNames = [field.name for dataclass in dataclasses for field in fields(dataclass)]
    for name in names:
        if name not in knownNames:
            message = _("Unknown setting {name}: choose from {choices}.")
            raise IsaregError(message.format(name=name, choices=", ".join(knownNames)))
