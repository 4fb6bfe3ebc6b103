"""Runs another registration tool in a process of its own: `peers.py METHOD TEMPLATE SUBJECT DIRECTORY`.

It writes the full transform as DIRECTORY/field.nii, a displacement field. DIRECTORY/seconds holds the time
from reading the inputs to the tool's own result, without imports. It needs no isareg in its environment.
"""

import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

CONVEX_ADAM_VOXEL_BUDGET = 2_500_000


@contextmanager
def record_seconds(directory):
    start_time = time.perf_counter()
    yield
    (directory / "seconds").write_text(str(time.perf_counter() - start_time))


def run_greedy(template, subject, directory, metric="NCC 2x2x2", schedule="100x50x10", affine=True):
    from picsl_greedy import Greedy3D

    execute = Greedy3D().execute
    common = f'-V 0 -threads 2 -float -m {metric} -i "{template}" "{subject}"'
    matrix, warp, field = (f'"{directory / name}"' for name in ("affine.mat", "warp.nii", "field.nii"))
    with record_seconds(directory):
        if affine:
            execute(f"{common} -a -dof 12 -ia-image-centers -n 100x50x0 -o {matrix}")
        execute(f"{common} -n {schedule} -o {warp}" + f" -it {matrix}" * affine)
    execute(f'-V 0 -rf "{template}" -rc {field} -r {warp}' + f" {matrix}" * affine)


def run_ants(template, subject, directory, **settings):
    import ants

    with record_seconds(directory):
        images = ants.image_read(template), ants.image_read(subject)
        result = ants.registration(*images, "SyN", outprefix=f"{directory}/", **settings)
    field = ants.apply_transforms(*images, result["fwdtransforms"], compose=f"{directory}/")
    ants.image_write(ants.image_read(field), str(directory / "field.nii"))


def run_elastix(template, subject, directory):
    import itk

    maps = itk.ParameterObject.New()
    for name in ("affine", "bspline"):
        maps.AddParameterMap(maps.GetDefaultParameterMap(name))
    maps.SetParameter("WriteResultImage", "false")
    itk.imread(template, itk.F), itk.ElastixRegistrationMethod
    with record_seconds(directory):
        images = itk.imread(template, itk.F), itk.imread(subject, itk.F)
        _, result = itk.elastix_registration_method(*images, parameter_object=maps)
    vectors = itk.transformix_deformation_field(images[1], result, output_directory=str(directory))
    itk.imwrite(vectors, directory / "field.nii")


def run_convex_adam(template, subject, directory):
    """`convex_adam_pt` with its defaults, on cubic voxels over the template, after matching the centres."""
    import numpy as np
    import SimpleITK as sitk
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    def compute_centre(image):
        return np.array(image.TransformContinuousIndexToPhysicalPoint((np.array(image.GetSize()) - 1) / 2))

    with record_seconds(directory):
        fixed, moving = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (template, subject))
        extent, spacing = np.multiply(fixed.GetSize(), fixed.GetSpacing()), min(fixed.GetSpacing())
        while (size := np.ceil(extent / spacing - 1e-6)).prod() > CONVEX_ADAM_VOXEL_BUDGET:
            spacing *= 1.01
        reference = sitk.Image(size.astype(int).tolist(), sitk.sitkFloat32)
        reference.SetSpacing([spacing] * 3)
        reference.SetDirection(fixed.GetDirection())
        reference.SetOrigin(compute_centre(fixed) - compute_centre(reference))
        translation = compute_centre(moving) - compute_centre(fixed)
        images = [
            sitk.Resample(
                image,
                reference,
                sitk.TranslationTransform(3, offset),
                defaultPixelValue=float(sitk.GetArrayViewFromImage(image).min()),
            )
            for image, offset in ((fixed, (0, 0, 0)), (moving, translation.tolist()))
        ]
        steps = convex_adam_pt(*images, device=torch.device("cpu"))  # in voxels, along k, j and i
    vectors = spacing * steps[..., ::-1] @ np.reshape(fixed.GetDirection(), (3, 3)).T + translation
    field = sitk.GetImageFromArray(vectors, isVector=True)
    field.CopyInformation(reference)
    sitk.WriteImage(field, directory / "field.nii")


PEERS = {
    "greedy": run_greedy,
    "greedy-no-affine": partial(run_greedy, affine=False),
    "greedy-one-level": partial(run_greedy, affine=False, schedule="100"),
    "greedy-nmi": partial(run_greedy, metric="NMI"),
    "ants": run_ants,
    "ants-cc": partial(
        run_ants, syn_metric="CC", syn_sampling=2, reg_iterations=(100, 70, 20), grad_step=0.25
    ),
    "convexadam": run_convex_adam,
    "elastix": run_elastix,
}

if __name__ == "__main__":
    method, template, subject, directory = sys.argv[1:]
    PEERS[method](template, subject, Path(directory))
