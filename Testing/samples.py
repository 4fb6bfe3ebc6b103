"""Small volumes, transforms and files for the tests of reading, writing and scoring."""

import numpy as np
import SimpleITK as sitk

from isareg.cli import build_parser, execute
from isareg.data.grid import Grid

get_voxels = sitk.GetArrayFromImage


def create_oblique_image(voxels, spacing=(0.8, 1.3, 2.5), angles=(0.3, -0.5, 0.9), origin=(-40, 25, 110)):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix())
    return image


def create_noise_image(shape=(10, 12, 14), dtype=np.int16, seed=0):
    return create_oblique_image(np.random.default_rng(seed).integers(1, 120, shape).astype(dtype))


def create_block_labels(shape=(20, 30, 40), dtype=np.uint16):
    """Labels 3 and 700, adjacent to each other and not to the border."""
    voxels = np.zeros(shape, dtype)
    voxels[6:14, 9:21, 10:20] = 3
    voxels[6:14, 9:21, 20:30] = 700
    return create_oblique_image(voxels)


def create_sinusoidal_transform(image, size=1.5, angle=0.2):
    """A rotation by `angle` radians about the image's centre, after a smooth warp of `size` millimetres."""
    grid = Grid.from_image(image).pad(8)
    points = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))
    warp = sitk.DisplacementFieldTransform(grid.to_image(size * np.sin(np.roll(points, 1, axis=-1) / 6)))
    return sitk.CompositeTransform([sitk.Euler3DTransform(grid.centre, 0, 0, angle, (1, -2, 0.5)), warp])


def sample_interior_points(image, count=50, seed=0):
    grid = Grid.from_image(image)
    return grid.to_points(
        np.random.default_rng(seed).uniform(0.2, 0.8, (count, 3)) * (np.array(grid.shape) - 1)
    )


def apply_transform(transform, points):
    return np.array([transform.TransformPoint(point) for point in np.asarray(points, float).tolist()])


def write_file(item, path):
    (sitk.WriteTransform if isinstance(item, sitk.Transform) else sitk.WriteImage)(item, str(path))
    return path


def write_dicom_series(
    image, directory, series=1, description="T1", shear=(0, 0, 0), compressed=False, extra_tags=None
):
    """Writes one file per slice, named in reverse order. `shear` is the extra offset per slice, in mm."""
    directory.mkdir(exist_ok=True)
    axes = np.reshape(image.GetDirection(), (3, 3)).T
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetUseCompression(compressed)
    writer.SetCompressor("JPEG")
    files = []
    for k in range(image.GetDepth()):
        plane = image[:, :, k]
        position = image.TransformIndexToPhysicalPoint((0, 0, k)) + k * np.array(shear)
        tags = {
            "0008|0060": "CT",
            "0008|103e": description,
            "0020|000d": "2.25.1",
            "0020|000e": f"2.25.1{series}",
            "0020|0032": "\\".join(f"{value:.6f}" for value in position),
            "0020|0037": "\\".join(f"{value:.8f}" for value in axes[:2].ravel()),
        }
        for tag, value in (tags | (extra_tags or {})).items():
            plane.SetMetaData(tag, value)
        files.append(directory / f"{series}-{99 - k}.dcm")
        writer.SetFileName(str(files[-1]))
        writer.Execute(plane)
    return files


def assert_same_volume(actual, expected):
    np.testing.assert_array_equal(get_voxels(actual), get_voxels(expected))
    np.testing.assert_allclose(Grid.from_image(actual).matrix, Grid.from_image(expected).matrix, atol=1e-4)


def run_command(*arguments):
    """Runs `isareg ARGUMENTS` in this process, and returns its events."""
    events = []
    execute(build_parser().parse_args(map(str, arguments)), events.append)
    return events
