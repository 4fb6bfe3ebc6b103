"""`isareg.estimate_uncertainty`: where a transform between two volumes is probably wrong, and by how much."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

from isareg.api.torch_import import import_torch_in_background
from isareg.data.grid import Grid
from isareg.data.model import Model
from isareg.data.scan import Scan
from isareg.io.array_export import create_exporter
from isareg.io.images import ImageSource, read_scan
from isareg.io.models import load_model
from isareg.io.paths import FilePath
from isareg.io.transforms import TransformSource, read_transform
from isareg.metrics.error_regions import ErrorRegion, find_error_regions
from isareg.options import Device, Options
from isareg.spatial.composition import map_points
from isareg.spatial.domain import contains_points
from isareg.spatial.planar import match_image_dimension
from isareg.spatial.resampling import resample_image

if TYPE_CHECKING:
    from isareg.core.resampled_pair import WorkingPair

_REGION_COUNT = 10


@dataclass(frozen=True, eq=False)
class RegisteredPair:
    """Two scans with the 3D `transform` from the template's points to the subject's."""

    template: Scan
    subject: Scan
    transform: sitk.Transform
    model: Model | None
    device: str

    def run_on_device[Result](self, job: Callable[[WorkingPair], Result]) -> Result:
        """Returns the result of `job` for the working volumes, on `device` or else on the CPU."""
        from isareg.core.resampled_pair import create_working_pair
        from isareg.core.runtime.devices import DeviceRunner

        return DeviceRunner(self.device).run(
            lambda device: job(create_working_pair(self.template, self.subject, self.model, device))
        )

    def estimate_errors(self) -> sitk.Image:
        """Returns the estimated error in millimetres, on a coarse 3D grid over the template's foreground."""
        from isareg.core.uncertainty import estimate_errors

        return self.run_on_device(lambda pair: estimate_errors(pair, self.transform))

    def compute_mismatch(self) -> sitk.Image:
        """Returns `Registration.mismatch` for `transform`."""
        from isareg.core.uncertainty import compute_mismatch_map

        mismatch = self.run_on_device(lambda pair: compute_mismatch_map(pair, self.transform))
        return match_image_dimension(mismatch, self.template.images[0])

    def list_error_regions(self, errors: sitk.Image) -> list[ErrorRegion]:
        """Returns the worst regions of `estimate_errors`' result `errors`, except outside the subject."""
        regions = find_error_regions(
            sitk.GetArrayFromImage(errors), Grid.from_image(errors), 3 * _REGION_COUNT
        )
        points = map_points(self.transform, np.array([region.point for region in regions]))
        is_covered = contains_points(Grid.from_image(self.subject.images[0]), points)
        return list(itertools.compress(regions, is_covered))[:_REGION_COUNT]

    def resample_to_template(self, errors: sitk.Image) -> sitk.Image:
        """Returns the result `errors` of `estimate_errors` on the template's own grid."""
        template = self.template.images[0]
        return match_image_dimension(resample_image(errors, Grid.from_image(template), fill=0), template)


def read_registered_pair(
    volumes: tuple[ImageSource, ImageSource],
    transform: TransformSource,
    model: Model | FilePath | None,
    device: Device,
    masks: tuple[ImageSource | None, ImageSource | None] = (None, None),
) -> RegisteredPair:
    """Reads the inputs. `volumes` and `masks` hold the template's and then the subject's."""
    device = Options(device=device).device
    with import_torch_in_background():
        template, subject = map(read_scan, volumes, masks, ("template", "subject"))
        return RegisteredPair(template, subject, read_transform(transform), load_model(model), device)


def estimate_uncertainty(
    template: ImageSource,
    subject: ImageSource,
    transform: TransformSource,
    *,
    template_mask: ImageSource | None = None,
    subject_mask: ImageSource | None = None,
    model: Model | FilePath | None = None,
    device: Device = Options.device,
) -> Any:
    """Returns the estimated error of `transform` in millimetres, as an image on the template's grid.

    `transform` maps template points to subject points, and may come from any program. The image is 0 in the
    template's background and outside `template_mask`. Without `model`, it is learned from the pair.
    """
    pair = read_registered_pair((template, subject), transform, model, device, (template_mask, subject_mask))
    export_image = create_exporter(pair.template.images[0], subject, template)
    return export_image(pair.resample_to_template(pair.estimate_errors()))
