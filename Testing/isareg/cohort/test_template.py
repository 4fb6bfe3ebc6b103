import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg import IsaregError
from isareg.cohort.outcomes import read_outcomes
from isareg.cohort.template.averaging import Average
from isareg.data.grid import Grid
from isareg.data.scan import Scan
from samples import create_noise_image, get_voxels, run_command, write_file


def deform_image(image, size, bend, angle):
    """`image` scaled by 1 / `size`, bent by `bend` millimetres and turned."""
    grid = Grid.from_image(image).pad(4)
    points = grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.centre
    warp = sitk.DisplacementFieldTransform(grid.to_image(bend * np.cos(np.roll(points, 1, axis=-1) / 25)))
    pose = sitk.Similarity3DTransform(size, (0, 0, 1), angle, (0, 0, 0), grid.centre.tolist())
    return sitk.Resample(image, grid.to_image(np.zeros(grid.shape)), sitk.CompositeTransform([pose, warp]))


def test_the_template_has_the_mean_size_and_shape_and_not_the_first_images(brain, tmp_path):
    members = [
        deform_image(brain, 1.12, 6, 0),
        deform_image(brain, 0.9, -6, 0.2) * 5.0,
        deform_image(brain, 1, 0, -0.1),
    ]
    for number, image in enumerate(members):
        write_file(image, tmp_path / f"{number}.nii")
    outputs = ["--output", tmp_path / "mean.nii", "--output-dir", tmp_path / "out"]
    events = run_command("template", tmp_path, *outputs, "--iterations=2")
    fractions = [event.fraction for event in events if hasattr(event, "fraction")]
    assert fractions == sorted(fractions)
    assert [outcome.status for outcome in read_outcomes(tmp_path / "out")] == ["ok"] * 3

    def compute_dissimilarity(image):
        registered = get_voxels(isareg.register(members[2], image, stages=("rigid",)).registered)
        return 1 - np.corrcoef(registered.ravel(), get_voxels(members[2]).ravel())[0, 1]

    template = sitk.ReadImage(tmp_path / "mean.nii")
    assert compute_dissimilarity(template) < compute_dissimilarity(members[0]) / 3
    sizes = [np.sum(v > 0.4 * np.percentile(v, 99)) for v in map(get_voxels, (template, members[2]))]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.05)
    assert np.median(get_voxels(template)) == 0


@pytest.fixture(scope="module")
def noise():
    image = create_noise_image((20, 20, 20))
    image.SetSpacing((9, 9, 9))
    return isareg.Subject(image, "noise")


@pytest.fixture(scope="module")
def members(brain, scans):
    return [brain, scans / "s0.nii", scans / "s1.nii"]


@pytest.fixture(scope="module")
def expected(members):
    return isareg.build_template(members, iterations=1, preset="fast")


@pytest.mark.parametrize("position", [0, 2])
def test_an_image_that_fails_to_register_is_left_out_by_name(members, expected, noise, position):
    images = [*members[:position], noise, *members[position:]]
    actual = isareg.build_template(images, iterations=1, preset="fast")
    assert (expected.doubtful, actual.doubtful) == ((), ("noise",))
    np.testing.assert_allclose(get_voxels(actual.image), get_voxels(expected.image), atol=1)


def test_two_unrelated_images_give_no_template(brain, noise):
    with pytest.raises(IsaregError, match="these failed: noise"):
        isareg.build_template([brain, noise], iterations=1, preset="fast")


def test_what_is_out_of_view_masked_or_an_outlier_does_not_show_in_the_mean(brain):
    corrupted = get_voxels(brain)
    corrupted[8:11, 12:15, 10:13], corrupted[9, 18, 12], corrupted[9, 9, 9] = 0, np.nan, 1e9
    mask = np.ones(corrupted.shape, np.uint8)
    mask[7:12, 11:16, 9:14] = 0
    grid, average = Grid.from_image(brain), Average(brain)
    for images, mask_image in (
        (brain, None),
        (brain[:, :, :9], None),
        (grid.to_image(corrupted), grid.to_image(mask)),
    ):
        average.add_scan(Scan("a", (images,), mask_image), sitk.Transform())
    errors = np.abs(get_voxels(average.compute_image(grow=False)) - get_voxels(brain))
    assert np.sort(errors.ravel())[-2] < 60
    assert errors.max() < 2000


def test_the_grid_grows_for_a_larger_mean_shape_unless_it_truncates_the_object(brain):
    def compute_growth(image):
        average = Average(image)
        larger = sitk.Similarity3DTransform(
            1.5, (0, 0, 1), 0, (0, 0, 0), Grid.from_image(image).centre.tolist()
        )
        average.add_scan(Scan("a", (image,)), larger)
        return average.compute_image(grow=True).GetNumberOfPixels() / image.GetNumberOfPixels()

    assert compute_growth(brain) > 1.3
    assert compute_growth(brain[7:17, 8:20, 5:13]) == 1


def test_slices_give_a_slice(brain):
    plane = sitk.Expand(brain, [2, 2, 1])[:, :, 9]
    template = isareg.build_template([plane, sitk.CyclicShift(plane, [3, 1])], iterations=1).image
    assert template.GetSize() == plane.GetSize()
    assert np.corrcoef(get_voxels(template).ravel(), get_voxels(plane).ravel())[0, 1] > 0.99


def test_what_gives_no_template_is_rejected(brain, scans):
    for images, arguments, cause in (
        (brain, {}, "at least two"),
        ([brain] * 2, {"iterations": 0}, "from 1 to 10"),
        ([isareg.Subject(brain, contrasts=[brain])] * 2, {}, "one contrast"),
        (scans, {"output": scans / "s0.nii"}, "never overwritten"),
    ):
        with pytest.raises(IsaregError, match=cause):
            isareg.build_template(images, **arguments)
