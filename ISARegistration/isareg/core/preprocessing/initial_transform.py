"""Initial transforms of any kind."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import torch

from isareg.core.config import Config
from isareg.core.ops.displacement import convert_to_steps, finalize_transform
from isareg.data.grid import Array, Grid, transform_points
from isareg.data.mapping import Field, Mapping
from isareg.data.scan import Scan
from isareg.errors import IsaregError
from isareg.spatial.composition import map_points
from isareg.spatial.domain import restrict_to_domain


class InitialTransform:
    """A linear `transform` initializes the optimizer. Any other resamples the subject beforehand."""

    def __init__(self, transform: sitk.Transform | None) -> None:
        self.is_given = transform is not None
        self._nonlinear = None if transform is None or transform.IsLinear() else transform
        self.is_linear = self._nonlinear is None
        self.matrix = np.eye(4)
        if transform is not None and self._nonlinear is None:
            origin, *axes = map_points(transform, np.vstack([np.zeros(3), np.eye(3)]))
            self.matrix[:3] = np.column_stack([*(axis - origin for axis in axes), origin])
            if not abs(np.linalg.det(self.matrix)) > 1e-12:
                raise IsaregError("The initial transform flattens the volume, so it has no inverse.")

    def resample_subject(self, subject: Scan, template: Grid) -> Scan:
        """Returns `subject` through the non-linear transform, around `template`, masked to its coverage."""
        if self._nonlinear is None:
            return subject
        grid = template.pad(np.array(template.shape) // 8)
        reference = grid.to_image(np.zeros(grid.shape, np.uint8))
        images = tuple(
            sitk.Resample(image, reference, self._nonlinear, sitk.sitkLinear, 0, sitk.sitkFloat32, True)
            for image in subject.images
        )
        source = Grid.from_image(subject.images[0])
        mask = source.to_image(np.ones(source.shape, np.uint8)) if subject.mask is None else subject.mask != 0
        mask = sitk.Resample(mask, reference, restrict_to_domain(self._nonlinear), sitk.sitkNearestNeighbor)
        return Scan(subject.name, images, mask)

    def map_to_subject(self, points: Array) -> Array:
        """Maps `points` (count, 3) of the resampled subject to the subject itself."""
        return points if self._nonlinear is None or len(points) == 0 else map_points(self._nonlinear, points)

    def compose_with(self, mapping: Mapping, template: Grid, device: torch.device, config: Config) -> Mapping:
        """Converts `mapping`, into the resampled subject, to one matrix and one field into the subject."""
        if self._nonlinear is None:
            return mapping
        stride = 2 if template.voxel_count > config.finalization.composition_voxel_budget else 1
        grid = template.with_spacing(np.maximum(template.spacing, template.spacing.min() * stride))
        sampler = sitk.TransformToDisplacementFieldFilter()
        sampler.SetReferenceImage(grid.to_image(np.zeros(grid.shape, np.uint8)))
        composite = sitk.CompositeTransform([self._nonlinear, mapping.to_transform()])
        displacements = sitk.GetArrayFromImage(sampler.Execute(composite))
        points = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))
        # Fitting displacements rather than positions leaves the normal of a single slice unchanged.
        design = np.append(points - grid.centre, np.ones((*grid.shape, 1)), -1).reshape(-1, 4)
        fit = np.linalg.lstsq(design[::11], displacements.reshape(-1, 3)[::11], rcond=1e-9)[0].T
        matrix = np.eye(4)
        matrix[:3] += np.column_stack([fit[:, :3], fit[:, 3] - fit[:, :3] @ grid.centre])
        residuals = transform_points(np.linalg.inv(matrix), points + displacements) - points
        return finalize_transform(matrix, convert_to_steps(Field(residuals, grid), device), grid, config)
