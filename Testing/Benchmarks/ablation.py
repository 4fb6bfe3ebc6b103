"""Drives isareg's optimizer with other features, each at its best smoothness, and writes the table.

    python Testing/Benchmarks/ablation.py DATA [--suites brains ...] [--features MIND ...] [--smoothness 1]

All start from the product's linear stage, so the table compares the stages after it.
"""

import itertools
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from pages import add_suite_arguments, create_parser, format_table, publish_table
from scoring import average_metrics, format_accuracy, score_transform
from suites import SUITES

from isareg.core.config import DEFAULT_CONFIG, Config
from isareg.core.isa.extractor import ExtractorFactory
from isareg.core.isa.network import IsaExtractor
from isareg.core.ops.filtering import blur_volume
from isareg.core.pipeline import Registrar
from isareg.data.model import Layer
from isareg.io.images import read_scan
from isareg.options import Options

SMOOTHNESS_VALUES = (0.125, 0.25, 0.5, 1, 2, 4, 8)
MAX_SD_LOG_J = 0.65  # a rougher field is selected only if no smoothness meets this
POLARITY_BY_CONTRAST = {"same": 1, "inverted": -1, "different": 0}


def override_config(config, values):
    """Return `config` with `values`, whose keys are dotted paths such as "loss.noise_floor"."""
    for path, value in values.items():
        name, _, rest = path.partition(".")
        new_value = override_config(getattr(config, name), {rest: value}) if rest else value
        config = replace(config, **{name: new_value})
    return config


def override_weights(config, **weights):
    """Return `config` with the loss `weights`, for monomodal and multimodal pairs alike."""
    relations = ("monomodal", "multimodal")
    return override_config(config, {f"loss.{r}.{n}": w for r in relations for n, w in weights.items()})


def create_random_extractor(network, *arguments):
    """Both layers with zero-mean Gaussian noise for filters."""
    generator = np.random.default_rng(0)

    def randomize_layer(layer):
        filters = generator.standard_normal(layer.filters.shape).astype(np.float32)
        return replace(layer, filters=filters - filters.mean((1, 2, 3, 4), keepdims=True))

    network = replace(network, layer1=randomize_layer(network.layer1), layer2=randomize_layer(network.layer2))
    return IsaExtractor(network, *arguments)


def create_patch_extractor(network, tap_spacing, device, _layer_count, config):
    """A 3³ patch minus its mean. Once normalized, its squared distance is the local correlation."""
    filters = (np.eye(27, dtype=np.float32) - 1 / 27).reshape(27, 1, 3, 3, 3)
    network = replace(network, layer1=Layer(filters, 1, 1, np.zeros(1)))
    return IsaExtractor(network, tap_spacing, device, 1, config)


class MindExtractor:
    """MIND in its self-similarity context form (Heinrich et al. 2013)."""

    subspace_sizes = (1,)

    def __init__(self, _network, tap_spacing, _device, _layer_count, _config):
        self._tap_spacing = tap_spacing

    def extract_features(self, values, _layer_count=2, dtype=torch.float32, strides=(1, 1, 1)):
        padded = torch.nn.functional.pad(values[None], [1] * 6, mode="replicate")[0]

        def sample_neighbor(axis, side):
            shifted = padded.roll(side, axis)[1:-1, 1:-1, 1:-1]
            return values.lerp(shifted, float(self._tap_spacing[axis]))

        neighbors = {key: sample_neighbor(*key) for key in itertools.product(range(3), (-1, 1))}
        pairs = [(a, b) for a, b in itertools.combinations(neighbors, 2) if a[0] != b[0]]
        differences = torch.stack([neighbors[a] - neighbors[b] for a, b in pairs])
        distances = blur_volume(differences.square_(), 0.8 * self._tap_spacing)
        variance = distances.mean(0)
        mind = distances.div_(-(variance + 1e-3 * variance.mean() + 1e-12)).exp_()
        mind = mind[:, :: strides[0], :: strides[1], :: strides[2]]
        return [(mind - mind.mean(0)).movedim(0, -1).to(dtype).contiguous()]


