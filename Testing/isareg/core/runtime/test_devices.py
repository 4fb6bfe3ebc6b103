"""Device selection and the fallback to the CPU.

The "meta" device stands in for a failing GPU: it raises RuntimeError once a value is needed.
"""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from isareg.core.isa import learning
from isareg.core.pipeline import Registrar
from isareg.core.stages import affine, update
from isareg.errors import IsaregError
from isareg.options import Options
from phantoms import (
    CPU,
    VOXEL_SIZE,
    align_pair,
    apply_mapping,
    compute_mean_distance,
    create_known_case,
    create_scan,
    create_smooth_warp,
    load_brain,
)
from samples import get_voxels

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()


META = torch.device("meta")


def create_registrar(device):
    registrar = Registrar(create_scan(load_brain(8)), Options(device="cpu"))
    registrar._runner.device = device
    return registrar


@pytest.fixture(scope="module")
def subject():
    return create_scan(sitk.Resample(load_brain(8), create_smooth_warp(load_brain(8))))


@pytest.fixture(scope="module")
def expected(subject):
    return create_registrar(CPU).align(subject)


def assert_fell_back_once(actual):
    assert actual.device == "cpu"
    assert [note.startswith("The GPU failed (") for note in actual.notes] == [True]


def test_the_cpu_repeats_a_run_that_failed_on_the_gpu(subject, expected):
    actual = create_registrar(META).align(subject)
    assert_fell_back_once(actual)
    assert expected.notes == []
    np.testing.assert_array_equal(actual.mapping.field.vectors, expected.mapping.field.vectors)


@pytest.mark.parametrize(
    "measure",
    [
        lambda result: result.compute_similarities(),
        lambda result: get_voxels(result.compute_mismatch()),
        lambda result: result.compute_inverse().field.vectors,
    ],
    ids=["similarity", "mismatch", "inverse"],
)
def test_measures_survive_a_gpu_failure_after_the_run(subject, expected, measure):
    actual = create_registrar(CPU).align(subject)
    # Leave the final state on a device whose values cannot be read.
    state = actual._snapshot.state
    fixed, moving = (
        replace(volume, values=volume.values.to(META), _downsampled={})
        for volume in (state.pyramid.fixed, state.pyramid.moving)
    )
    actual._snapshot.state = replace(
        state,
        pyramid=replace(state.pyramid, fixed=fixed, moving=moving, levels={}),
        deformation=replace(state.deformation, field=state.deformation.field.to(META)),
    )
    actual._runner.device = META
    np.testing.assert_allclose(measure(actual), measure(expected), atol=1e-4)
    assert_fell_back_once(actual)


def test_a_callback_s_runtime_error_propagates_instead_of_causing_a_fallback(subject):
    stages = []

    def cancel_once(stage, _fraction):
        stages.append(stage)
        if len(stages) == 1:
            raise RuntimeError("cancelled")

    with pytest.raises(RuntimeError, match="cancelled"):
        create_registrar(META).align(subject, on_progress=cancel_once)


def test_every_tensor_is_created_on_the_working_device():
    """One created on the default device instead would break a run on a GPU."""
    with torch.device("meta"):
        actual = align_pair(
            load_brain(6), sitk.ConstantPad(load_brain(6), [1, 2, 3], [0, 0, 0]), device="cpu"
        )
        assert actual.compute_similarities()[1] > 0.9
        assert get_voxels(actual.compute_mismatch()).mean() < 0.1
        assert compute_mean_distance(apply_mapping(actual.compute_inverse(), POINTS), POINTS) < 1


@pytest.mark.parametrize(
    ("module", "loop"),
    [(learning, "fit_subspaces"), (affine, "minimize_objective"), (update, "minimize_objective")],
)
def test_no_inner_loop_reads_a_value_from_its_device(module, loop, monkeypatch):
    """Each read would synchronize a GPU with its host."""
    called, original = set(), getattr(module, loop)

    class CallRecorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), keywords=None):
            called.add(function.__name__)
            if function == torch.Tensor.is_cpu.__get__:  # selects the branches of a GPU
                return False
            return function(*arguments, **keywords or {})

    def run_recorded(*arguments):
        with CallRecorder():
            return original(*arguments)

    monkeypatch.setattr(module, loop, run_recorded)
    align_pair(sitk.Resample(load_brain(6), create_smooth_warp(load_brain(6))), load_brain(6), device="cpu")
    assert "matmul" in called
    assert not called & {"item", "tolist", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_rejected():
    with pytest.raises(IsaregError, match="no CUDA GPU"):
        align_pair(TEMPLATE, load_brain(), device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_the_gpu_agrees_with_the_cpu():
    on_gpu, on_cpu = (align_pair(TEMPLATE, load_brain(), device=device) for device in ("cuda", "cpu"))
    assert (
        compute_mean_distance(apply_mapping(on_gpu.mapping, POINTS), apply_mapping(on_cpu.mapping, POINTS))
        < 0.1 * VOXEL_SIZE
    )
    assert (
        compute_mean_distance(
            apply_mapping(on_gpu.compute_inverse(), apply_mapping(on_gpu.mapping, POINTS)), POINTS
        )
        < 0.05 * VOXEL_SIZE
    )
    assert (on_gpu.device, on_gpu.notes) == ("cuda", [])
