import os
import stat
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from isareg import IsaregError
from isareg.io.atomic import check_outputs, write_outputs, write_text
from isareg.io.images import VOLUME_SUFFIXES, read_volume, write_volume
from samples import assert_same_volume, create_noise_image, write_file

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/a.nii", "does not exist"),
        ("a.png", "must end in .nii.gz or"),
        ("a\0.nii", "not a valid file name|not valid"),
        (".", "is a directory"),
        ("x" * 300 + ".nii", "cannot be written"),
    ],
)
def test_an_unwritable_output_is_found_without_leaving_anything(tmp_path, name, cause):
    with pytest.raises(IsaregError, match=cause):
        check_outputs([(tmp_path / name, VOLUME_SUFFIXES)])
    assert not list(tmp_path.iterdir())


@posix_only
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_not_overwritten_under_another_name(tmp_path, link):
    source = write_file(create_noise_image(), tmp_path / "input.nii")
    link(source, tmp_path / "other.nii")
    with pytest.raises(IsaregError, match="this is an input"):
        check_outputs([(tmp_path / "other.nii", VOLUME_SUFFIXES)], [None, create_noise_image(), [source]])


@pytest.mark.parametrize(
    ("header_name", "header"),
    [("a.nhdr", "NRRD0004\ndata file: voxels.nii\n"), ("a.mhd", "ElementDataFile = voxels.nii\n")],
)
def test_the_detached_data_file_of_an_input_is_not_overwritten(tmp_path, header_name, header):
    (tmp_path / header_name).write_text(header)
    (tmp_path / "voxels.nii").write_bytes(bytes(8))
    with pytest.raises(IsaregError, match="this is an input"):
        check_outputs([(tmp_path / "voxels.nii", VOLUME_SUFFIXES)], [tmp_path / header_name])


def test_two_outputs_cannot_share_a_name(tmp_path):
    with pytest.raises(IsaregError, match="two outputs"):
        check_outputs([(tmp_path / name, VOLUME_SUFFIXES) for name in ("a.nii", "A.nii")])


def test_a_failure_leaves_earlier_files_as_they_were(tmp_path):
    def fail(path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "a.json").write_text("old")
    with pytest.raises(IsaregError, match=r"b\.json: cannot be written \(No space left"):
        write_outputs({tmp_path / "a.json": partial(write_text, "new"), tmp_path / "b.json": fail})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.json": "old"}


def test_a_stale_file_is_deleted_only_if_all_writers_succeed(tmp_path):
    def fail(_path):
        raise OSError(28, "No space left on device")

    (tmp_path / "stale.json").write_text("old")
    deletions = {tmp_path / "stale.json": None, tmp_path / "absent.json": None}
    with pytest.raises(IsaregError):
        write_outputs(deletions | {tmp_path / "a.json": fail})
    assert [path.name for path in tmp_path.iterdir()] == ["stale.json"]
    write_outputs(deletions | {tmp_path / "a.json": partial(write_text, "new")})
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


@posix_only
def test_other_users_cannot_read_a_file_while_it_is_written(tmp_path):
    def write(path):
        path.write_text(oct(stat.S_IMODE(path.parent.stat().st_mode)))

    write_outputs({tmp_path / "a.json": write})
    assert (tmp_path / "a.json").read_text() == "0o700"


@pytest.mark.parametrize("name", ["É 脳.NII.GZ", "A.MHA", "a.seg.Nrrd"])
def test_an_output_gets_exactly_the_name_asked_for(tmp_path, name):
    write_outputs({tmp_path / name: partial(write_volume, create_noise_image())})
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert_same_volume(read_volume(tmp_path / name), create_noise_image())


FULL_DISK = """
import resource, numpy as np, SimpleITK as sitk
from isareg import IsaregError
from isareg.io.atomic import write_outputs
from isareg.io.images import VOLUME_SUFFIXES, write_volume
from isareg.io.transforms import TRANSFORM_SUFFIXES, write_transform
voxels = np.random.default_rng(0).random((20, 20, 20, 3))
image = sitk.GetImageFromArray(voxels[..., 0])
warp = sitk.DisplacementFieldTransform(sitk.GetImageFromArray(voxels, True))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for suffix in TRANSFORM_SUFFIXES:
    write, item = (write_volume, image) if suffix in VOLUME_SUFFIXES else (write_transform, warp)
    try:
        write_outputs({"a" + suffix: lambda path: write(item, path)})
    except IsaregError as error:
        print(error, flush=True)
"""


@posix_only
def test_no_format_is_left_half_written_on_a_full_disk(tmp_path):
    process = subprocess.run(
        [sys.executable, "-Bc", FULL_DISK], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert not list(tmp_path.iterdir())
    assert process.stdout.count("cannot be written") == 6


def test_two_forms_of_an_accent_are_one_name(tmp_path):
    with pytest.raises(IsaregError, match="two outputs"):
        check_outputs([(tmp_path / name, VOLUME_SUFFIXES) for name in ("\u00e9.nii", "e\u0301.nii")])


def test_a_name_that_is_not_unicode_is_rejected_before_itk_sees_it(tmp_path):
    with pytest.raises(IsaregError, match="not valid Unicode"):
        check_outputs([(tmp_path / "caf\udce9.nii", VOLUME_SUFFIXES)])


def test_a_rename_is_retried_while_the_target_is_locked(tmp_path, monkeypatch):
    lock_errors, replace = [PermissionError(13, "in use")] * 2, Path.replace

    def replace_unless_locked(file, target):
        if lock_errors:
            raise lock_errors.pop()
        return replace(file, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    write_outputs({tmp_path / "a.json": partial(write_text, "new")})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_a_sheared_grid_is_kept_or_rejected_but_never_straightened(tmp_path):
    sheared = create_noise_image()
    sheared.SetDirection((1, 0, 0, 0, 1, 0.28, 0, 0, 0.96))
    with pytest.raises(IsaregError, match=r"a\.nii\.gz: cannot be written.*use nrrd"):
        write_outputs({tmp_path / "a.nii.gz": partial(write_volume, sheared)})
    write_outputs({tmp_path / "a.nrrd": partial(write_volume, sheared)})
    assert_same_volume(read_volume(tmp_path / "a.nrrd"), sheared)


def test_an_extension_may_come_twice(tmp_path):
    write_outputs({tmp_path / "a.nii.nii.gz": partial(write_volume, create_noise_image())})
    assert_same_volume(read_volume(tmp_path / "a.nii.nii.gz"), create_noise_image())