@dataclass(frozen=True)
class Variant:
    config: Config = DEFAULT_CONFIG
    extractor_factory: ExtractorFactory = IsaExtractor


ONE_LAYER = override_config(
    DEFAULT_CONFIG,
    {
        "pyramid.layer2_voxel_budget": 0,
        "pyramid.multimodal_layer2_voxel_budget": 0,
        "pyramid.layer1_basis_fraction": 1,
    },
)
VARIANTS = {
    "intensity": Variant(
        override_config(override_weights(ONE_LAYER, signed=0, squared=0), {"keypoints.voxel_budget": 0})
    ),
    "local correlation": Variant(
        override_config(ONE_LAYER, {"loss.multimodal.squared": 1.5, "loss.noise_floor": 0.1}),
        create_patch_extractor,
    ),
    "MIND": Variant(override_weights(ONE_LAYER, signed=1, squared=0), MindExtractor),
    "random filters": Variant(extractor_factory=create_random_extractor),
    "PCA filters": Variant(override_config(DEFAULT_CONFIG, {"training.iteration_count": 0})),
    "ISA layer 1": Variant(ONE_LAYER),
    "ISA, both layers": Variant(),
}


class AlignedPair:
    """`case` after the product's linear stage, with its decisions on contrast and regularization."""

    def __init__(self, case):
        self._case, self._template, self._subject = case, read_scan(case.template), read_scan(case.subject)
        mappings = []
        default = Registrar(self._template, Options()).align(self._subject, on_level=mappings.append)
        self._initial = mappings[0].to_transform()
        self._polarity = POLARITY_BY_CONTRAST[default.decisions["contrast"]]
        self._regularization = default.decisions["regularization"]

    def score_variant(self, variant, smoothness):
        config = override_config(variant.config, {"polarity.override": self._polarity})
        options = Options(stages=("deformable",), smoothness=smoothness, regularization=self._regularization)
        registrar = Registrar(self._template, options, None, config, variant.extractor_factory)
        alignment = registrar.align(self._subject, self._initial)
        return score_transform(self._case, alignment.mapping.to_transform())


def tune_smoothness(pairs, variant, candidates):
    """Return the best of the sorted `candidates`, by hill climbing from the middle, and its metrics."""
    rows = {}

    def compute_rank(index):
        if index not in rows:
            rows[index] = average_metrics([pair.score_variant(variant, candidates[index]) for pair in pairs])
        row = rows[index]
        return -max(row["sd_log_j"], MAX_SD_LOG_J), row["dice"] if "dice" in row else -row["error"]

    index = len(candidates) // 2
    best_rank = compute_rank(index)
    for step in (1, -1):
        while 0 <= index + step < len(candidates) and (rank := compute_rank(index + step)) > best_rank:
            index, best_rank = index + step, rank
    return candidates[index], rows[index]


def main():
    parser = create_parser(__doc__)
    add_suite_arguments(parser, SUITES, list(SUITES))
    parser.add_argument("--features", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--smoothness", nargs="+", type=float, default=SMOOTHNESS_VALUES, help="candidates")
    args = parser.parse_args()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)

    rows = []
    with tempfile.TemporaryDirectory() as work_directory:
        for suite in args.suites:
            pairs = list(map(AlignedPair, SUITES[suite](args.data, Path(work_directory))[: args.pairs]))
            rows.append([suite])
            for name in args.features:
                smoothness, metrics = tune_smoothness(pairs, VARIANTS[name], sorted(args.smoothness))
                rows[-1].append(f"{format_accuracy(metrics)} ({smoothness:g})")
                print(suite, name, rows[-1][-1], metrics, flush=True)
    publish_table("ablation", format_table(["Suite", *args.features], rows), args.output / "benchmarks.md")


if __name__ == "__main__":
    main()
