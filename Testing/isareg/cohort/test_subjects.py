import numpy as np
import pytest
import SimpleITK as sitk

from isareg import IsaregError, Subject
from isareg.cohort.subjects import collect_cohort
from samples import create_block_labels, create_noise_image, write_dicom_series, write_file


def describe_cohort(sources, directory):
    def get_relative_path(path):
        return path and path.relative_to(directory).as_posix()

    return [
        (
            subject.name,
            *map(get_relative_path, (subject.volume, subject.mask, subject.labels, *subject.contrasts)),
        )
        for subject in collect_cohort(sources).subjects
    ]


@pytest.mark.parametrize(
    "text",
    [
        "subject,name,mask,labels\nscans/a.nii,Zoë,m.nii,l.nii\nb.nii,007,,\n",
        "\ufeffSubject;Name;Mask;Labels\r\nscans/a.nii;Zoë;m.nii;l.nii\r\nb.nii;007;;\r\n;;;\r\n",
        "sep=;\nA, B;;\n\nImage path;ID;kg;Masks;label_file\nscans\\a.nii;Zoë;3,5;m.nii;l.nii\nb.nii;007",
        'subject\timage\tmask\tlabels\t\r Zoë \t"""scans/a.nii"""\tm.nii \tl.nii\t\r\r007\tb.nii\t\t\t',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "a.CSV").write_bytes(text.encode())
    assert describe_cohort(tmp_path / "a.CSV", tmp_path) == [
        ("Zoë", "scans/a.nii", "m.nii", "l.nii"),
        ("007", "b.nii", None, None),
    ]


def test_contrasts_come_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("contrast 10,subject,contrast2\nc.nii,a.nii,b.nii")
    assert describe_cohort(tmp_path / "a.csv", tmp_path) == [("a", "a.nii", None, None, "b.nii", "c.nii")]


def test_a_plain_list_needs_no_header(tmp_path):
    (tmp_path / "Doe, J.nii").touch()
    (tmp_path / "list.txt").write_text('Doe, J.nii\n\n"b, c.nii"\n')
    assert [row[1] for row in describe_cohort(tmp_path / "list.txt", tmp_path)] == ["Doe, J.nii", "b, c.nii"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"subject,brain\na.nii,m.nii", "column 'brain' holds volumes"),
        (b"subject,mask,mask\na.nii,m.nii,n.nii", "two columns"),
        (b"subject,name\nDoe, J.nii,x", "line 2 has more cells"),
        (b"subject,mask\na.nii,\n,m.nii", "line 3 has nothing under 'subject'"),
        (b"scan,age\na.nii,3", "no row names the columns"),
        (b"subject\n", "lists no volumes"),
        ("subject\nZoë.nii".encode("cp1252"), "Save it as CSV UTF-8"),
        ("subject\na.nii".encode("utf-16"), "Save it as CSV UTF-8"),
    ],
)
def test_an_unclear_table_is_rejected_with_the_cause(content, cause, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(IsaregError, match=rf"a\.csv: .*{cause}"):
        collect_cohort(tmp_path / "a.csv")


def test_a_directory_stands_for_its_volumes_and_dicom_series(tmp_path):
    for name in ("s10.NII.GZ", "s2.nhdr", "s2.raw", "._s2.nii", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "results").mkdir()
    write_dicom_series(create_noise_image(), tmp_path / "s3")
    assert [row[1] for row in describe_cohort(tmp_path, tmp_path)] == ["s2.nhdr", "s3", "s10.NII.GZ"]
    assert [row[1] for row in describe_cohort(tmp_path / "s3", tmp_path)] == ["s3"]
    with pytest.raises(IsaregError, match="results: no volume"):
        collect_cohort(tmp_path / "results")


def test_masks_and_label_maps_in_a_directory_are_not_subjects(tmp_path, caplog):
    labels = create_block_labels()
    label_maps = {
        "a.nii.gz": labels > 0,
        "b.nrrd": sitk.Cast(labels, sitk.sitkFloat32),
        "c.seg.nrrd": sitk.Compose(labels, labels),
        "d_probseg.nii": create_noise_image(dtype=np.float32) / 120,
    }
    for name, image in label_maps.items():
        write_file(image, tmp_path / name)
    with pytest.raises(IsaregError, match="only masks and label maps"):
        collect_cohort(tmp_path)
    for name in ("brainmask.nii", "t1.nii"):
        write_file(create_noise_image(), tmp_path / name)
    cohort = collect_cohort(tmp_path)
    assert [subject.name for subject in cohort.subjects] == ["brainmask", "t1"]
    assert ", ".join(label_maps) in caplog.text
    assert tmp_path / "a.nii.gz" in cohort.files
    assert [subject.name for subject in collect_cohort(tmp_path / "a.nii.gz").subjects] == ["a"]


@pytest.mark.parametrize("sources", [None, 7, np.zeros((2, 2, 2)), "a\0.nii", Subject("a.nii", mask="\0")])
def test_an_invalid_source_raises_isareg_error(sources):
    with pytest.raises(IsaregError, match=r"must be a path|without geometry|null character"):
        collect_cohort(sources)


def test_names_hold_as_much_of_the_path_as_tells_them_apart():
    sources = [
        "a/anat/t1.nii",
        "b/anat/t1.nii.gz",
        "b/0.5mm.nrrd",
        create_noise_image(),
        Subject("c/t1.nii", "mine"),
    ]
    names = [subject.name for subject in collect_cohort(sources).subjects]
    assert names == ["a/anat/t1", "b/anat/t1", "0.5mm", "image 4", "mine"]


def test_a_pattern_that_the_shell_did_not_expand_stands_for_its_files(tmp_path):
    directory = tmp_path / "study [1]"
    directory.mkdir()
    for name in ("a.nii", "b.nii", "._a.nii", "c.nrrd"):
        (directory / name).touch()
    cohort = collect_cohort(str(directory / "*.nii"))
    assert [subject.name for subject in cohort.subjects] == ["a", "b"]
    cohort.require_readable()
    with pytest.raises(IsaregError, match="no file or directory matches"):
        collect_cohort(str(directory / "*.mha"))
