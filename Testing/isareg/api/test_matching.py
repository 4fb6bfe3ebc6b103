import json

import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg.cli import build_parser
from isareg.data.grid import Grid, transform_points
from isareg.data.mapping import Mapping
from isareg.io.points import read_points
from phantoms import (
    VOXEL_SIZE,
    align_known_case,
    create_field_transform,
    create_known_case,
    create_rigid_matrix,
    load_brain,
    map_voxels,
    move_image,
)


def select_points():
    """Returns four template points of the known case, and their true counterparts."""
    _, _, points, expected = create_known_case()
    return points[200::300][:4], expected[200::300][:4]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_match_corrects_a_wrong_transform_under_either_polarity(sign):
    template, true_transform, *_ = create_known_case()
    subject = map_voxels(load_brain(), lambda v: np.where(v > 0, 500 + sign * (v - 500) / 2, 0))
    wrong = sitk.CompositeTransform([sitk.TranslationTransform(3, (12, -9, 0)), true_transform])
    points, expected = select_points()
    matches = isareg.match_points(template, subject, points, wrong, model=align_known_case().model)
    np.testing.assert_allclose(
        [m.registered_point for m in matches], np.add(expected, (12, -9, 0)), atol=1e-6
    )
    assert np.linalg.norm([m.point for m in matches] - expected, axis=1).max() < 1.5 * VOXEL_SIZE
    assert not any(match.is_ambiguous for match in matches)


def test_a_distorted_field_does_not_distort_the_match():
    centre, grid = np.array([25.0, 30.0, 15.0]), Grid.from_image(load_brain())
    distances = np.linalg.norm(grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre, axis=-1)
    bump = create_field_transform(load_brain(), np.exp(-0.5 * (distances[..., None] / 16) ** 2) * [12, 0, 0])
    (match,) = isareg.match_points(load_brain(), load_brain(), [centre], bump, model=align_known_case().model)
    assert np.linalg.norm(match.registered_point - centre) > 11
    assert np.linalg.norm(match.point - centre) < 1


def test_a_match_follows_the_transforms_rotation():
    matrix = create_rigid_matrix((0, 70, 40), (30, 0, 0))
    points = select_points()[1][:2]
    transform = Mapping(matrix @ create_rigid_matrix((0, 0, 0), (8, 8, 0))).to_transform()
    subject = move_image(load_brain(), matrix)
    matches = isareg.match_points(load_brain(), subject, points, transform, model=align_known_case().model)
    np.testing.assert_allclose([match.point for match in matches], transform_points(matrix, points), atol=1)


def test_without_a_transform_the_whole_subject_is_searched():
    offset = (400, -300, 0)
    subject = move_image(load_brain(), create_rigid_matrix((0, 0, 0), offset))
    points, expected = select_points()
    matches = isareg.match_points(create_known_case()[0], subject, points, model=align_known_case().model)
    assert np.linalg.norm([m.point for m in matches] - expected - offset, axis=1).max() < 1.5 * VOXEL_SIZE


def test_a_point_without_a_counterpart_is_ambiguous():
    noise = map_voxels(load_brain(), lambda v: np.random.default_rng(0).random(v.shape, np.float32))
    points = select_points()[0][:2]
    matches = isareg.match_points(load_brain(), noise, points, sitk.AffineTransform(3))
    assert all(match.is_ambiguous for match in matches)


def test_a_point_in_constant_background_keeps_its_registered_position():
    padded = sitk.ConstantPad(load_brain(), (40, 0, 0), (0, 0, 0))
    point = padded.TransformIndexToPhysicalPoint((2, 25, 25))
    shift = sitk.TranslationTransform(3, (1, 2, 3))
    (match,) = isareg.match_points(padded, padded, [point], shift, model=align_known_case().model)
    np.testing.assert_allclose(match.point - point, (1, 2, 3))
    assert match.is_ambiguous
    assert match.score == 0


def test_a_point_outside_the_template_is_an_error():
    with pytest.raises(isareg.IsaregError, match="Point 2 lies outside"):
        isareg.match_points(load_brain(), load_brain(), [(0, 0, 0), (0, 900, 0)])


def test_the_command_reports_and_saves_matches_in_a_2d_pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = load_brain(2)[:, :, 40]
    sitk.WriteImage(image, "template.nrrd")
    sitk.WriteImage(sitk.Resample(image, sitk.TranslationTransform(2, (-7, 5))), "subject.nrrd")
    sitk.WriteTransform(sitk.AffineTransform(2), "identity.h5")
    arguments = "template.nrrd subject.nrrd --point=-20,30,0 --transform=identity.h5 --output=out.csv"
    args = build_parser().parse_args(["match", *arguments.split()])
    (match,) = json.loads(json.dumps(args.run(args, lambda _event: None).result))["matches"]
    np.testing.assert_allclose(match["point"], (-13, 25, 0), atol=1)
    np.testing.assert_allclose(read_points("out.csv").positions, [match["point"]], atol=1e-3)
    assert match["is_ambiguous"] is False
