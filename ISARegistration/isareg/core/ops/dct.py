"""A truncated cosine basis for displacement fields, in which derivative penalties are diagonal."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from isareg.core.ops.filtering import apply_separable
from isareg.core.runtime.tensors import to_tensor
from isareg.data.grid import Array


class DctBasis:
    """The orthonormal DCT-II of a grid of `shape`, without wavelengths below `min_wavelength`.

    `spacing` (3,) is the distance between the grid's points, in the unit of `min_wavelength`.
    """

    def __init__(
        self, shape: Sequence[int], spacing: Array, min_wavelength: float, device: torch.device
    ) -> None:
        self._forward: list[Tensor] = []
        self._eigenvalues: list[Tensor] = []
        for length, step in zip(shape, spacing, strict=True):
            count = np.ceil(length * min(1, 2 * step / min_wavelength))
            frequencies = np.pi * np.arange(count) / length
            cosines = np.cos(frequencies[:, None] * (np.arange(length) + 0.5))
            cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
            self._forward.append(to_tensor(cosines, device))
            self._eigenvalues.append(to_tensor(2 - 2 * np.cos(frequencies), device))
        self._inverse = [matrix.T.contiguous() for matrix in self._forward]

    def compute_laplacian_spectrum(self, axis_weights: Array) -> Tensor:
        """Returns each coefficient's eigenvalue of the negative Laplacian with `axis_weights` (3,)."""
        k, j, i = (e * weight for e, weight in zip(self._eigenvalues, axis_weights.tolist(), strict=True))
        return torch.add(k[:, None, None] + j[:, None], i)

    def compute_dct(self, field: Tensor) -> Tensor:
        return apply_separable(field, self._forward)

    def compute_inverse_dct(self, coefficients: Tensor) -> Tensor:
        return apply_separable(coefficients, self._inverse)
