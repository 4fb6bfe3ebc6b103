"""The notation of antsApplyTransforms for the inverse of a transform file: `[FILE,1]`."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

_BRACKET_NOTATION = re.compile(r"\[\s*(.+?)\s*(?:,\s*([01])\s*)?\]")


@dataclass(frozen=True)
class InvertedFile:
    """The inverse of the transform in `path`. It is path-like, so that no output replaces that file."""

    path: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return f"[{self.path},1]"


def parse_transform_argument(source: Any) -> Any:
    """Return `source` with each "[FILE,1]" as an InvertedFile, and each "[FILE,0]" or "[FILE]" as "FILE".

    `source` may be a list. Anything else, and the name of an existing file, is returned unchanged.
    """
    if isinstance(source, list | tuple):
        return [parse_transform_argument(element) for element in source]
    if not isinstance(source, str) or not (match := _BRACKET_NOTATION.fullmatch(source)):
        return source
    if os.path.exists(source):  # noqa: PTH110 (never raises)
        return source
    return InvertedFile(match[1]) if match[2] == "1" else match[1]
