"""The scored pairs, by suite.

Each suite is a function of `data_directory` and `work_directory` that returns a list of `Case`. Synthetic
pairs are written to `work_directory`. The suites named `other-*` hold pairings that are kept out of tuning.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

from isareg.data.grid import Grid
from isareg.demo.pair import get_brain_path

COLIN_PATH = Path("/usr/share/mricron/templates/ch2bet.nii.gz")  # from Debian's mricron-data
# The Desikan-Killiany-Tourville regions of each lobe.
LOBE_REGIONS = (
    (3, 12, 14, 17, 18, 19, 20, 24, 27, 28),
    (8, 22, 25, 29, 31),
    (6, 7, 9, 15, 16, 30, 34),
    (5, 11, 13, 21),
    (2, 10, 23, 26),
    (35,),
)
LPBA_IGNORED_LABELS = (181, 182)  # the cerebellum and the brainstem, which are blanked in the images


@dataclass(frozen=True)
class Case:
    """A pair with one kind of ground truth: both label maps, a `warp`, or `landmarks`.

    With `warp`, the true displacement field, `template_labels` is the mask in which it is compared.
    `landmarks` holds one (template CSV, subject CSV) pair for each group of landmarks.
    """

    template: Path
    subject: Path
    template_labels: Path | None = None
    subject_labels: Path | None = None
    warp: Path | None = None
    landmarks: tuple[tuple[Path, Path], ...] = ()
    ignored_labels: tuple[int, ...] = ()

    @property
    def name(self):
        """Identifies the pair within its suite."""
        return ":".join(path.name.partition(".")[0] for path in (self.template, self.subject))


def get_labels_path(path):
    return path.with_name(path.name.replace(".nii", "_labels.nii"))


def create_labelled_case(template, subject):
    return Case(template, subject, get_labels_path(template), get_labels_path(subject))


def create_landmark_case(template, subject, group_suffixes=("",)):
    groups = tuple(
        tuple(path.with_name(path.name.replace(".nii.gz", f"{suffix}.csv")) for path in (template, subject))
        for suffix in group_suffixes
    )
    return Case(template, subject, landmarks=groups)


def list_named_pairs(data_directory, _work_directory, *, pattern, pairs, ignored_labels=()):
    """`pairs` is text such as "1:2 3:4", template first. Each name fills the `{}` of `pattern`."""
    cases = [
        create_labelled_case(*(data_directory / f"{pattern.format(name)}.nii.gz" for name in pair.split(":")))
        for pair in pairs.split()
    ]
    return [replace(case, ignored_labels=ignored_labels) for case in cases]


list_brains = partial(list_named_pairs, pattern="brains/sub0{}", pairs="1:2 3:4 5:6")
list_other_brains = partial(list_brains, pairs="4:7 8:1 6:3")
list_lpba = partial(
    list_named_pairs, pattern="lpba/S{}", pairs="07:08 09:10", ignored_labels=LPBA_IGNORED_LABELS
)
list_mice = partial(list_named_pairs, pattern="mice/{}", pairs="1:2 3:4")
list_abdomens = partial(list_named_pairs, pattern="abdomen/{}", pairs="01:02 03:05 08:10 13:15 19:20")
list_fetal = partial(list_named_pairs, pattern="fetal/week{}", pairs="21:25 25:29 29:33")


def list_ct_mr(data_directory, _work_directory, names=("01", "02", "03", "05")):
    template = data_directory / "abdomen-ct/ct.nii.gz"
    return [create_labelled_case(template, data_directory / f"abdomen/{name}.nii.gz") for name in names]


def list_hearts(data_directory, _work_directory):
    paths = sorted(data_directory.glob("hearts/*_ED.nii.gz"))
    return [create_labelled_case(path, path.with_name(path.name.replace("ED", "ES"))) for path in paths]


def list_hippocampi(data_directory, _work_directory):
    paths = sorted(data_directory.glob("hippocampus/???.nii.gz"))
    return list(map(create_labelled_case, paths[::2], paths[1::2]))


def list_livers(data_directory, _work_directory):
    """Each exhaled volume with its two inhaled ones, with landmarks inside and outside the liver."""
    return [
        create_landmark_case(
            path, path.with_name(path.name.replace("exhale", phase)), ("_inside", "_outside")
        )
        for path in sorted(data_directory.glob("liver/*_exhale.nii.gz"))
        for phase in ("inhale1", "inhale2")
    ]


def list_lung_ct(data_directory, _work_directory):
    paths = (data_directory / f"lungs/ct_{visit}.nii.gz" for visit in ("baseline", "followup"))
    return [create_landmark_case(*paths)]


def list_vessels(data_directory, _work_directory):
    paths = sorted(data_directory.glob("lungs/vessels*_1.nii.gz"))
    return [create_landmark_case(path, path.with_name(path.name.replace("_1.", "_2."))) for path in paths]


def create_contrasts(data_directory, work_directory):
    """A T1 under a known warp, against the same patient's T2 and FLAIR."""
    t1 = sitk.ReadImage(data_directory / "contrasts/T1.nii.gz")
    paths = _write_warped_template(t1, _create_random_warp(t1, 0), work_directory / "contrasts")
    return [Case(subject=data_directory / f"contrasts/{name}.nii.gz", **paths) for name in ("T2", "FLAIR")]


