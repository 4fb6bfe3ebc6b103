from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg.cli import build_parser
from isareg.data.grid import Grid
from isareg.io.models import write_model
from phantoms import (
    VOXEL_SIZE,
    align_known_case,
    create_field_transform,
    create_known_case,
    load_brain,
    map_voxels,
)
from samples import get_voxels

IDENTITY = sitk.AffineTransform(3)
BUMP_CENTRE = np.array([25.0, 30.0, 15.0])
BUMP_MM = 14


def estimate_errors(template, subject, transform, **keywords):
    return get_voxels(
        isareg.estimate_uncertainty(template, subject, transform, model=align_known_case().model, **keywords)
    )


def get_tissue():
    return get_voxels(load_brain()) > 300


@cache
def compute_bump_distances():
    grid = Grid.from_image(load_brain())
    return np.linalg.norm(grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)) - BUMP_CENTRE, axis=-1)


def create_bump():
    lengths = BUMP_MM * np.exp(-0.5 * (compute_bump_distances() / 18) ** 2)
    return create_field_transform(load_brain(), lengths[..., None] * [0, 1, 0])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_local_error_stands_out_under_either_polarity(sign):
    subject = map_voxels(load_brain(), lambda v: np.where(v > 0, 500 + sign * (v - 500) / 2, 0))
    errors, distances = estimate_errors(load_brain(), subject, create_bump()), compute_bump_distances()
    near, far = errors[distances < 12].mean(), np.median(errors[get_tissue() & (distances > 60)])
    assert BUMP_MM / 2 < near < BUMP_MM * 2
    assert far < near / 2


def test_a_translation_without_any_strain_is_measured_in_millimetres():
    errors = estimate_errors(load_brain(), load_brain(), sitk.TranslationTransform(3, (0, 16, 0)))
    assert np.median(errors[get_tissue()]) == pytest.approx(16, rel=0.35)


def test_the_estimate_scales_with_the_unit_of_length():
    small = sitk.Image(load_brain())
    small.SetSpacing(np.array(small.GetSpacing()) / 32)
    large_errors, small_errors = (
        estimate_errors(image, image, sitk.TranslationTransform(3, (0, 3 * image.GetSpacing()[0], 0)))
        for image in (load_brain(), small)
    )
    np.testing.assert_allclose(small_errors * 32, large_errors, atol=0.1)


def test_the_map_is_zero_in_the_background_and_outside_the_mask():
    mask = map_voxels(load_brain(), lambda v: (np.indices(v.shape)[2] < v.shape[2] // 2).astype(np.uint8))
    errors = estimate_errors(load_brain(), load_brain(), create_bump(), template_mask=mask)
    assert errors[get_tissue() & (get_voxels(mask) > 0)].min() > 0
    assert not errors[:3, :3, :3].any()
    assert not errors[..., -errors.shape[2] // 4 :].any()


def test_a_region_outside_the_subject_is_not_trusted():
    depth = load_brain().GetDepth() // 2
    errors = estimate_errors(load_brain(), load_brain()[:, :, :depth], IDENTITY)
    covered, uncovered = (
        errors[part][get_tissue()[part]] for part in (np.s_[: depth - 5], np.s_[depth + 5 :])
    )
    assert uncovered.min() > VOXEL_SIZE > 2 * np.median(covered)


def test_a_2d_pair_gets_a_2d_map():
    image = load_brain(2)[:, :, 40]
    aligned, shifted = (
        isareg.estimate_uncertainty(image, image, sitk.TranslationTransform(2, (shift, 0)))
        for shift in (0, 8)
    )
    assert shifted.GetSize() == image.GetSize()
    assert get_voxels(shifted).mean() > 4 * get_voxels(aligned).mean() > 0


def test_a_result_saves_the_map_of_its_own_transform(tmp_path):
    template = create_known_case()[0]
    result = isareg.register(template, load_brain(), preset="fast", model=align_known_case().model)
    result.save(uncertainty=tmp_path / "error.nii.gz")
    expected = estimate_errors(template, load_brain(), result.transform)
    np.testing.assert_allclose(get_voxels(sitk.ReadImage(tmp_path / "error.nii.gz")), expected, atol=1e-3)
    assert (
        expected[get_tissue()].mean()
        < 0.7 * estimate_errors(template, load_brain(), IDENTITY)[get_tissue()].mean()
    )


def test_the_command_lists_the_worst_region_and_keeps_its_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(load_brain(), "brain.nrrd")
    sitk.WriteTransform(create_bump(), "bump.h5")
    write_model(align_known_case().model, tmp_path / "model.npz")

    def run_command(*outputs):
        inputs = ["brain.nrrd", "brain.nrrd", "--transform=bump.h5", "--model=model.npz"]
        args = build_parser().parse_args(["uncertainty", *inputs, *outputs])
        return args.run(args, lambda _event: None)

    worst = run_command("--output=error.nrrd", "--mismatch=mismatch.nrrd").result["regions"][0]
    assert np.linalg.norm(worst["point"] - BUMP_CENTRE) < 20
    assert worst["error_mm"] == pytest.approx(get_voxels(sitk.ReadImage("error.nrrd")).max(), rel=0.2)
    mismatch = get_voxels(sitk.Resample(sitk.ReadImage("mismatch.nrrd"), load_brain()))
    assert mismatch[compute_bump_distances() < 12].mean() > 0.5 > 10 * np.median(mismatch[get_tissue()])
    with pytest.raises(isareg.IsaregError, match=r"brain\.nrrd"):
        run_command("--output=brain.nrrd")
