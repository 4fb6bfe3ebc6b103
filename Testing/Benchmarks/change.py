"""The `change` suite: whether a Jacobian map measures a change of volume over time.

Each measure takes `register(template_path, subject_path) -> sitk.Transform`. compare.py publishes them.
"""

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import binary_erosion
from scipy.spatial.transform import Rotation
from scoring import compute_jacobians, sample_displacement, transform_points
from suites import compute_voxel_positions, write_image

from isareg.data.grid import Grid

# Lengths are in millimetres, and offsets are LPS vectors from the object's centroid.
ATROPHY_JACOBIAN = 0.95
ATROPHY_RADIUS = 15
ATROPHY_OFFSET = (25, 10, 10)
NOISE_MIN_DISTANCE = 30
EROSION_VOXELS = 4
BIAS_LENGTH = 700
NOISE_FRACTION = 0.03  # of the median brain intensity
ROTATION_VECTOR_DEGREES = (3, -2, 3.5)
TRANSLATION = (2, -1.5, 1.7)
VISIT_RADIUS = 40
VISIT_OFFSET = (0, 0, 12)
MIN_JACOBIAN = 1e-3  # keeps the logarithm of a folded voxel finite


def create_atrophy_pair(data_directory, work_directory):
    """Write two noisy copies of a T1 that differ by a ball of atrophy and a rigid motion.

    Returns their paths, the mask of the ball, and the mask of the unchanged brain, on the template's grid.
    """
    image = sitk.ReadImage(data_directory / "contrasts/T1.nii.gz", sitk.sitkFloat32)
    grid, voxels = Grid.from_image(image), sitk.GetArrayFromImage(image)
    positions, brain = compute_voxel_positions(grid), voxels > 0.05 * np.percentile(voxels, 99)
    centroid = positions[brain].mean(0)
    offsets = positions - (centroid + ATROPHY_OFFSET)
    distances = np.linalg.norm(offsets, axis=-1)
    # A displacement that falls with the squared distance has no divergence outside the ball.
    strain = (ATROPHY_JACOBIAN ** (1 / 3) - 1) * (ATROPHY_RADIUS / distances.clip(ATROPHY_RADIUS)) ** 3
    atrophy = sitk.DisplacementFieldTransform(grid.to_image(offsets * strain[..., None]))
    rotation = Rotation.from_rotvec(ROTATION_VECTOR_DEGREES, degrees=True).as_matrix()
    motion = sitk.AffineTransform(rotation.ravel().tolist(), TRANSLATION, centroid.tolist())

    generator, paths = np.random.default_rng(0), []
    noise_sigma = NOISE_FRACTION * np.median(voxels[brain])
    for axis, (name, transform) in enumerate({"template": atrophy, "subject": motion}.items()):
        resampled = sitk.GetArrayFromImage(sitk.Resample(image, transform, sitk.sitkBSpline))
        bias = np.exp((positions[..., axis] - centroid[axis]) / BIAS_LENGTH)
        noisy = (resampled * bias + generator.normal(0, noise_sigma, grid.shape)).astype(np.float32)
        paths.append(write_image(grid.to_image(noisy), work_directory / f"atrophy-{name}.nii"))
    unchanged = binary_erosion(brain, iterations=EROSION_VOXELS) & (distances > NOISE_MIN_DISTANCE)
    return paths, distances < ATROPHY_RADIUS, unchanged


def measure_atrophy(register, data_directory, work_directory):
    """Return the `recovered` fraction of a simulated loss, the `noise` around it, and their `contrast`."""
    paths, ball, unchanged = create_atrophy_pair(data_directory, work_directory)
    log_jacobian = compute_log_jacobian(register(*paths), sitk.ReadImage(paths[0]))
    signal, noise = log_jacobian[ball].mean(), np.sqrt(np.mean(log_jacobian[unchanged] ** 2))
    return {"recovered": signal / np.log(ATROPHY_JACOBIAN), "noise": noise, "contrast": -signal / noise}


def measure_visits(register, data_directory):
    """Return the `agreement` and `round_trip` error (mm) of two real visits, registered both ways."""
    paths = [data_directory / f"clinical/study{visit}_T1.nii.gz" for visit in (1, 2)]
    first, second = (sitk.ReadImage(path, sitk.sitkFloat32) for path in paths)
    forward, backward = register(*paths), register(*paths[::-1])

    positions = compute_voxel_positions(Grid.from_image(first))
    head = sitk.GetArrayFromImage(sitk.OtsuThreshold(first, 0, 1)) > 0
    region = np.linalg.norm(positions - (positions[head].mean(0) + VISIT_OFFSET), axis=-1) < VISIT_RADIUS
    backward_map = Grid.from_image(second).to_image(compute_log_jacobian(backward, second))
    resampled = sitk.GetArrayFromImage(sitk.Resample(backward_map, first, forward))
    agreement = np.corrcoef(compute_log_jacobian(forward, first)[region], -resampled[region])[0, 1]
    points = np.random.default_rng(0).choice(positions[region], 10_000)
    residuals = transform_points(backward, transform_points(forward, points)) - points
    return {"agreement": agreement, "round_trip": np.linalg.norm(residuals, axis=1).mean()}


def measure_change(register, data_directory, work_directory):
    """Return the metrics of `measure_atrophy` and `measure_visits`."""
    atrophy_metrics = measure_atrophy(register, data_directory, work_directory)
    return atrophy_metrics | measure_visits(register, data_directory)


def compute_log_jacobian(transform, reference):
    """Return the log Jacobian determinant (k, j, i) of `transform` on the grid of the image `reference`."""
    jacobians = compute_jacobians(sample_displacement(transform, reference), reference, ...)
    return np.log(jacobians.clip(MIN_JACOBIAN))