def create_cropped(data_directory, work_directory):
    """The `brains` suite, cropped to the bounding boxes."""

    def crop_pair(image, labels):
        indices = np.argwhere(sitk.GetArrayViewFromImage(image))[:, ::-1]
        box = tuple(map(slice, indices.min(0).tolist(), (indices.max(0) + 1).tolist()))
        return image[box], labels[box]

    return _derive_cases(list_brains(data_directory, work_directory), crop_pair, work_directory / "cropped")


def create_lobes(data_directory, work_directory):
    """Brains in 2 mm voxels, with twelve large labels."""
    lobe_by_region = np.zeros(3000, np.uint8)
    for lobe, regions in enumerate(LOBE_REGIONS, 1):
        lobe_by_region[1000 + np.array(regions)] = lobe
        lobe_by_region[2000 + np.array(regions)] = lobe + len(LOBE_REGIONS)

    def downsample_pair(image, labels):
        image = sitk.BinShrink(image, [2, 2, 2])
        regions = sitk.GetArrayViewFromImage(labels).astype(int)
        merged = Grid.from_image(labels).to_image(lobe_by_region[regions])
        return image, sitk.Resample(merged, image, interpolator=sitk.sitkNearestNeighbor)

    cases = list_other_brains(data_directory, work_directory)
    return _derive_cases(cases, downsample_pair, work_directory / "lobes")


def create_heads(data_directory, work_directory):
    """Whole heads in thick slices, each against itself under a known warp."""
    cases = []
    for seed, name in enumerate(("study2_T1", "study1_FLAIR"), 1):
        image = sitk.ReadImage(path := data_directory / f"clinical/{name}.nii.gz")
        paths = _write_warped_template(image, _create_random_warp(image, seed), work_directory / name)
        cases.append(Case(subject=path, **paths))
    return cases


def create_colin(_data_directory, work_directory):
    """Colin27 against ICBM152, scored on the two brightest of three intensity classes in the brain."""
    paths = []
    for name, source_path in (("icbm", get_brain_path()), ("colin", COLIN_PATH)):
        image = sitk.ReadImage(source_path, sitk.sitkFloat32)
        paths.append(write_image(image, work_directory / f"{name}.nii.gz"))
        write_image(sitk.Maximum(sitk.OtsuMultipleThresholds(image, 3), 1) - 1, get_labels_path(paths[-1]))
    return [create_labelled_case(*paths)]


def create_large(data_directory, work_directory):
    """Two Gaussian bumps of 25 mm in a brain, scored where the displacement exceeds 15 mm."""
    paths = [data_directory / f"brains/{name}.nii.gz" for name in ("sub01", "sub03", "sub05")]
    return [
        Case(subject=path, **_write_bumped_template(path, seed, work_directory))
        for seed, path in enumerate(paths, 10)
    ]


