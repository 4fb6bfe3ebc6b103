import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from isareg import IsaregError, apply, apply_to_points
from isareg.data.grid import Grid
from isareg.spatial.composition import compute_displacement_field
from isareg.spatial.labels import is_label_map
from samples import (
    apply_transform,
    assert_same_volume,
    create_block_labels,
    create_noise_image,
    create_oblique_image,
    create_sinusoidal_transform,
    get_voxels,
    run_command,
    sample_interior_points,
    write_file,
)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_label_map_is_recognised_and_keeps_its_values(dtype):
    labels = create_block_labels(dtype=dtype)
    transform = create_sinusoidal_transform(labels)
    assert_same_volume(
        apply(labels, transform, labels), sitk.Resample(labels, transform, sitk.sitkNearestNeighbor)
    )


@pytest.mark.parametrize("background", [0, 255, -1024])
def test_a_scan_with_a_constant_background_is_not_taken_for_labels(background):
    assert not is_label_map(
        create_oblique_image(np.pad(get_voxels(create_noise_image()), 12, constant_values=background))
    )


def test_a_mask_that_fills_its_volume_does_not_extend_beyond_it():
    mask = sitk.GetImageFromArray(np.ones((4, 4, 10), np.uint8))
    assert get_voxels(apply(mask, sitk.TranslationTransform(3, (3, 0, 0)), mask)).mean() == 0.7


def test_a_fill_is_used_if_the_pixel_type_holds_it():
    translation = sitk.TranslationTransform(3, (5, 0, 0))
    assert (
        get_voxels(apply(create_noise_image(), translation, create_noise_image(), fill=-1024)).min() == -1024
    )
    with pytest.raises(IsaregError, match="uint16, which cannot hold a fill of -1024"):
        apply(create_block_labels(), translation, create_block_labels(), fill=-1024)


def test_reverse_inverts_the_forward_resampling():
    grid = Grid.from_image(create_block_labels())
    ramp = grid.to_image(np.indices(grid.shape).sum(axis=0) + 0.5)
    transform = create_sinusoidal_transform(ramp)
    forward = apply(ramp, transform, ramp)
    round_trip = apply(forward, transform, ramp, reverse=True)
    inside = get_voxels(create_block_labels()) > 0
    assert np.abs(get_voxels(forward - ramp))[inside].max() > 2
    assert np.abs(get_voxels(round_trip - ramp))[inside].max() < 0.1


def test_points_move_in_the_same_direction_as_volumes():
    transform, on_template = (
        create_sinusoidal_transform(create_block_labels()),
        sample_interior_points(create_block_labels()),
    )
    on_subject = apply_transform(transform, on_template)
    np.testing.assert_allclose(apply_to_points(on_subject, transform), on_template, atol=5e-3)
    np.testing.assert_allclose(apply_to_points(on_template, transform, reverse=True), on_subject, atol=1e-6)


def test_a_point_without_a_preimage_is_rejected(tmp_path):
    field = compute_displacement_field(
        sitk.TranslationTransform(3, (500, 0, 0)), Grid.from_image(create_block_labels())
    )
    with pytest.raises(IsaregError, match="Point 1 has no counterpart"):
        apply_to_points(
            sample_interior_points(create_block_labels()), write_file(field, tmp_path / "field.nrrd")
        )


def test_a_segmentation_keeps_its_segment_names(tmp_path):
    labels = create_block_labels()
    labels["Segment0_Name"], labels["Segment0_Extent"] = "Liver", "10 19 9 20 6 13"
    resampled = apply(write_file(labels, tmp_path / "a.seg.nrrd"), sitk.Transform(), create_noise_image())
    assert (resampled["Segment0_Name"], resampled["Segment0_Extent"]) == ("Liver", "0 13 0 11 0 9")


def run_apply(directory, volume, transform, output_name, reference=None):
    """Runs `isareg apply` on the file `volume`, and returns its last event."""
    transform_path = write_file(transform, directory / "transform.tfm")
    options = ("--transform", transform_path, "--reference", reference or volume)
    return run_command("apply", volume, *options, "--output", directory / output_name)[-1]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    values=st.lists(st.integers(1, 30_000), min_size=1, max_size=40, unique=True),
    layout=st.sampled_from(["blocks", "slices", "lines", "points"]),
    dtype=st.sampled_from([np.int16, np.uint32, np.float32, np.float64]),
    slope=st.sampled_from([1, -1, 0.25]),
    reverse=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_set_of_label_values_never_grows(values, layout, dtype, slope, reverse, seed):
    random = np.random.default_rng(seed)
    voxels = np.kron(random.choice([0, *values], (4, 4, 4)), np.ones((4, 4, 4)))
    k, j, i = np.indices(voxels.shape)
    masks = {"blocks": k >= 0, "slices": i % 3 == 0, "lines": (j + k) % 4 + i % 2 == 0}
    voxels *= masks.get(layout, random.random(voxels.shape) < 0.02)
    voxels = (voxels * (slope if np.dtype(dtype).kind == "f" else 1)).astype(dtype)
    labels = create_oblique_image(voxels.transpose(random.permutation(3)))
    transform = sitk.Euler3DTransform(
        Grid.from_image(labels).centre, *random.uniform(-0.3, 0.3, 3), (0.4, 0, 1)
    )
    actual = get_voxels(apply(labels, transform, labels, reverse=reverse))
    assert actual.dtype == dtype
    assert set(actual.flat) <= {0, *voxels.flat}


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_a_label_intent_is_used_and_preserved(tmp_path, suffix):
    labels = nib.Nifti1Image(get_voxels(create_noise_image()) * 2, np.eye(4))
    labels.header.set_intent("label")
    labels.set_sform(nib.affines.from_matvec(np.eye(3), [7, 0, 0]), 4)
    labels.set_qform(np.eye(4), 1)
    nib.save(labels, tmp_path / "a.nii")
    event = run_apply(tmp_path, tmp_path / "a.nii", sitk.TranslationTransform(3, (0.4, 0, 0)), f"b{suffix}")
    assert "nearest interpolation" in event.summary
    output = nib.load(tmp_path / f"b{suffix}")
    assert output.header.get_intent()[0] == "label"
    np.testing.assert_array_equal(output.dataobj, labels.dataobj)
    np.testing.assert_array_equal(output.affine, nib.load(tmp_path / "a.nii").affine)


