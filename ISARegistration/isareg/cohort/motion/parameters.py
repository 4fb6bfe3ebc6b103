"""The six rigid parameters of each frame, and the framewise displacement."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from isareg.data.grid import Array, transform_points
from isareg.io.delimited import format_rows

PARAMETER_COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
HEAD_RADIUS_MM = 50.0


def compute_rigid_parameters(matrix: Array, centre: Array) -> Array:
    """The translation of `centre` (3,) in LPS millimetres, then the angles in radians of R = Rz Ry Rx.

    R is the rotation that is nearest to the linear part of `matrix` (4, 4).
    """
    left, _, right = np.linalg.svd(matrix[:3, :3])
    left[:, -1] *= np.linalg.det(left @ right)
    rotation = sitk.Euler3DTransform()
    rotation.SetComputeZYX(True)
    rotation.SetMatrix((left @ right).ravel().tolist())
    return np.array([*transform_points(matrix, centre) - centre, *rotation.GetParameters()[:3]])


def compute_framewise_displacement(parameters: Array) -> Array:
    """The sum (frames,) of the absolute changes of `parameters` (frames, 6) since the previous frame.

    It is in millimetres, with each angle as an arc on a sphere of HEAD_RADIUS_MM, and 0 for the first frame.
    """
    changes = np.abs(np.diff(parameters, axis=0, prepend=parameters[:1]))
    return np.asarray(changes @ np.repeat([1, HEAD_RADIUS_MM], 3))


def format_parameters(parameters: Array) -> str:
    """Tab-separated text with a row for each frame of `parameters` (frames, 6)."""
    # Adding 0 turns the -0.0 of rounding into 0.0.
    rows = np.column_stack([parameters, compute_framewise_displacement(parameters)]).round(7) + 0
    header = (*PARAMETER_COLUMNS, "framewise_displacement")
    return format_rows([header, *([f"{value:.7f}" for value in row] for row in rows)], "\t")
