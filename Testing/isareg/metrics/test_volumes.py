import csv
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk

from isareg import IsaregError, compose, evaluate
from isareg.data.grid import Grid
from isareg.metrics.jacobian import compute_log_jacobian_map
from isareg.metrics.volumes import measure_volume_changes
from samples import create_block_labels, create_oblique_image, create_sinusoidal_transform, get_voxels

SCALE = sitk.ScaleTransform(3, (1.2, 1, 1.25))


def get_voxel_centres(grid):
    return grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))


def stretch_points(points, centre):
    """A smooth warp whose Jacobian determinant is the product of 1 + 0.3 cos((x - centre) / 10)."""
    return points + 3 * np.sin((points - centre) / 10)


def create_stretch(grid, spacing_mm):
    """SCALE after `stretch_points`, with a field of `spacing_mm`."""
    nodes = grid.with_spacing([spacing_mm] * 3).pad(2)
    points = get_voxel_centres(nodes)
    field = sitk.DisplacementFieldTransform(nodes.to_image(stretch_points(points, grid.centre) - points))
    return sitk.CompositeTransform([SCALE, field])


def label_ellipsoids(points, centre):
    """Labels 4 and 9, as a function of `points` in the subject's space."""
    first, second = (np.linalg.norm(points - centre - offset, axis=-1) for offset in ((-9, 0, 2), (14, 6, 0)))
    return np.select([first < 13, second < 9], [4, 9]).astype(np.uint8)


def test_regional_volumes_agree_with_the_subjects_own_within_one_percent():
    grid = Grid.from_image(create_oblique_image(np.zeros((70, 80, 90), np.uint8), (0.8, 0.9, 1)))
    centre = np.array(SCALE.TransformPoint(grid.centre))
    mapped_points = stretch_points(get_voxel_centres(grid), grid.centre) * SCALE.GetScale()
    subject_grid = grid.apply_matrix(np.diag([*SCALE.GetScale(), 1]))
    template_labels = grid.to_image(label_ellipsoids(mapped_points, centre))
    subject_labels = subject_grid.to_image(label_ellipsoids(get_voxel_centres(subject_grid), centre))
    transform = create_stretch(grid, 2)

    changes = measure_volume_changes(transform, template_labels, subject_labels)

    report = evaluate(
        template_labels, transform, template_labels=template_labels, subject_labels=subject_labels
    )
    for change, score, radius in zip(changes, report.labels, (13, 9), strict=True):
        assert change.change_percent > 100
        assert change.jacobian_volume_mm3 == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.01)
        assert change.jacobian_volume_mm3 == pytest.approx(change.subject_volume_mm3, rel=0.01)
        assert 100 + change.nonlinear_change_percent == pytest.approx((100 + change.change_percent) / 1.5)
        assert (score.volume_change_percent, score.jacobian_min, score.jacobian_max) == pytest.approx(
            (change.change_percent, change.jacobian_min, change.jacobian_max), rel=1e-4
        )


def test_log_jacobian_of_a_large_template_is_on_its_grid_without_large_temporary_arrays():
    template = create_oblique_image(np.zeros((130, 200, 200), np.uint8), (0.3, 0.3, 0.4))
    grid = Grid.from_image(template)
    transform = create_stretch(grid, 1)
    tracemalloc.start()
    image = compute_log_jacobian_map(transform, template)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 12 * grid.voxel_count  # the size of a whole displacement field
    assert image.GetSize() == template.GetSize()
    np.testing.assert_allclose(Grid.from_image(image).matrix, grid.matrix)
    points = get_voxel_centres(grid.get_sublattice(0, (1, 20, 20), (130, 10, 10)))
    expected = np.log(1.5 * np.prod(1 + 0.3 * np.cos((points - grid.centre) / 10), axis=-1))
    np.testing.assert_allclose(get_voxels(image)[:, ::20, ::20], expected, atol=0.05)


def test_affine_part_is_excluded_on_request():
    template = create_block_labels()
    transform = create_stretch(Grid.from_image(template), 2)
    total, nonlinear = (
        get_voxels(compute_log_jacobian_map(transform, template, flag)) for flag in (False, True)
    )
    np.testing.assert_allclose(total - nonlinear, np.log(1.5), atol=1e-5)
    field = compose(transform, reference=template)
    with pytest.raises(IsaregError, match="single field"):
        compute_log_jacobian_map(field, template, exclude_affine=True)
    assert measure_volume_changes(field, template)[0].nonlinear_change_percent is None


def test_log_jacobian_is_nan_where_the_transform_folds_or_is_undefined():
    labels = create_block_labels()
    folded = get_voxels(compute_log_jacobian_map(create_sinusoidal_transform(labels, 12), labels))
    assert 0.05 < np.isnan(folded).mean() < 0.5
    field = compose(SCALE, reference=labels[:25])
    values = get_voxels(compute_log_jacobian_map(field, labels))
    np.testing.assert_allclose(values[..., :24], np.log(1.5), atol=1e-4)
    assert np.isnan(values[..., 25:]).all()
    assert [change.change_percent for change in measure_volume_changes(field, labels)] == [
        pytest.approx(50, abs=0.01),
        None,
    ]


def test_log_jacobian_of_a_2d_image_is_2d(tmp_path):
    image = create_block_labels()[:, :, 8]
    evaluate(image, sitk.ScaleTransform(2, (2, 3)), log_jacobian=tmp_path / "a.nrrd")
    np.testing.assert_allclose(
        get_voxels(sitk.ReadImage(tmp_path / "a.nrrd")), np.full((30, 40), np.log(6)), 1e-5
    )


def test_table_needs_only_the_template_labels_and_keeps_names_as_text(tmp_path):
    labels = create_block_labels(dtype=np.float32)
    labels["Segment0_LabelValue"], labels["Segment0_Name"] = "700", '=SUM(A1), "é"'
    report = evaluate(labels, SCALE, template_labels=labels, volume_change=tmp_path / "volumes.csv")
    first, second = csv.DictReader((tmp_path / "volumes.csv").read_text("utf-8-sig").splitlines())
    assert (second["label"], second["name"]) == ("700", '\'=SUM(A1), "é"')
    assert (first["template_volume_mm3"], first["jacobian_volume_mm3"]) == ("2496.0", "3744.0")
    assert (first["change_percent"], first["subject_volume_mm3"]) == ("50.0", "")
    assert "subject's labels" in report.notes[0]
