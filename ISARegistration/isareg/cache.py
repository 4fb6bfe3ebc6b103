"""Memoizes pure functions by the content of their arguments, for the worker's later commands.

A key is a serialized copy of all arguments and is compared byte for byte, so no path, time stamp or digest
can select a stale result. Results are stored serialized too, so callers never share a mutable object.
The cache is disabled until `set_cache_capacity` is called.
"""

from __future__ import annotations

import dataclasses
import functools
import io
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

# No key may take more than this fraction of the capacity, which spares copying very large arguments.
_MAX_KEY_FRACTION = 0.5


class _Entry(NamedTuple):
    function: Callable[..., object]
    key: list[bytes]
    result: bytes

    @property
    def byte_count(self) -> int:
        return sum(map(len, self.key)) + len(self.result)


class _KeyPickler(pickle.Pickler):
    """Serializes content only, and not for unpickling."""

    def reducer_override(self, value: Any) -> Any:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            # A tensor's own pickle contains its storage's address.
            return type(value), (value.device, value.numpy(force=True))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = dataclasses.fields(value)
            return type(value), tuple(getattr(value, field.name) for field in fields if field.compare)
        return NotImplemented


class _Cache:
    """A least-recently-used cache of at most `capacity` bytes. Thread-safe."""

    def __init__(self) -> None:
        self.capacity = 0
        self._entries: list[_Entry] = []
        self._lock = threading.Lock()

    def find_result(self, function: Callable[..., object], key: list[bytes]) -> bytes | None:
        # Comparison stops at the first differing byte, so a linear search is faster than hashing `key`.
        with self._lock:
            for index, entry in enumerate(self._entries):
                if entry.function is function and entry.key == key:
                    self._entries.append(self._entries.pop(index))
                    return entry.result
        return None

    def add_entry(self, entry: _Entry) -> None:
        if entry.byte_count <= self.capacity:
            with self._lock:
                self._entries.append(entry)
            self.evict_entries()

    def evict_entries(self) -> None:
        with self._lock:
            while sum(entry.byte_count for entry in self._entries) > self.capacity:
                del self._entries[0]


_cache = _Cache()


def set_cache_capacity(byte_count: int) -> None:
    """Limits all keys and results together to `byte_count`. 0 empties and disables the cache."""
    _cache.capacity = byte_count
    _cache.evict_entries()


def memoize[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorates a pure `function` whose arguments and result can be pickled. Exceptions are not cached.

    A dataclass field with `compare=False` is not part of the key, and must not affect the result.
    """

    @functools.wraps(function)
    def call_cached(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        key = _create_key((args, kwargs)) if _cache.capacity else None
        if key is None:
            return function(*args, **kwargs)
        result: Result
        if (stored := _cache.find_result(function, key)) is not None:
            result = pickle.loads(stored)
        else:
            result = function(*args, **kwargs)
            _cache.add_entry(_Entry(function, key, pickle.dumps(result)))
        return result

    return call_cached


def _create_key(arguments: object) -> list[bytes] | None:
    """Returns the serialized `arguments`, or None if their arrays are too large for the cache."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _KeyPickler(stream, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
    pickler.fast = True  # no back references, which would depend on the identity of equal objects
    pickler.dump(arguments)
    views = [buffer.raw() for buffer in buffers]
    if sum(view.nbytes for view in views) > _MAX_KEY_FRACTION * _cache.capacity:
        return None
    return [stream.getvalue(), *map(bytes, views)]
