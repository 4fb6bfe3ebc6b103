"""The events of a running command, and the JSON lines that carry it between processes."""

from __future__ import annotations

import json
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, get_args

from isareg.errors import IsaregError

# A worker whose caller has exited deletes its --job-folder, but only one whose name has this prefix.
JOB_DIRECTORY_PREFIX = "isareg-job-"


@dataclass(frozen=True)
class Started:
    """Always first. Behind a launcher, `pid` is the process that does the work."""

    pid: int
    version: str


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float  # of the whole job


@dataclass(frozen=True)
class Preview:
    """A complete file that shows the work so far, such as the transform after a level."""

    path: str


@dataclass(frozen=True)
class Finished:
    """Last, once every output is in place."""

    summary: str
    result: dict[str, Any] = field(default_factory=dict)
    status: int = 0  # the exit status, which is not 0 when a part of the work failed


@dataclass(frozen=True)
class Failed:
    """Last. `details` is a traceback if the cause is a defect and not the input."""

    message: str
    details: str = ""

    @classmethod
    def from_exception(cls, error: BaseException) -> Failed:
        """Describes `error` in one line. Only one that the user cannot fix gets a traceback."""
        if isinstance(error, IsaregError):
            return cls(str(error))
        # torch and ITK raise RuntimeError when memory runs out, with another message on Windows.
        if isinstance(error, MemoryError) or re.search("allocate memory|not enough memory", str(error)):
            return cls("Out of memory: close other programs, or crop or downsample the volumes.")
        if isinstance(error, UnicodeEncodeError) and error.encoding == sys.getfilesystemencoding() != "utf-8":
            return cls(
                f"{error.object}: this name cannot be used with the file system encoding {error.encoding}. "
                "Use a UTF-8 locale, or set PYTHONUTF8=1."
            )
        if isinstance(error, OSError) and error.filename and error.strerror:
            return cls(f"{error.filename}: {error.strerror}.")
        details = "".join(traceback.format_exception(error))
        return cls(f"Unexpected {type(error).__name__} in isareg.", details)


Event = Started | Progress | Preview | Finished | Failed
Listener = Callable[[Event], None]
_EVENT_TYPES = {event_type.__name__.lower(): event_type for event_type in get_args(Event)}


def format_event(event: Event) -> str:
    """One line of ASCII, which any locale can decode."""
    return json.dumps({"event": type(event).__name__.lower(), **asdict(event)})


def parse_event(line: str | bytes) -> Event | None:
    """The event on this line, or None for anything else that a library printed."""
    try:
        fields = json.loads(line)
        event: Event = _EVENT_TYPES[fields.pop("event")](**fields)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return event
