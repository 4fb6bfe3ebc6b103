import numpy as np
import pytest
import SimpleITK as sitk

import isareg
from isareg.featuremaps import MAP_NAMES, FeatureMaps, get_map_path, read_archive
from isareg.probe import Probe
from phantoms import load_brain
from samples import create_oblique_image, run_command, write_file


def create_textured_image():
    from scipy.ndimage import gaussian_filter

    voxels = np.zeros((30, 32, 34), np.float32)
    texture = gaussian_filter(np.random.default_rng(0).standard_normal((24, 26, 28)), 1.5)
    voxels[3:-3, 3:-3, 3:-3] = 100 + 300 * texture
    return create_oblique_image(voxels, spacing=(1, 1, 1))


@pytest.fixture(scope="module")
def moved_pair():
    """A volume, and the same one elsewhere and brighter."""
    other = create_textured_image() * 7
    other.SetOrigin(np.add(other.GetOrigin(), (50, 0, -20)))
    return create_textured_image(), other


@pytest.fixture(scope="module")
def extracted(moved_pair):
    return isareg.features(*moved_pair)


def test_the_same_anatomy_gets_the_same_values_and_colours(extracted):
    first, second = extracted.maps
    for name in ("layer1", "layer2", "overview1", "overview2"):
        first_values, second_values = (getattr(maps, name).astype(int) for maps in (first, second))
        assert np.abs(first_values - second_values).max() <= 4
        assert first_values[first.foreground > 0].std(axis=0).min() > 5
    assert np.percentile(first.layer1[first.foreground > 0], 99, axis=0) == pytest.approx(100, abs=5)


def test_the_probe_finds_the_same_point_in_the_other_volume(extracted):
    grid = extracted.maps[0].grid
    point = grid.to_points((12, 14, 19))
    np.testing.assert_allclose(Probe(*extracted.maps).at(point).best_point - point, (50, 0, -20), atol=1e-3)


def test_the_command_writes_the_same_maps_for_files_of_one_name(extracted, moved_pair, tmp_path):
    (tmp_path / "b").mkdir()
    paths = (
        write_file(moved_pair[0], tmp_path / "T1.nrrd"),
        write_file(moved_pair[1], tmp_path / "b" / "T1.nrrd"),
    )
    directories = run_command("features", *paths, "--output-dir", tmp_path / "out")[-1].result["folders"]
    assert directories == [str(tmp_path / "out" / name) for name in ("1-T1", "2-T1")]
    for directory, expected in zip(directories, extracted.maps, strict=True):
        written = FeatureMaps.read(directory)
        np.testing.assert_allclose(written.grid.matrix, expected.grid.matrix, atol=1e-9)
        for name in MAP_NAMES:
            np.testing.assert_array_equal(getattr(written, name), getattr(expected, name))

    again = isareg.features(*paths, model=tmp_path / "out" / "model.npz")
    np.testing.assert_array_equal(again.maps[0].layer2, extracted.maps[0].layer2)

    write_file(sitk.Image(3, 3, 3, sitk.sitkUInt8), get_map_path(directories[0], "layer1"))
    with pytest.raises(isareg.IsaregError, match="not a feature map"):
        FeatureMaps.read(directories[0])


def test_the_archive_holds_the_same_maps_as_the_api_returns(extracted, moved_pair, tmp_path):
    paths = list(map(write_file, moved_pair, (tmp_path / "a.nrrd", tmp_path / "b.nrrd")))
    archive, model = tmp_path / "maps.npz", tmp_path / "learned.npz"
    assert run_command("features", *paths, "--archive", archive, "--save-model", model)[-1].status == 0
    for written, expected in zip(read_archive(archive), extracted.maps, strict=True):
        assert written.grid.shape == expected.grid.shape
        np.testing.assert_allclose(written.grid.matrix, expected.grid.matrix, atol=1e-9)
        for name in MAP_NAMES:
            np.testing.assert_array_equal(getattr(written, name), getattr(expected, name), strict=True)

    assert "is an input" in run_command("features", *paths, "--model", model, "--archive", model)[-1].message
    assert "--output-dir or --archive" in run_command("features", *paths)[-1].message
    archive.write_bytes(archive.read_bytes()[:1000])
    for path in (archive, model):
        with pytest.raises(isareg.IsaregError, match="not an archive of feature maps"):
            read_archive(path)


def test_the_command_keeps_a_users_model_and_another_volumes_maps(moved_pair, tmp_path):
    (tmp_path / "b").mkdir()
    first, second = map(write_file, moved_pair, (tmp_path / "T1.nrrd", tmp_path / "b" / "T1.nrrd"))
    (tmp_path / "model.npz").write_text("mine")
    assert "model.npz: it exists" in run_command("features", first, "--output-dir", tmp_path)[-1].message
    assert (tmp_path / "model.npz").read_text() == "mine"
    for _ in range(2):
        assert run_command("features", first, "--output-dir", tmp_path / "out")[-1].status == 0
    assert "it exists" in run_command("features", second, "--output-dir", tmp_path / "out")[-1].message


def test_a_missing_volume_leaves_no_directory(tmp_path):
    message = run_command("features", tmp_path / "absent.nii", "--output-dir", tmp_path / "out")[-1].message
    assert "absent.nii: no such file" in message
    assert not (tmp_path / "out").exists()


def test_max_voxels_limits_the_grid_and_keeps_its_extent():
    full, limited = (isareg.features(load_brain(), max_voxels=limit).maps[0].grid for limit in (None, 20_000))
    assert 15_000 < limited.voxel_count <= 20_000 < full.voxel_count
    np.testing.assert_allclose(limited.extent, full.extent, atol=limited.spacing.max())


@pytest.mark.parametrize("max_voxels", [0, -5, 999, 2.5e4, "many"])
def test_an_invalid_max_voxels_is_an_error(max_voxels):
    with pytest.raises(isareg.IsaregError, match="max_voxels must be an integer"):
        isareg.features(load_brain(), max_voxels=max_voxels)
