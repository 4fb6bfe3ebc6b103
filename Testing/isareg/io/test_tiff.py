import numpy as np
import pytest
import tifffile

from isareg import IsaregError
from isareg.io.images import read_volume
from samples import get_voxels

VOXELS = np.random.default_rng(0).integers(0, 4000, (6, 8, 10)).astype(np.uint16)


def write_imagej_stack(path, voxels=VOXELS, byteorder="<", **metadata):
    metadata = {"axes": "ZYX"} | metadata
    tifffile.imwrite(path, voxels, imagej=True, byteorder=byteorder, resolution=(2.5, 4), metadata=metadata)
    return path


@pytest.mark.parametrize(("unit", "millimetres"), [("um", 1e-3), ("micron", 1e-3), ("nm", 1e-6), ("cm", 10)])
@pytest.mark.parametrize("byteorder", "<>")
def test_the_imagej_calibration_gives_the_geometry(tmp_path, unit, millimetres, byteorder):
    image = read_volume(
        write_imagej_stack(tmp_path / "a.tif", VOXELS, byteorder, unit=unit, spacing=3, xorigin=5)
    )
    np.testing.assert_allclose(image.GetSpacing(), np.array([0.4, 0.25, 3]) * millimetres)
    np.testing.assert_allclose(image.GetOrigin(), [-2 * millimetres, 0, 0])
    np.testing.assert_array_equal(get_voxels(image), VOXELS)


def test_a_linear_intensity_calibration_is_applied(tmp_path):
    image = read_volume(write_imagej_stack(tmp_path / "a.tif", cf=0, c0=-32768, c1=2))
    np.testing.assert_array_equal(get_voxels(image), 2.0 * VOXELS - 32768)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"axes": "ZCYX"}, "3 channels"),
        ({"axes": "TZYX"}, "time series of 2 frames"),
        ({"axes": "TZYX", "unit": "degree"}, "degree"),
    ],
)
def test_a_stack_that_is_not_one_volume_is_rejected(tmp_path, metadata, expected):
    with pytest.raises(IsaregError, match=expected):
        read_volume(write_imagej_stack(tmp_path / "a.tif", VOXELS.reshape(2, 3, 8, 10), **metadata))


@pytest.mark.parametrize("bigtiff", [False, True])
def test_ome_metadata_gives_the_spacing_and_the_channels(tmp_path, bigtiff):
    path = tmp_path / "a.ome.tif"
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.7, "PhysicalSizeZ": 2, "PhysicalSizeZUnit": "mm"}
    tifffile.imwrite(path, VOXELS, bigtiff=bigtiff, metadata={"axes": "ZYX", **sizes})
    np.testing.assert_allclose(read_volume(path).GetSpacing(), [0.0005, 0.0007, 2])
    tifffile.imwrite(path, VOXELS.reshape(3, 2, 8, 10), bigtiff=bigtiff, metadata={"axes": "ZCYX"})
    with pytest.raises(IsaregError, match="2 channels"):
        read_volume(path)
