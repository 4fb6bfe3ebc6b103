"""The volumes that a batch, a population template or a model is computed from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import slicer

from ISARegistrationLib.Scene.Validation import getVolumeError
from ISARegistrationLib.Translation import _


@dataclass(frozen=True)
class Cohort:
    """`volumes` are nodes of the scene. `paths` name volume files, directories or CSV tables."""

    volumes: Sequence[slicer.vtkMRMLVolumeNode] = ()
    paths: Sequence[str | Path] = ()

    def getValidationError(self) -> str:
        """Return why this cohort cannot be used, or ""."""
        if isinstance(self.paths, str | os.PathLike) or isinstance(self.volumes, slicer.vtkMRMLNode):
            return _("A cohort's volumes and paths must be lists.")
        if not (self.volumes or self.paths):
            return _("Tick some volumes of the scene, or name a folder or table.")
        return getVolumeError(*self.volumes)
