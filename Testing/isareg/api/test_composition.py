from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from isareg import IsaregError, apply, apply_to_points, compose
from isareg.data.grid import Grid
from isareg.io.transforms import read_transform
from isareg.spatial.domain import map_points_in_domain
from samples import (
    apply_transform,
    create_noise_image,
    create_sinusoidal_transform,
    get_voxels,
    run_command,
    sample_interior_points,
    write_file,
)

IMAGE = create_noise_image((12, 20, 30))
POINTS = sample_interior_points(IMAGE)
RIGID = sitk.Euler3DTransform(Grid.from_image(IMAGE).centre, 0.1, 0.3, -0.2, (2, -1, 1))
SCALE = sitk.ScaleTransform(3, (1.01, 0.98, 1.02))


def create_tapered_warp():
    grid = Grid.from_image(IMAGE)
    windows = np.prod(np.sin(np.pi * np.indices(grid.shape).T / (np.array(grid.shape) - 1)) ** 2, axis=-1).T
    return sitk.DisplacementFieldTransform(grid.to_image(windows[..., None] * [2.0, -1.5, 1]))


def create_spline():
    spline = sitk.BSplineTransformInitializer(IMAGE, [2, 2, 2])
    spline.SetParameters(np.random.default_rng(0).uniform(-2, 2, spline.GetNumberOfParameters()).tolist())
    return spline


@pytest.mark.parametrize("name", ["a.mat", "a.tfm", "a.h5"])
def test_linear_chain_becomes_one_matrix_in_the_order_of_ants(tmp_path, name):
    compose([RIGID, f"[{write_file(SCALE, tmp_path / 's.tfm')},1]"], output=tmp_path / name)
    transform = sitk.ReadTransform(tmp_path / name)
    assert isinstance(transform, sitk.AffineTransform)
    np.testing.assert_allclose(
        apply_transform(transform, POINTS), apply_transform(RIGID, POINTS) / SCALE.GetScale()
    )


@pytest.mark.parametrize("name", ["a.h5", "a.nii.gz", "A.NRRD"])
def test_chain_with_a_warp_is_written_as_one_file(tmp_path, name):
    warp = create_tapered_warp()
    compose([warp, RIGID], reference=None if name == "a.h5" else IMAGE, output=tmp_path / name)
    expected = apply_transform(RIGID, apply_transform(warp, POINTS))
    np.testing.assert_allclose(apply_transform(read_transform(tmp_path / name), POINTS), expected, atol=1e-4)


@pytest.mark.parametrize(
    "create_transform",
    [
        lambda: compose([create_tapered_warp(), RIGID]),
        lambda: compose([create_tapered_warp(), sitk.Euler3DTransform((0, 0, 0), 1, 0, 2)], reference=IMAGE),
        create_spline,
    ],
    ids=["affine and warp", "single field with a large rotation", "B-spline"],
)
def test_inverse_returns_the_points_after_a_round_trip_through_a_file(tmp_path, create_transform):
    forward = write_file(create_transform(), tmp_path / "forward.h5")
    compose(forward, invert=True, output=tmp_path / "inverse.h5")
    mapped_points = apply_transform(read_transform(forward), POINTS)
    for inverse in (tmp_path / "inverse.h5", f"[{forward},1]"):
        np.testing.assert_allclose(apply_to_points(mapped_points, inverse, reverse=True), POINTS, atol=0.1)
    restored = compose(tmp_path / "inverse.h5", invert=True)
    central = np.linalg.norm(POINTS - Grid.from_image(IMAGE).centre, axis=1) < 7
    np.testing.assert_allclose(apply_transform(restored, POINTS[central]), mapped_points[central], atol=0.15)


def test_inverse_of_a_stored_registration_equals_its_own_and_has_at_most_twice_its_size(result, tmp_path):
    forward, inverse = write_file(result.transform, tmp_path / "forward.h5"), tmp_path / "inverse.h5"
    compose(forward, invert=True, output=inverse)
    points = sample_interior_points(result.subject.images[0])
    actual, expected = (apply_transform(t, points) for t in (read_transform(inverse), result.inverse))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert inverse.stat().st_size <= 2 * Path(forward).stat().st_size


