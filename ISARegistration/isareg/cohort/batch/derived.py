"""The optional outputs of a batch. They depend only on the transform, so a finished batch can add them."""

from __future__ import annotations

from dataclasses import dataclass

import SimpleITK as sitk

from isareg.api.inversion import invert_chain
from isareg.io.transforms import read_transform
from isareg.options import Options
from isareg.spatial.composition import compose_transforms, decompose_transform
from isareg.spatial.planar import flatten_transform

INVERSE_NAME, VOLUME_CHANGE_NAME = "inverse.h5", "volume-change.csv"


@dataclass(frozen=True)
class DerivedOutputs:
    """The optional outputs that were requested. `exclude_affine` applies to `log_jacobian`."""

    inverse: bool = False
    log_jacobian: bool = False
    exclude_affine: bool = False
    volume_change: bool = False

    def get_log_jacobian_name(self, suffix: str) -> str:
        """The two kinds of map differ in name, so that one is never reused as the other."""
        return f"log-jacobian{'-nonlinear' * self.exclude_affine}{suffix}"

    def list_file_names(self, suffix: str) -> list[str]:
        """Returns the names of the requested files. `suffix` is that of the batch's volumes."""
        requests = {
            INVERSE_NAME: self.inverse,
            self.get_log_jacobian_name(suffix): self.log_jacobian,
            VOLUME_CHANGE_NAME: self.volume_change,
        }
        return [name for name, is_requested in requests.items() if is_requested]


def invert_registration(transform: sitk.Transform, options: Options) -> sitk.Transform:
    """Returns the inverse of `transform`, the 2D or 3D result of a registration with `options`."""
    parts = invert_chain(decompose_transform(read_transform(transform)), options.device)
    return compose_transforms([*map(flatten_transform, parts)] if transform.GetDimension() == 2 else parts)
