"""A coarse real brain, the same brain under a known warp, and the error of registering the two."""

from functools import cache

import numpy as np
import SimpleITK as sitk
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from isareg.core.config import DEFAULT_CONFIG
from isareg.core.isa.learning import learn_model
from isareg.core.ops.filtering import blur_volume
from isareg.core.pipeline import Registrar
from isareg.core.preprocessing.canonicalization import create_working_volume
from isareg.core.pyramid.pyramid import Pyramid
from isareg.core.runtime.tensors import to_tensor
from isareg.data.grid import Grid, transform_points
from isareg.data.scan import Scan
from isareg.demo.pair import get_brain_path
from isareg.options import Options
from isareg.spatial.composition import map_points
from samples import get_voxels

CPU = torch.device("cpu")
VOXEL_SIZE = 4.0  # millimetres


@cache
def load_brain(voxel_size=VOXEL_SIZE):
    """ICBM152 with values from 0 to 1000."""
    image = sitk.BinShrink(sitk.ReadImage(get_brain_path(), sitk.sitkFloat32), [int(voxel_size)] * 3)
    return sitk.RescaleIntensity(image, 0, 1000)


def map_voxels(image, function):
    return Grid.from_image(image).to_image(np.ascontiguousarray(function(get_voxels(image))))


def move_image(image, matrix):
    return Grid.from_image(image).apply_matrix(matrix).to_image(get_voxels(image))


def create_field_transform(image, vectors):
    return sitk.DisplacementFieldTransform(Grid.from_image(image).to_image(vectors))


def create_smooth_warp(image, size=3.0, width=20.0):
    grid = Grid.from_image(image)
    noise = np.random.default_rng(0).standard_normal((*grid.shape, 3))
    vectors = gaussian_filter(noise, (*(width / grid.spacing), 0), mode="wrap")
    return create_field_transform(image, vectors * size / vectors.std())


@cache
def create_known_case():
    """Returns a template, its transform to `load_brain()`, points in its tissue, and their true images."""
    true_transform = create_smooth_warp(load_brain())
    template = sitk.Resample(load_brain(), true_transform)
    points = sample_tissue_points(template)
    return template, true_transform, points, map_points(true_transform, points)


@cache
def align_known_case():
    return align_pair(create_known_case()[0], load_brain())


def compute_error(template, subject, points=None, matrix=None):
    """Returns the mean error in voxels of a variant of the known case, with a subject moved by `matrix`."""
    _, true_transform, tissue_points, _ = create_known_case()
    points = tissue_points if points is None else points
    expected = transform_points(np.eye(4) if matrix is None else matrix, map_points(true_transform, points))
    actual = apply_mapping(align_pair(template, subject).mapping, points)
    return compute_mean_distance(actual, expected) / VOXEL_SIZE


def sample_tissue_points(image, threshold=300):
    indices = np.argwhere(get_voxels(image) > threshold)
    return Grid.from_image(image).to_points(indices[:: 1 + len(indices) // 1500])


def create_scan(image, mask=None, name="scan"):
    return Scan(name, image if isinstance(image, tuple) else (image,), mask)


def align_pair(template, subject, initial=None, config=None, **options):
    template, subject = (
        side if isinstance(side, Scan) else create_scan(side) for side in (template, subject)
    )
    return Registrar(template, Options(**options), config=config).align(subject, initial)


def apply_mapping(mapping, points):
    return map_points(mapping.to_transform(), points)


def compute_mean_distance(points, others):
    return np.linalg.norm(points - others, axis=1).mean()


def compute_jacobians(mapping, grid):
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(grid.to_image(np.zeros(grid.shape, np.uint8)))
    field = get_voxels(sampler.Execute(mapping.to_transform()))
    axes = grid.matrix[:3, :3]
    return np.linalg.det(np.stack(np.gradient(field, axis=(0, 1, 2)), -1) + axes) / np.linalg.det(axes)


def create_rigid_matrix(rotation_degrees, translation=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3] = np.column_stack(
        [Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix(), translation]
    )
    return matrix


def create_noise_tensor(*shape, seed=0):
    return to_tensor(np.random.default_rng(seed).standard_normal(shape), CPU)


def create_rough_field(seed, size):
    field = blur_volume(create_noise_tensor(3, 20, 24, 22, seed=seed), np.full(3, 2.5))
    return field * size / field.std()


def create_brain_volume(voxel_size):
    return create_working_volume(create_scan(load_brain(voxel_size)), CPU, DEFAULT_CONFIG.preprocessing)


def create_pyramid(fixed, moving, config=DEFAULT_CONFIG):
    """Returns the pyramid of the working volumes `fixed` and `moving`, which have the same contrast."""
    return Pyramid(fixed, moving, learn_model([fixed], config.training), config, polarities=[1])