def test_a_layered_segmentation_keeps_all_layers(tmp_path):
    labels = create_block_labels()
    layers = [labels > 0, labels == 3]
    segmentation = sitk.Compose(layers)
    for index, name in enumerate(("Liver", "Läsion")):
        segmentation[f"Segment{index}_Name"], segmentation[f"Segment{index}_Layer"] = name, str(index)
    path, shift = write_file(segmentation, tmp_path / "a.seg.nrrd"), sitk.TranslationTransform(3, (2.4, 1, 0))
    run_apply(tmp_path, path, shift, "b.seg.nrrd")
    output = sitk.ReadImage(tmp_path / "b.seg.nrrd")
    assert_same_volume(output, sitk.Compose([apply(layer, shift, labels) for layer in layers]))
    assert (output["Segment1_Name"], output["Segment1_Layer"]) == ("Läsion", "1")
    assert "2 layers must be saved as .seg.nrrd" in run_apply(tmp_path, path, shift, "b.nii.gz").message


def test_an_output_without_overlap_has_a_warning(tmp_path):
    image, far = create_noise_image(), sitk.TranslationTransform(3, (500, 0, 0))
    with pytest.warns(UserWarning, match="does not overlap the reference"):
        apply(image, far, image, fill=5)
    path = write_file(image, tmp_path / "a.nrrd")
    assert "does not overlap" in run_apply(tmp_path, path, far, "b.nrrd").summary
    summary = run_apply(tmp_path, path, sitk.AffineTransform(3), "b.nrrd").summary
    assert summary == f"Saved {tmp_path / 'b.nrrd'} (image, linear interpolation)"


def test_an_output_that_misses_every_label_has_a_warning():
    with pytest.warns(UserWarning, match="only where it is constant"):
        apply(create_block_labels(), sitk.Transform(), create_block_labels()[:4, :4, :4])


def test_voxels_without_a_preimage_get_the_fill_value(tmp_path):
    template = sitk.GetImageFromArray(np.full((8, 8, 8), 5, np.uint8))
    shift, subject = sitk.TranslationTransform(3, (12, 0, 0)), sitk.Image(24, 8, 8, sitk.sitkUInt8)
    field = write_file(compute_displacement_field(shift, Grid.from_image(template)), tmp_path / "field.nrrd")
    assert_same_volume(
        apply(template, field, subject, reverse=True), apply(template, shift, subject, reverse=True)
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_a_2d_field_acts_on_every_slice(reverse):
    stack = sitk.GetImageFromArray(np.repeat(get_voxels(create_noise_image((1, 12, 14))), 6, axis=0))
    field = sitk.GetImageFromArray(np.broadcast_to([2.0, 0], (12, 14, 2)).copy(), isVector=True)
    actual = apply(stack, sitk.DisplacementFieldTransform(field), stack, reverse=reverse)
    expected = apply(stack, sitk.TranslationTransform(3, (2, 0, 0)), stack, reverse=reverse)
    assert_same_volume(actual, expected)


def test_the_data_file_of_an_input_is_not_overwritten(tmp_path):
    data = write_file(create_noise_image(), tmp_path / "data.nii")
    content = data.read_bytes()
    (tmp_path / "a.mhd").write_text(
        "NDims = 3\nDimSize = 14 12 10\nElementType = MET_SHORT\n"
        "HeaderSize = 352\nElementDataFile = data.nii\n"
    )
    event = run_apply(tmp_path, tmp_path / "a.mhd", sitk.TranslationTransform(3, (1, 0, 0)), "data.nii")
    assert "input" in event.message
    assert data.read_bytes() == content


@pytest.mark.parametrize("arguments", [{"interpolation": "sinc"}, {"fill": "air"}, {"fill": np.nan}])
def test_an_invalid_argument_raises_an_isareg_error(arguments):
    with pytest.raises(IsaregError, match=next(iter(arguments))):
        apply(create_noise_image(), sitk.Transform(), create_noise_image(), **arguments)
