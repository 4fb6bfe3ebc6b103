"""A learned two-layer ISA network, as plain arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from isareg.errors import IsaregError

if TYPE_CHECKING:
    from isareg.data.grid import Array  # not at run time, so that `--help` does not wait for numpy


def _create_size_field(default: int, label: str, limits: tuple[int, int, int], help_text: str) -> int:
    """Returns a dataclass field for the panel and `--help`. `limits` are the minimum, maximum and step."""
    return field(default=default, metadata={"label": label, "range": limits, "help": help_text})


@dataclass(frozen=True)
class Architecture:
    """The network's sizes. Layer 2 samples layer 1 at 3 × 3 × 3 positions within its larger patch."""

    patch1: int = _create_size_field(
        5, "Layer 1 patch", (3, 11, 2), "Layer 1's patch width in voxels: odd, 3 to 11."
    )
    patch2: int = _create_size_field(
        7, "Layer 2 patch", (5, 21, 2), "Layer 2's patch width: odd, larger, at most 21."
    )
    filters1: int = _create_size_field(12, "Layer 1 filters", (2, 64, 1), "The number of layer 1's filters.")
    filters2: int = _create_size_field(12, "Layer 2 filters", (2, 64, 1), "The number of layer 2's filters.")
    subspace_size: int = _create_size_field(
        2, "Subspace size", (1, 8, 1), "How many filters are pooled into one map."
    )

    def __post_init__(self) -> None:
        if self.patch1 not in range(3, 12, 2) or self.patch2 not in range(self.patch1 + 2, 22, 2):
            raise IsaregError(
                f"Patch widths {self.patch1} and {self.patch2} do not work: both must be odd, the first "
                "from 3 to 11, the second larger and at most 21."
            )
        size = self.subspace_size
        if size not in range(1, 9):
            raise IsaregError(f"The subspace size must be from 1 to 8, not {size}.")
        limits = (self.patch1**3 - 1, 27 * (self.filters1 // size) - 1)
        for layer, count, limit in zip((1, 2), (self.filters1, self.filters2), limits, strict=True):
            if count not in range(2 * size, min(limit, 64) + 1, size):
                raise IsaregError(
                    f"Layer {layer} cannot have {count} filters: give a multiple of the subspace size "
                    f"from {2 * size} to {min(limit, 64)}."
                )

    @property
    def dilation(self) -> int:
        """The spacing of layer 2's taps, in voxels."""
        return (self.patch2 - self.patch1) // 2


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Moments of a layer's training patches, from which training continues without the patches."""

    image_count: int
    covariance: Array  # (inputs, inputs) of the normalised patches
    unmixing: Array  # (filters, inputs): from a normalised patch to its responses y
    scatters: Array  # (subspaces, filters, filters): the mean of y y' over each subspace's activation


@dataclass(frozen=True, eq=False)
class Layer:
    """One ISA layer. Consecutive groups of `subspace_size` filters form the subspaces."""

    filters: Array  # (filters, input channels, k, j, i), with the whitening folded in
    subspace_size: int
    dilation: int
    losses: Array  # the objective after each step of the latest training
    experience: SufficientStatistics | None = None

    @property
    def subspace_count(self) -> int:
        return len(self.filters) // self.subspace_size


@dataclass(frozen=True, eq=False)
class Network:
    """The input of layer 1 is intensities; that of layer 2 is layer 1's pooled activations."""

    layer1: Layer
    layer2: Layer
    # The standard deviation of layer 1's Gaussian training window, as a fraction of its patch width.
    window: float = 0.28

    @property
    def architecture(self) -> Architecture:
        first, second = self.layer1, self.layer2
        width = first.filters.shape[-1]
        return Architecture(
            width, width + 2 * second.dilation, len(first.filters), len(second.filters), first.subspace_size
        )


@dataclass(frozen=True, eq=False)
class Model:
    """One network for each contrast of a scan."""

    networks: tuple[Network, ...]
