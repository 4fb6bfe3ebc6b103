import SimpleITK as sitk

from isareg import Report
from isareg.demo.pair import get_brain_path
from samples import get_voxels, run_command, write_file


def test_the_demo_recovers_the_known_warp_of_a_real_brain_and_draws_it(tmp_path):
    small = write_file(sitk.BinShrink(sitk.ReadImage(get_brain_path()), [4] * 3), tmp_path / "small.nrrd")
    finished = run_command("demo", "--volume", small, "--output-dir", tmp_path / "demo")[-1]
    report = Report.from_dict(finished.result)
    assert report.landmark_error_before_mm > 8
    assert report.landmark_error_after_mm < 2.5
    assert f"{report.landmark_error_after_mm:.2f} mm after" in finished.summary
    assert get_voxels(sitk.ReadImage(tmp_path / "demo" / "picture.png"))[..., :3].std() > 30


def test_the_demo_keeps_a_users_file_in_its_output_directory(tmp_path):
    (tmp_path / "subject.nii.gz").write_text("mine")
    assert "subject.nii.gz: it exists" in run_command("demo", "--output-dir", tmp_path)[-1].message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
