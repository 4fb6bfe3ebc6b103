"""The tuned numbers of guidance."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LandmarkFlowConfig:
    """`sigma` is the standard deviation of one step's kernel. Other lengths count control-point spacings."""

    sigma_ratio: float = 1.0  # a step leaves each residual at most sigma divided by this
    sigma_decay: float = 0.75
    min_sigma: float = 1.2
    max_step: float = 0.5  # in sigmas; it keeps each step invertible
    kernel_samples_per_sigma: float = 2.0
    final_step_count: int = 15  # at `min_sigma`, until the residuals are below `tolerance`
    tolerance: float = 0.02
    # Where the field is already distorted, a narrow correction misses the control points or causes folds.
    # While a residual exceeds `pass_tolerance`, another pass follows, with every sigma times its width.
    pass_widths: tuple[float, ...] = (1, 1.5, 2.2, 3)
    pass_tolerance: float = 0.1
    unmet_distance: float = 0.5  # in voxels of the template; a landmark beyond it is reported


@dataclass(frozen=True)
class LabelFlowConfig:
    """Lengths count the voxels of a level."""

    label_voxel_budget: int = 32_000_000  # of a label map
    level_voxel_budget: int = 600_000  # of the finest level
    min_component_fraction: float = 0.01  # of a label's largest connected component; smaller ones are ignored
    # Each pass's voxel size relative to the finest, with the kernel's sigma and the most steps of each phase.
    # Folds are removed after each pass, and the next restores the overlap that this costs.
    passes: tuple[tuple[int, tuple[tuple[float, int], ...]], ...] = (
        (2, ((6, 10), (3, 20), (1.5, 20))),
        (1, ((2, 8), (1.2, 2))),
        (1, ((1.5, 6),)),
    )
    antialiasing_sigma: float = 0.35
    support_sigma: float = 1.1  # of the window that confines a step to the labels
    window_gain: float = 3  # multiplies the smoothed labels, which are then clipped to 1
    margin: int = 5  # around the labels, on the coarsest level
    density_offset: float = 0.05  # the boundary density below which the velocity fades, for a sigma of 1
    max_step: float = 0.6
    occupancy_weight: float = 1.5  # converts a difference of occupancy to a distance
    tolerance: float = 0.05  # a phase ends once no step is longer
    unmet_dice: float = 0.8  # a label below it is reported


@dataclass(frozen=True)
class PoseFitConfig:
    # The guides' spread, as a fraction of the template's extent, at which they count as much as the start.
    rotation_prior: float = 0.01
    strain_prior: float = 0.05
    min_determinant: float = 0.05  # an affine fit that is flatter than this is replaced by the rigid one
    # For a truncated label: its centroid's error as a fraction of its length, and its weight in the fit.
    truncation_tolerance: float = 0.25
    truncated_label_weight: float = 0.1


@dataclass(frozen=True)
class GuidanceConfig:
    landmarks: LandmarkFlowConfig = LandmarkFlowConfig()
    labels: LabelFlowConfig = LabelFlowConfig()
    pose: PoseFitConfig = PoseFitConfig()
    # Of the field into which another program's transform, or a linear one, is converted.
    field_voxel_budget: int = 8_000_000
    linear_field_voxel_budget: int = 1_000_000
