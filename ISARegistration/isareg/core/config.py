"""Every tuned number of the method, by stage. docs/method.md has the formulas.

No length is in millimetres: lengths count a level's voxels, or are fractions of the volume's extent.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from isareg.options import Options, Preset


@dataclass(frozen=True)
class IntensityConfig:
    """Intensity normalization to 0..1, and the detection of the object."""

    samples_per_axis: int = 96
    outlier_period: int = 200  # one value in this many is clipped at either end of the range
    padding_gap: float = 0.35  # a value this fraction of the range below all others is CT padding
    air_width: float = 0.1  # and this fraction of the range must hold `air_fraction` of the others
    air_fraction: float = 0.1
    detection_sigma: float = 0.8
    detection_min_samples: int = 32  # shorter axes are not smoothed
    detection_contrast: float = 0.08
    # Both are fractions of the foreground in the largest parallel section.
    occupied_section_fraction: float = 0.005
    truncated_section_fraction: float = 0.2
    histogram_sample_count: int = 200_000
    histogram_bin_count: int = 32
    histogram_background_margin: float = 0.05
    equalization_density: float = 4  # bins above this multiple of the mean count are expanded
    equalization_max_slope: float = 6


@dataclass(frozen=True)
class PreprocessingConfig:
    voxel_budget: int = 6_500_000
    feature_map_voxel_budget: int = 4_500_000
    margin_fraction: float = 0.025
    # A volume is rejected if it is this many times smaller than the other, and spans this few of its voxels.
    max_extent_ratio: float = 8
    min_extent_voxels: float = 3
    foreground_contrast: float = 0.04
    inpainting_sigmas: tuple[float, ...] = (1, 3, 9)
    mask_erosion_sigma: float = 1.5
    mask_erosion_exponent: int = 4
    filter_radius: float = 1.5  # in taps; within it the filters see the padding beyond a truncated face
    intensity: IntensityConfig = IntensityConfig()


@dataclass(frozen=True)
class TrainingConfig:
    patch_count: int = 4000
    # Each pyramid factor with its fraction of the patches. One network serves every level.
    scale_fractions: tuple[tuple[int, float], ...] = ((1, 0.5), (2, 0.35), (4, 0.15))
    patch_oversampling: float = 1.25  # the patches of least variance are then dropped
    interior_sigma: float = 1.5
    interior_threshold: float = 0.9
    outline_subsampling: int = 7
    window: float = 0.25  # layer 1's Gaussian window, as a fraction of the patch width
    norm_offset: float = 0.5  # times the mean patch norm, added before contrast normalization
    variance_floor: float = 2e-3  # times the largest variance, added before whitening
    iteration_count: int = 60  # 0 leaves W at the identity, which gives PCA filters
    ungrouped_period: int = 3  # the first 1 / this of the iterations ignores the subspaces
    ungrouped_offset: float = 0.1
    grouping_sample_count: int = 3000
    momentum: float = 0.85
    min_prior_fraction: float = 0.5  # the weight of the earlier images when a model is extended
    # Limits for each contrast of a cohort. The value count bounds the memory of wide patches.
    cohort_patch_count: int = 24_000
    cohort_value_count: int = 40_000_000


@dataclass(frozen=True)
class PyramidConfig:
    coarsest_width: int = 14  # voxels across the smaller volume
    coarsest_voxel_budget: int = 600_000
    selection_voxel_budget: int = 200_000  # of the level on which candidates are compared
    polarity_voxel_budget: int = 1_000_000
    # A larger level has a control point at every second voxel.
    control_point_budget: int = 25_000
    dense_control_point_budget: int = 1_000_000  # likewise, for the finest level of an inter-subject field
    min_strided_tap_spacing: float = 0.55
    # A larger level has no layer 2.
    layer2_voxel_budget: int = 200_000
    multimodal_layer2_voxel_budget: int = 1_000_000
    layer1_basis_fraction: float = 0.5  # of its responses' directions, at the levels without layer 2
    sample_budget: int = 240_000  # at the finest level, in each direction
    sample_decay_exponent: float = 1.7  # the power of the scale by which coarser levels get fewer samples
    sparse_sample_count: int = 3000
    sample_dilation_sigma: float = 1.6
    sample_dilation_threshold: float = 0.06
    half_precision_voxel_count: int = 250_000  # a larger level is memory-bound, and stores float16


@dataclass(frozen=True)
class InteriorConfig:
    """Masks that hide the outlines, for pairs whose outlines are different structures."""

    silhouette_sigma: float = 0.7
    silhouette_threshold: float = 0.4
    erosion_voxel_budget: int = 200_000  # a larger level resolves both outlines, and is not eroded
    erosion_sigma: float = 1.3
    erosion_threshold: float = 0.85
    erosion_ramp: float = 0.1
    min_voxel_count: int = 30


@dataclass(frozen=True)
class LossWeights:
    """The weights of the image loss for one relation between the contrasts."""

    signed: float  # layer 1's responses
    squared: float  # their squared correlation
    layer2: float
    intensity: float
    third_order_scale: float  # multiplies the third-order regularization of an intra-subject field
    is_adaptive: bool  # whether that field's regularization follows the local strain


@dataclass(frozen=True)
class LossConfig:
    monomodal: LossWeights = LossWeights(
        0.55, 0, layer2=0.85, intensity=24, third_order_scale=1, is_adaptive=True
    )
    # Without the sign of contrast more positions match, so the regularization is stronger, and uniform.
    multimodal: LossWeights = LossWeights(
        0, 0.6, layer2=0.8, intensity=55, third_order_scale=5, is_adaptive=False
    )
    # Weaker responses than this fraction of the mean are not normalized. In CT the mean is bone and air.
    noise_floor: float = 0.05
    # Within one contrast it is higher. Faint texture repeats in one subject, but not between two.
    intra_noise_floor: float = 0.17
    inter_noise_floor: float = 0.5
    damping: float = 0.003  # the weight of a sample's squared step from its linearization
    # The bias field's width: a fraction of the extent, and at least some voxels of the finest level.
    bias_width_fraction: float = 0.06
    bias_min_width: int = 11
    bias_iteration_count: int = 3
    bias_range: tuple[float, float] = (0.5, 2)
    quantile_count: int = 33
    quantile_sample_count: int = 10_000
    conditional_mean_knot_count: int = 24
    conditional_deviation: float = 0.15  # a prediction with this error has half the gain of an exact one
    mismatch_sigma: float = 0.8


@dataclass(frozen=True)
class PolarityConfig:
    """The vote on whether a contrast is the same (1), inverted (-1) or different (0) in the two volumes."""

    override: int | None = None
    vote_exponent: int = 5
    noise_floor: float = 0.25  # noise would dilute the vote
    majority: float = 0.62  # a head's CT and MR can reach 0.55
    foreground_contrast: float = 0.02
    interior_sigma: float = 1.5
    interior_threshold: float = 0.97


@dataclass(frozen=True)
class DescriptorConfig:
    pooled_weight: float = 0.6
    flat_energy_fraction: float = 1e-3  # of the mean; a feature map has no descriptor below it


@dataclass(frozen=True)
class SearchDescriptorConfig:
    isa_weight: float = 0.6
    derivative_weight: float = 1.0
    energy_sigma: float = 0.8
    noise_floor: float = 3e-4  # times the squared mean amplitude; in CT that mean comes from bone and air


@dataclass(frozen=True)
class DiscreteConfig:
    voxel_budget: int = 300_000
    downsampling: float = 2.0  # of the descriptors, before they are warped and pooled into cells
    passes: tuple[tuple[int, int], ...] = ((8000, 4), (24_000, 2))  # the most cells, and the radius in cells
    min_cell_width: float = 2.5  # in voxels
    energy_offset: float = 3  # times a cell's mean energy, added before normalization
    # The cost of a displacement out of view, relative to the mean cost without displacement. The slope
    # multiplies one less the descriptors' correlation.
    outside_cost_slope: float = 2.3
    min_outside_cost: float = 0.6
    cost_sigma: float = 0.8
    field_sigma: float = 0.8
    couplings: tuple[float, ...] = (0.003, 0.012, 0.04, 0.14, 0.5)
    symmetrization_count: int = 4
    final_sigma: float = 0.6  # in cells of the last pass


@dataclass(frozen=True)
class LbfgsConfig:
    history_size: int = 8
    min_curvature: float = 1e-4
    step_growth: float = 3
    step_shrinkage: float = 0.4


@dataclass(frozen=True)
class PoseSearchConfig:
    rotation_step_degrees: float = 22.5
    rotation_sample_count: int = 400
    rotation_count: int = 3
    rotation_score_fraction: float = 0.85  # of the best score
    distinct_angle_degrees: float = 35
    distinct_scale: float = 1.1
    translation_count: int = 2
    pooled_weight: float = 2
    overlap_offset: float = 0.1  # times the largest overlap
    exhaustive_step_degrees: float = 45
    exhaustive_voxel_budget: int = 40_000
    exhaustive_min_width: int = 9
    exhaustive_count: int = 8
    descriptor_voxel_budget: int = 300_000
    descriptor_cell_width: float = 3  # in voxels
    stretch_factor: float = 1.2
    stretch_margin: float = 1.03
    descriptor_overlap_offset: float = 0.15


@dataclass(frozen=True)
class LinearConfig:
    header_prior: float = 1.15  # multiplies the score of a pose in the headers' orientation
    score_margin: float = 1.25
    # The similarities that decide how far the search goes.
    poor_similarity: float = 0.1
    good_similarity: float = 0.25
    excellent_similarity: float = 0.45
    unreliable_similarity: float = 0.15  # below it the descriptor search competes with the fit
    search_prior: float = (
        1.05  # multiplies the descriptor search's correlation, when it competes with the fit
    )
    round_count: int = 2
    iteration_count: int = 4
    candidate_iteration_count: int = 3
    trial_count: int = 2  # L-BFGS steps on each of those linearizations
    tolerance: float = 0.0003
    strain_weight: float = 2.0  # for each sample; it decides what the images leave open, as across a slab
    curvature: float = 0.3
    preconditioner_offset: float = 0.01
    min_determinant: float = 0.1


@dataclass(frozen=True)
class KeypointConfig:
    voxel_budget: int = 45_000  # the voxels searched for matches; 0 for no key points
    min_voxel_count: int = 1000
    max_count: int = 900
    energy_fraction: float = 0.5  # of the mean
    distance_weight: float = 0.5  # the cost of a match across the whole volume; a perfect match scores 1
    neighbor_count: int = 12
    neighbor_fraction: float = 0.4
    neighbor_strain: float = 0.3
    filter_pass_count: int = 2
    kernel_width_fraction: float = 0.2
    ridge_weight: float = 0.05
    residual_weight: float = 2
    reweighting_count: int = 3
    prior: float = 0.85  # multiplies the fitted field's similarity, when it competes as a start


@dataclass(frozen=True)
class RegularizationConfig:
    """The weights at the finest level, and their factors for each doubling of the scale."""

    intra_diffusion: float = 0.003
    intra_bending: float = 0.03
    intra_third_order: float = 20.0
    intra_min_wavelength: float = 8  # in voxels
    intra_trial_count: int = 8  # L-BFGS steps on each linearization
    inter_trial_count: int = 3
    intra_scale_factor: float = 0.55
    intra_preconditioner_offset: float = 0.04
    inter_diffusion: float = 0.022
    inter_bending: float = 0.08
    inter_scale_factor: float = 2.6
    inter_preconditioner_offset: float = 0.3
    log_jacobian: float = 0.15
    log_jacobian_scale_factor: float = 0.3  # coarse levels carry real changes of volume
    log_jacobian_width_fraction: float = 0.02  # slower variation is not penalized
    min_jacobian: float = 0.05
    high_frequency: float = 0.004
    # The third-order weight follows the object's length in voxels, relative to a brain's.
    reference_length: int = 190
    length_ratio_range: tuple[float, float] = (0.5, 1.0)
    length_exponent: float = 2.5
    # An intra-subject field's weights are multiplied by up to `rigid_weight`, where it has no strain. That is
    # halved at a squared strain of `strain_fraction` times the mean, plus `min_squared_strain`.
    rigid_weight: float = 4
    min_local_weight: float = 0.05
    strain_fraction: float = 0.25
    min_squared_strain: float = 0.003
    strain_sigma: float = 3  # in voxels


@dataclass(frozen=True)
class SelectionConfig:
    """The trial that selects intra-subject or inter-subject regularization."""

    sample_count: int = 30_000
    # The fall in a sample's loss that keeps the inter-subject weights, or that switches to them. The first
    # is divided by the remaining loss, which is small between two scans of one subject.
    gain_to_keep: float = 0.008
    gain_to_switch: float = 0.018
    smoothness_exponent: float = 0.7
    keep_iteration_count: int = 1
    switch_iteration_counts: tuple[int, int] = (2, 2)
    switch_third_order_scale: float = 1 / 16


@dataclass(frozen=True)
class DeformableConfig:
    is_symmetric: bool = True
    is_inter_subject: bool | None = None  # None for a trial
    # Factors of the linear fit's similarity, when it competes as a start. A small moving organ adds little
    # to a search's similarity. Between modalities, a search's errors add to it and are hard to undo.
    monomodal_identity_prior: float = 0.98
    multimodal_identity_prior: float = 1.07
    # The linearizations after each resampling of the moving volume.
    coarse_iterations: tuple[int, ...] = (3, 2, 2)
    fine_iterations: tuple[int, ...] = (3,)
    intra_fine_iterations: tuple[int, ...] = (2, 2)
    dense_iterations: tuple[int, ...] = ()  # with a control point at every voxel of the finest level
    # Further rounds are cheap on small volumes, and a multimodal pair needs them to converge.
    further_iterations: tuple[int, ...] = (2, 2)
    intra_further_iterations: tuple[int, ...] = (2,)
    tolerance: float = 0.0003  # a round ends once one linearization lowers a sample's loss by less
    max_update_fraction: float = 0.3  # of the extent, in one round
    preconditioner_diffusion: float = 1.5
    # Shorter wavelengths, in voxels, would fit noise and the partial volumes of thick slices.
    min_wavelength: float = 16 / 3
    dense_min_wavelength: float = 2.5
    dense_control_spacing: float = 1.25
    regularization: RegularizationConfig = RegularizationConfig()
    selection: SelectionConfig = SelectionConfig()


@dataclass(frozen=True)
class SymmetryConfig:
    extrapolation_sigma: float = 4  # of the correction beyond the other volume, in control-point spacings
    max_correction: float = 1.0  # in control-point spacings
    sharpening: float = 0.1
    # The forward direction's weight is 1 / (1 + J ** `jacobian_exponent`), with J smoothed.
    jacobian_exponent: float = 2
    jacobian_sigma: float = 1.5
    min_jacobian: float = 0.2


@dataclass(frozen=True)
class FinalizationConfig:
    # How far the output's control points lie off the voxel centres, in control-point spacings.
    strided_offset: float = 0.25
    dense_offset: float = 0.1
    sharpening: float = 0.75
    taper_margin: float = 1.5  # times the largest displacement across the face
    min_jacobian: float = 0.02
    unfolding_sweep_count: int = 80
    unfolding_growth_period: int = 10
    unfolding_rate: float = 0.6
    unfolding_cell_budget: int = 500_000  # visits by relaxation, before whole regions are smoothed
    unfolding_min_sweep_count: int = 25  # relaxation stops once the budget cannot pay for this many sweeps
    unfolding_sigma_growth: float = 1.7
    composition_voxel_budget: int = 1_000_000


@dataclass(frozen=True)
class InversionConfig:
    tolerance: float = 0.004
    iteration_count: int = 16
    sharpening: float = 0.1
    min_jacobian: float = 0.02
    step_growth: float = 1.5
    step_shrinkage: float = 0.4


@dataclass(frozen=True)
class VerdictConfig:
    min_similarity: float = 0.15  # after a deformable stage
    similarity_tolerance: float = 0.02
    # A deformable field finds some similarity between any volumes, so a low one needs further evidence:
    # below the first limit a search that raised it, below the second a correlation in the linear pose.
    unsupported_similarity: float = 0.3
    min_search_gain: float = 1.4
    sufficient_similarity: float = 0.45
    min_pose_correlation: float = 0.39
    min_linear_similarity: float = 0.11  # without a deformable stage
    # The similarity is measured on a level that is the same for every preset.
    voxel_budget: int = 400_000
    sample_count: int = 30_000
    # A reflection must exceed the linear fit's similarity by a margin, and reach a minimum.
    reflection_margin: float = 0.12
    min_reflection_similarity: float = 0.5


@dataclass(frozen=True)
class ChunkConfig:
    """Sizes that keep a CPU's working set in its cache. A GPU processes everything at once."""

    loss_samples: int = 24_000
    resampling_voxels: int = 400_000
    convolution_voxels: int = 300_000
    filtering_voxels: int = 100_000
    jacobian_cells: int = 100_000
    inversion_points: int = 400_000


