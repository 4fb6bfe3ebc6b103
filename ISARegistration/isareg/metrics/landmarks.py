"""Pairs the landmarks of the template with those of the subject."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from isareg.data.annotations import GroundTruth
from isareg.data.points import Points
from isareg.errors import IsaregError
from isareg.report import format_list


def pair_landmarks(template: Points, subject: Points, template_name: str, subject_name: str) -> GroundTruth:
    """Return the paired positions of `template` and `subject`, with their names and notes for the report.

    Points are paired by name, or by order if the two share no name. Pairs with an unplaced point are then
    dropped. `template_name` and `subject_name` identify the two sources in errors.
    """
    template_keys = [normalize_name(name) for name in template.names]
    subject_keys = [normalize_name(name) for name in subject.names]
    shared_keys = (set(template_keys) & set(subject_keys)) - {""}
    notes = []
    if shared_keys and template_keys != subject_keys:
        _require_unique_names(template, template_keys, shared_keys, template_name)
        _require_unique_names(subject, subject_keys, shared_keys, subject_name)
        subject_indices = {key: index for index, key in enumerate(subject_keys)}
        pairs = [(i, subject_indices[key]) for i, key in enumerate(template_keys) if key in shared_keys]
    elif len(template_keys) != len(subject_keys):
        raise IsaregError(
            f"{template_name} has {len(template_keys)} landmarks but {subject_name} has {len(subject_keys)}, "
            "and they share no name: they must come in pairs."
        )
    else:
        pairs = [(index, index) for index in range(len(template_keys))]
        if not shared_keys and any(template_keys + subject_keys):
            notes.append("The landmarks share no name, so they were paired by order.")

    pairs = [pair for pair in pairs if template.is_placed[pair[0]] and subject.is_placed[pair[1]]]
    if not pairs:
        raise IsaregError(f"No landmark is placed in both {template_name} and {subject_name}.")
    positions = []
    for role, points, indices in zip(
        ("template", "subject"), (template, subject), np.transpose(pairs), strict=True
    ):
        positions.append(points.positions[np.cumsum(points.is_placed)[indices] - 1])
        unscored = np.setdiff1d(np.arange(len(points.names)), indices)
        if names := [points.names[index] or f"number {index + 1}" for index in unscored]:
            notes.append(
                f"Landmarks of the {role} not scored, as unplaced or unpaired: {format_list(names)}."
            )
    pair_names = tuple(template.names[i] or subject.names[j] or f"number {i + 1}" for i, j in pairs)
    return GroundTruth(landmarks=(positions[0], positions[1]), notes=tuple(notes), landmark_names=pair_names)


def normalize_name(name: str) -> str:
    """Return `name` without differences of case, whitespace, invisible characters or Unicode form."""
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name).casefold())).replace(" ", "")


def _require_unique_names(points: Points, keys: Sequence[str], shared_keys: set[str], source: str) -> None:
    for key, count in Counter(keys).items():
        if count > 1 and key in shared_keys:
            raise IsaregError(
                f"{source} has {count} landmarks named {points.names[keys.index(key)]!r}, "
                "so they cannot be paired. Make the names unique."
            )
