"""New implementations of the interfaces take effect without patching."""

import numpy as np
import pytest
import torch

from isareg.core.config import (
    DEFAULT_CONFIG,
)
from isareg.core.losses.image import ImageLoss
from isareg.core.losses.regularization import RegularizationWeights
from isareg.core.losses.warped import warp_pair
from isareg.core.ops.displacement import Deformation
from isareg.core.pipeline import Registrar
from isareg.core.preprocessing.canonicalization import create_working_volume
from isareg.core.stages.base import PoseCandidate, State
from isareg.core.stages.linear import LinearStage
from isareg.core.stages.update import optimize_update
from isareg.data.grid import transform_points
from isareg.options import Options
from phantoms import (
    CPU,
    VOXEL_SIZE,
    align_known_case,
    apply_mapping,
    compute_mean_distance,
    create_brain_volume,
    create_known_case,
    create_pyramid,
    create_rigid_matrix,
    create_scan,
    load_brain,
    move_image,
    sample_tissue_points,
)

TEMPLATE, TRUE_TRANSFORM, POINTS, EXPECTED_POINTS = create_known_case()


def test_a_new_pose_initializer_competes_with_the_others():
    matrix = create_rigid_matrix((0, 170, 0), (300, 0, -200))
    subject = create_scan(move_image(load_brain(6), matrix))
    moving = create_working_volume(subject, CPU, DEFAULT_CONFIG.preprocessing)
    pyramid = create_pyramid(create_brain_volume(6), moving)

    def propose_wrong_pose(_pyramid):
        return [PoseCandidate("wrong", matrix @ create_rigid_matrix((90, 0, 0)))]

    def propose_known_pose(_pyramid):
        return [PoseCandidate("known", matrix)]

    state = LinearStage(True, (propose_wrong_pose, propose_known_pose)).run(State(pyramid, np.eye(4)))
    points = sample_tissue_points(load_brain(6))
    assert state.diagnostics.decisions["pose"] == "known"
    assert compute_mean_distance(*(transform_points(m, points) for m in (state.matrix, matrix))) < 1


def test_a_new_loss_term_is_minimized_with_the_image_loss():
    class AnchoredLoss(ImageLoss):
        """Adds a quadratic that pulls every displacement component to 0.5."""

        def compute_value_and_gradient(self, displacement, gradient):
            residual = displacement - 0.5
            gradient += 100 * residual
            return 50 * residual.square().sum() + super().compute_value_and_gradient(displacement, gradient)

    volume = create_brain_volume(8)
    pyramid = create_pyramid(volume, volume)
    level = pyramid.get_level(volume.scale)
    pair, identity = warp_pair(pyramid, level, np.eye(4)), Deformation.create_identity(level.control, CPU)
    weights = RegularizationWeights(
        0.1, 0.1, 0, 0, 0, 0, trial_count=4, is_adaptive=False, preconditioner_offset=1
    )
    means = [
        float(optimize_update(loss(pair), identity, weights, 4).mean()) for loss in (ImageLoss, AnchoredLoss)
    ]
    assert means == pytest.approx([0, 0.5], abs=0.05)


class GradientExtractor:
    """The spatial gradient as one layer of three channels."""

    subspace_sizes = (1,)

    def __init__(self, _network, _tap_spacing, _device, _layer_count, _config):
        pass

    def extract_features(self, values, _layer_count=2, dtype=torch.float32, strides=(1, 1, 1)):
        return [
            torch.stack(torch.gradient(values), -1)[:: strides[0], :: strides[1], :: strides[2]].to(dtype)
        ]


def test_a_new_feature_extractor_drives_the_registration():
    registrar = Registrar(create_scan(TEMPLATE), Options(), extractor_factory=GradientExtractor)
    actual = apply_mapping(registrar.align(create_scan(load_brain())).mapping, POINTS)
    assert compute_mean_distance(actual, EXPECTED_POINTS) < VOXEL_SIZE / 2
    assert (
        compute_mean_distance(actual, apply_mapping(align_known_case().mapping, POINTS)) > 0.01 * VOXEL_SIZE
    )
