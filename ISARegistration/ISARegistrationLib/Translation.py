"""`_()` for visible text. The slicer-core wheel has no translations."""

from collections.abc import Callable
from contextlib import suppress

_: Callable[[str], str] = str
with suppress(ImportError):
    from slicer.i18n import tr

    _ = tr