def create_large_contrasts(data_directory, work_directory):
    """The bumps of `create_large` in a T1, against the T2 and the FLAIR."""
    t1_path = data_directory / "contrasts/T1.nii.gz"
    return [
        Case(
            subject=t1_path.with_name(f"{name}.nii.gz"),
            **_write_bumped_template(t1_path, seed, work_directory),
        )
        for seed, name in enumerate(("T2", "FLAIR", "T2"), 13)
    ]


def compute_voxel_positions(grid):
    """Return the LPS millimetres (k, j, i, 3) of every voxel of `grid`."""
    return grid.to_points(np.moveaxis(np.indices(grid.shape), 0, -1))


def write_image(image, path):
    sitk.WriteImage(image, path)
    return Path(path)


def _write_bumped_template(path, seed, work_directory):
    image = sitk.ReadImage(path)
    points = compute_voxel_positions(Grid.from_image(image)).astype(np.float32)
    axis, *directions = (v / np.linalg.norm(v) for v in np.random.default_rng(seed).standard_normal((3, 3)))
    centres = points[sitk.GetArrayViewFromImage(image) > 0].mean(0, dtype=float) + np.outer((35, -35), axis)
    warp = sum(
        25 * direction * np.exp(-np.square(points - centre).sum(-1, keepdims=True) / (2 * 17**2))
        for centre, direction in zip(centres, directions, strict=True)
    )
    return _write_warped_template(
        image, warp, work_directory / f"bumps-{seed}", np.linalg.norm(warp, axis=-1) > 15
    )


def _create_random_warp(image, seed):
    grid = Grid.from_image(image)
    noise = np.random.default_rng(seed).standard_normal((*grid.shape, 3))
    warp = gaussian_filter(noise, (*(10 / grid.spacing), 0), mode="wrap")
    return warp * 3 / warp.std()


def _write_warped_template(image, warp, prefix, region=True):
    """Return the `Case` fields of `image` resampled through `warp`, scored in its foreground in `region`."""
    grid = Grid.from_image(image)
    template = sitk.Resample(image, sitk.DisplacementFieldTransform(grid.to_image(warp)))
    voxels = sitk.GetArrayViewFromImage(template)
    mask = (voxels > 0.05 * np.percentile(voxels, 99)) & region
    return {
        "template": write_image(template, f"{prefix}.nii.gz"),
        "template_labels": write_image(grid.to_image(mask.astype(np.uint8)), f"{prefix}_labels.nii"),
        "warp": write_image(grid.to_image(warp.astype(np.float32)), f"{prefix}_warp.nii"),
    }


def _derive_cases(cases, convert_pair, prefix):
    """Write each volume of `cases` and its labels through `convert_pair(image, labels)`."""

    def write_converted(path):
        image, labels = convert_pair(sitk.ReadImage(path), sitk.ReadImage(get_labels_path(path)))
        output_path = write_image(image, f"{prefix}-{path.name}")
        write_image(labels, get_labels_path(output_path))
        return output_path

    return [create_labelled_case(*map(write_converted, (case.template, case.subject))) for case in cases]


SUITES = {
    "brains": list_brains,
    "hearts": list_hearts,
    "hippocampus": list_hippocampi,
    "contrasts": create_contrasts,
    "lpba": list_lpba,
    "fetal": list_fetal,
    "mice": list_mice,
    "abdomen": list_abdomens,
    "ct-mr": list_ct_mr,
    "liver": list_livers,
    "lung-ct": list_lung_ct,
    "vessels": list_vessels,
    "cropped": create_cropped,
    "large": create_large,
    "large-contrasts": create_large_contrasts,
    "lobes": create_lobes,
    "heads": create_heads,
    "colin": create_colin,
    "other-brains": list_other_brains,
    "other-lpba": partial(list_lpba, pairs="08:09 10:07"),
    "other-fetal": partial(list_fetal, pairs="25:21 33:29 21:29"),
    "other-mice": partial(list_mice, pairs="2:3 4:1"),
    "other-abdomen": partial(list_abdomens, pairs="02:03 05:08 10:13 15:19 20:01"),
    "other-ct-mr": partial(list_ct_mr, names=("08", "10", "13", "15")),
}