@dataclass(frozen=True)
class Config:
    preprocessing: PreprocessingConfig = PreprocessingConfig()
    training: TrainingConfig = TrainingConfig()
    pyramid: PyramidConfig = PyramidConfig()
    interior: InteriorConfig = InteriorConfig()
    loss: LossConfig = LossConfig()
    polarity: PolarityConfig = PolarityConfig()
    descriptor: DescriptorConfig = DescriptorConfig()
    search_descriptor: SearchDescriptorConfig = SearchDescriptorConfig()
    discrete: DiscreteConfig = DiscreteConfig()
    lbfgs: LbfgsConfig = LbfgsConfig()
    pose_search: PoseSearchConfig = PoseSearchConfig()
    linear: LinearConfig = LinearConfig()
    keypoints: KeypointConfig = KeypointConfig()
    deformable: DeformableConfig = DeformableConfig()
    symmetry: SymmetryConfig = SymmetryConfig()
    finalization: FinalizationConfig = FinalizationConfig()
    inversion: InversionConfig = InversionConfig()
    verdict: VerdictConfig = VerdictConfig()
    chunks: ChunkConfig = ChunkConfig()


DEFAULT_CONFIG = Config()
PRESET_CONFIGS: dict[Preset, Config] = {
    "fast": Config(
        preprocessing=PreprocessingConfig(voxel_budget=2_000_000),
        pyramid=PyramidConfig(
            dense_control_point_budget=100_000,
            layer2_voxel_budget=100_000,
            multimodal_layer2_voxel_budget=600_000,
            sample_budget=100_000,
        ),
        discrete=DiscreteConfig(voxel_budget=200_000, passes=((3000, 3), (10_000, 2))),
        keypoints=KeypointConfig(voxel_budget=0),
        deformable=DeformableConfig(is_symmetric=False, coarse_iterations=(3, 2), fine_iterations=(4,)),
    ),
    "default": DEFAULT_CONFIG,
    "accurate": Config(
        preprocessing=PreprocessingConfig(voxel_budget=9_000_000),
        pyramid=PyramidConfig(
            layer2_voxel_budget=1_500_000, layer1_basis_fraction=1, sample_budget=2_000_000
        ),
        keypoints=KeypointConfig(voxel_budget=200_000),
        deformable=DeformableConfig(
            coarse_iterations=(7, 5, 4),
            fine_iterations=(5, 4),
            intra_fine_iterations=(4, 3, 2),
            dense_iterations=(4, 3),
        ),
    ),
}


def create_config(options: Options) -> Config:
    """Returns the configuration of the preset in `options`, with their overrides."""
    config = PRESET_CONFIGS[options.preset]
    polarity = {"auto": None, "same": 1, "different": 0}[options.contrast]
    is_inter_subject = {"auto": None, "intra-subject": False, "inter-subject": True}[options.regularization]
    return replace(
        config,
        polarity=replace(config.polarity, override=polarity),
        deformable=replace(config.deformable, is_inter_subject=is_inter_subject),
    )
