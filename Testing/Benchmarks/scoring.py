"""Scores a transform with plain SimpleITK and NumPy, independently of the product's own metrics."""

import numpy as np
import SimpleITK as sitk


def score_transform(case, transform):
    """Return the metrics of `transform` on `case`.

    They are `dice` or `error` (mm), and the `folded` fraction and `sd_log_j` over the template's labels, or
    over its foreground if `case` has landmarks.
    """
    if case.landmarks:
        template = sitk.ReadImage(case.template)
        reference = template > float(sitk.GetArrayViewFromImage(template).min())
    else:
        reference = sitk.ReadImage(case.template_labels, sitk.sitkUInt16)
        reference = sitk.ChangeLabel(reference, dict.fromkeys(case.ignored_labels, 0))
    fixed_labels = sitk.GetArrayViewFromImage(reference)
    indices = np.argwhere(fixed_labels)
    box = tuple(map(slice, (indices.min(0) - 1).clip(0).tolist(), (indices.max(0) + 2).tolist()))
    field, mask = sample_displacement(transform, reference[box[::-1]]), fixed_labels[box] > 0

    jacobians = compute_jacobians(field, reference, mask)
    metrics = {"folded": np.mean(jacobians <= 0), "sd_log_j": np.log(jacobians[jacobians > 0]).std()}
    if case.landmarks:
        errors = [compute_landmark_errors(transform, *paths).mean() for paths in case.landmarks]
        return metrics | {"error": np.mean(errors)}
    if case.warp:
        expected = sitk.GetArrayFromImage(sitk.ReadImage(case.warp))[box]
        return metrics | {"error": np.linalg.norm((field - expected)[mask], axis=1).mean()}
    moving = sitk.ReadImage(case.subject_labels, sitk.sitkUInt16)
    warped = sitk.Resample(moving, reference, transform, sitk.sitkNearestNeighbor)
    return metrics | {"dice": compute_dice(fixed_labels, sitk.GetArrayViewFromImage(warped))}


def sample_displacement(transform, reference):
    """Return the displacements (k, j, i, 3) of `transform` on the grid of the image `reference`, in mm."""
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(reference)
    return sitk.GetArrayFromImage(sampler.Execute(transform))


def compute_jacobians(field, reference, mask):
    """Return the Jacobian determinants of `field` at the voxels of `mask`, by central differences.

    The image `reference` gives the spacing and direction.
    """
    axes = np.reshape(reference.GetDirection(), (3, 3)) * reference.GetSpacing()
    i, j, k = (np.gradient(field, axis=2 - axis)[mask] + axes[:, axis] for axis in range(3))
    return (np.cross(i, j) * k).sum(-1) / np.linalg.det(axes)


def transform_points(transform, points):
    """Return `points` (N, 3) mapped by `transform`."""
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


def compute_landmark_errors(transform, template_path, subject_path):
    """Return the distance in mm of each mapped template landmark from the subject's."""
    fixed, moving = (np.loadtxt(path, delimiter=",", skiprows=1) for path in (template_path, subject_path))
    return np.linalg.norm(transform_points(transform, fixed) - moving, axis=1)


def compute_dice(fixed_labels, warped_labels):
    """Return the mean Dice over the labels in the array `fixed_labels`."""
    fixed_counts, warped_counts, shared_counts = (
        np.bincount(labels[labels > 0], minlength=2**16)
        for labels in (fixed_labels, warped_labels, fixed_labels[fixed_labels == warped_labels])
    )
    is_present = fixed_counts > 0
    return np.mean(2 * shared_counts[is_present] / (fixed_counts + warped_counts)[is_present])


def compute_round_trip_errors(case, transform, inverse):
    """Return the mean error in voxels of `transform` then `inverse`, at and between labelled voxels."""
    labels = sitk.ReadImage(case.template_labels)
    generator = np.random.default_rng(0)
    centres = generator.choice(np.argwhere(sitk.GetArrayViewFromImage(labels))[:, ::-1], 5000).astype(float)

    def compute_error(indices):
        points = np.array(list(map(labels.TransformContinuousIndexToPhysicalPoint, indices.tolist())))
        mapped = transform_points(inverse, transform_points(transform, points))
        mapped_indices = list(map(labels.TransformPhysicalPointToContinuousIndex, mapped.tolist()))
        return np.linalg.norm(mapped_indices - indices, axis=1).mean()

    return compute_error(centres), compute_error(centres + generator.uniform(-0.5, 0.5, centres.shape))


def average_metrics(rows):
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def format_accuracy(row):
    return f"{row['dice']:.3f}" if "dice" in row else f"{row['error']:.2f} mm"
