"""Measures what docs/cohorts.md says about models, batches and templates.

python Testing/Benchmarks/cohort.py DATA [models] [training] [batch] [template] [ants-crops] [ants-brains]
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scoring
import SimpleITK as sitk
import suites
from processes import measure_isareg

import isareg
from isareg.cohort.outcomes import read_outcomes


def time_command(*arguments):
    """Return the seconds and peak megabytes of a whole isareg process."""
    seconds, gigabytes = measure_isareg(arguments, None)
    return seconds, 1000 * gigabytes


def list_brain_paths(data_directory):
    return sorted(data_directory.glob("brains/sub??.nii.gz"))


def measure_models(data_directory, work_directory):
    """No model has seen a volume that it is scored on."""
    brains, hearts = (
        list_brain_paths(data_directory)[6:],
        sorted(data_directory.glob("hearts/*_E?.nii.gz"))[10:],
    )
    brain_model = isareg.train(brains)
    candidates = {
        "the pair": None,
        "other brains": brain_model,
        "other hearts": isareg.train(hearts),
        "brains, extended by hearts": isareg.train(hearts, extend=brain_model),
        "both from scratch": isareg.train(brains + hearts),
    }
    groups = {
        "brains": suites.list_brains(data_directory, work_directory),
        "hearts": suites.list_hearts(data_directory, work_directory)[:5],
    }
    for (name, model), (group, cases) in itertools.product(candidates.items(), groups.items()):
        rows = [
            scoring.score_transform(c, isareg.register(c.template, c.subject, model=model).transform)
            for c in cases
        ]
        print(f"{group}, learned from {name}: Dice {scoring.format_accuracy(scoring.average_metrics(rows))}")


def measure_training(data_directory, work_directory):
    paths = list(itertools.islice(itertools.cycle(list_brain_paths(data_directory)), 60))
    for name, arguments in {
        "60 brains": [*paths, "--output", work_directory / "60.npz"],
        "6 brains": [*paths[:6], "--output", work_directory / "6.npz"],
        "60 extended by 6": [
            *paths[:6],
            "--extend",
            work_directory / "60.npz",
            "--output",
            work_directory / "66.npz",
        ],
    }.items():
        print("{}: {:.1f} s, {:.0f} MB".format(name, *time_command("train", *arguments)))


def measure_batch(data_directory, work_directory):
    template, *subjects = list_brain_paths(data_directory)
    files = ["--output", work_directory / "a.nii.gz", "--transform", work_directory / "a.h5"]
    single = np.mean([time_command("register", template, subject, *files)[0] for subject in subjects[1:3]])
    reported = time_command("register", template, subjects[1], *files, "--report", work_directory / "a.json")[
        0
    ]
    one = time_command("batch", template, subjects[0], "--output-dir", work_directory / "one")[0]
    seven, memory = time_command("batch", template, *subjects, "--output-dir", work_directory / "seven")
    again = time_command("batch", template, *subjects, "--output-dir", work_directory / "seven")[0]
    further = (seven - one) / 6
    print(f"a further subject: {further:.2f} s; seven: {memory:.0f} MB, and {again:.1f} s when all are done")
    for name, seconds in (("register", single), ("register --report", reported), ("a batch of one", one)):
        print(f"  {further / seconds:.0%} of {name} ({seconds:.2f} s)")


def read_labels(path):
    return sitk.ReadImage(suites.get_labels_path(path), sitk.sitkUInt16)


def compute_overlap(label_maps):
    """The mean Dice of all pairs."""
    return np.mean([scoring.compute_dice(*pair) for pair in itertools.combinations(label_maps, 2)])


def compute_sharpness(image):
    """The mean gradient in the object, as a fraction of its mean value."""
    values, gradients = (sitk.GetArrayFromImage(each) for each in (image, sitk.GradientMagnitude(image)))
    inside = values > 0.5 * np.percentile(values[values > 0], 75)
    return gradients[inside].mean() / values[inside].mean()


def compute_residual_bias(template, transforms):
    """The length of the mean displacement and the mean length of one, without each rigid motion."""
    indices = np.argwhere(sitk.GetArrayViewFromImage(sitk.OtsuThreshold(template, 0, 1)))[:, ::-1]
    chosen = np.random.default_rng(0).choice(indices, 5000).tolist()
    points = np.array(list(map(template.TransformIndexToPhysicalPoint, chosen)))
    displacements = []
    for transform in transforms:
        moved = scoring.transform_points(transform, points)
        fixed, moving = points - points.mean(0), moved - moved.mean(0)
        left, _, right = np.linalg.svd(moving.T @ fixed)
        displacements.append(moving @ left @ right - fixed)
    return np.linalg.norm(np.mean(displacements, 0), axis=-1).mean(), np.linalg.norm(
        displacements, axis=-1
    ).mean()


def evaluate_template(files, work_directory):
    """Builds a template of `files`, then registers each of them to it again."""
    seconds, memory = time_command("template", *files, "--output", work_directory / "template.nii")
    template = sitk.ReadImage(work_directory / "template.nii")
    isareg.batch(template, files, work_directory / "out", volume_format="nii")
    transforms = [sitk.ReadTransform(outcome.transform) for outcome in read_outcomes(work_directory / "out")]
    warped_labels = [
        sitk.GetArrayFromImage(
            sitk.Resample(read_labels(path), template, transform, sitk.sitkNearestNeighbor)
        )
        for path, transform in zip(files, transforms, strict=True)
    ]
    print(f"isareg: {seconds:.1f} s, {memory:.0f} MB, overlap {compute_overlap(warped_labels):.3f}")
    print(
        "  mean displacement {:.2f} mm; of one image {:.2f} mm".format(
            *compute_residual_bias(template, transforms)
        )
    )
    return template


def measure_template(data_directory, work_directory):
    files = list_brain_paths(data_directory)
    built = evaluate_template(files, work_directory)
    affine = isareg.build_template(files, iterations=1, stages=("rigid", "affine"), preset="fast").image
    print(
        f"  sharpness {compute_sharpness(built):.4f}; of the affine average {compute_sharpness(affine):.4f}"
    )


def compare_crop_templates(data_directory, work_directory):
    compare_with_ants(sorted(data_directory.glob("hippocampus/???.nii.gz"))[:10], work_directory)


def compare_brain_templates(data_directory, work_directory):
    """In 2 mm voxels, as ANTs needs minutes for each registration at 1 mm."""
    files = [work_directory / path.name for path in list_brain_paths(data_directory)[:4]]
    for source, path in zip(list_brain_paths(data_directory), files, strict=False):
        sitk.WriteImage(image := sitk.BinShrink(sitk.ReadImage(source), [2, 2, 2]), path)
        labels = sitk.Resample(read_labels(source), image, interpolator=sitk.sitkNearestNeighbor)
        sitk.WriteImage(labels, suites.get_labels_path(path))
    compare_with_ants(files, work_directory)


def compare_with_ants(files, work_directory):
    import ants

    evaluate_template(files, work_directory)
    start_time = time.perf_counter()
    # Unlike isareg it averages the values as they are, and their scales may differ widely.
    images = [image / image.mean() for image in (ants.image_read(str(path)) for path in files)]
    built = ants.build_template(image_list=images)
    seconds, warped_labels = time.perf_counter() - start_time, []
    for index, (path, image) in enumerate(zip(files, images, strict=True)):
        transforms = ants.registration(built, image, "SyN", outprefix=str(work_directory / f"{index}_"))[
            "fwdtransforms"
        ]
        labels = ants.image_read(str(suites.get_labels_path(path)))
        warped_labels.append(
            ants.apply_transforms(built, labels, transforms, "nearestNeighbor").numpy().astype(int)
        )
    print(f"ANTsPy: {seconds:.1f} s, overlap {compute_overlap(warped_labels):.3f}")


def main(data_directory, *names):
    benchmarks = {
        "models": measure_models,
        "training": measure_training,
        "batch": measure_batch,
        "template": measure_template,
        "ants-crops": compare_crop_templates,
        "ants-brains": compare_brain_templates,
    }
    for name in names or benchmarks:
        with tempfile.TemporaryDirectory() as work_directory:
            benchmarks[name](Path(data_directory), Path(work_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