def test_inverse_of_a_bounded_field_is_undefined_beyond_its_range(tmp_path):
    compose(compose(RIGID, reference=IMAGE), invert=True, output=tmp_path / "inverse.h5")
    inverse = read_transform(tmp_path / "inverse.h5")
    outside = Grid.from_image(IMAGE).pad(1).corners
    assert not map_points_in_domain(inverse, apply_transform(RIGID, outside))[1].any()
    assert map_points_in_domain(inverse, apply_transform(RIGID, POINTS))[1].all()


def test_field_fills_the_voxels_at_which_the_chain_is_undefined(tmp_path):
    half = compose(sitk.TranslationTransform(3, (0.3, 0, 0)), reference=IMAGE[:15])
    with pytest.warns(UserWarning, match="undefined on 50.0%"):
        compose(half, reference=IMAGE, output=tmp_path / "field.nii.gz")
    voxels = get_voxels(apply(IMAGE, tmp_path / "field.nii.gz", IMAGE, fill=-5))
    assert (voxels[..., :15] > 0).all()
    assert (voxels[..., 15:] == -5).all()


def test_inverse_field_lies_on_the_reference_grid():
    forward = create_sinusoidal_transform(IMAGE, angle=0.05)
    inverse = compose(forward, invert=True, reference=IMAGE)
    assert inverse.GetDisplacementField().GetSize() == IMAGE.GetSize()
    np.testing.assert_allclose(apply_transform(forward, apply_transform(inverse, POINTS)), POINTS, atol=0.1)


@pytest.mark.parametrize("is_tapered", [True, False])
def test_2d_transforms_give_a_2d_inverse(is_tapered):
    vectors = get_voxels(create_tapered_warp().GetDisplacementField())[6, ..., :2] + (not is_tapered)
    chain = [
        sitk.DisplacementFieldTransform(sitk.GetImageFromArray(vectors, True)),
        sitk.Euler2DTransform((3, 4), 0.3),
    ]
    forward, inverse = compose(chain), compose(chain, invert=True)
    assert inverse.TransformPoint(forward.TransformPoint((14, 9))) == pytest.approx((14, 9), abs=0.05)
    assert compose(chain, reference=sitk.Image(30, 20, sitk.sitkUInt8)).GetDimension() == 2


@pytest.mark.parametrize(
    ("notation", "is_inverted"), [("[{},1]", True), ("[ {} , 1 ]", True), ("[{},0]", False), ("[{}]", False)]
)
def test_bracket_notation_of_ants_is_read(tmp_path, notation, is_inverted):
    transform = read_transform(notation.format(write_file(RIGID, tmp_path / "scan [a,b].mat")))
    expected = apply_transform(RIGID.GetInverse() if is_inverted else RIGID, POINTS)
    np.testing.assert_allclose(apply_transform(transform, POINTS), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("transforms", "output", "cause"),
    [
        ([], "b.h5", "at least one"),
        ("[a.h5,1]", "a.h5", "this is an input"),
        ("[missing.h5,1]", "b.h5", "^missing.h5: no such file"),
        ("a.h5", "b.nii.gz", "needs a grid"),
        ("a.h5", "b.mat", "only a linear transform"),
    ],
)
def test_invalid_request_is_rejected(tmp_path, monkeypatch, transforms, output, cause):
    monkeypatch.chdir(tmp_path)
    write_file(create_tapered_warp(), "a.h5")
    with pytest.raises(IsaregError, match=cause):
        compose(transforms, output=output)
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("compose", "[a.nrrd,1]", "--reference=image.nrrd", "--output=a.nrrd"),
        ("apply", "image.nrrd", "--transform=[a.nrrd,1]", "--reference=image.nrrd", "--output=a.nrrd"),
        ("evaluate", "image.nrrd", "--transform=[a.nrrd,1]", "--log-jacobian=a.nrrd"),
        ("register", "image.nrrd", "image.nrrd", "--initial=[a.nrrd,1]", "--output=a.nrrd"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_no_command_overwrites_an_inverted_input(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    write_file(IMAGE, "image.nrrd")
    write_file(create_tapered_warp().GetDisplacementField(), "a.nrrd")
    assert "this is an input" in run_command(*arguments)[-1].message
