"""Reads and writes gzip files. Compression runs on all cores."""

from __future__ import annotations

import gzip
import struct
import zlib
from collections.abc import Buffer, Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from isareg.concurrency import map_on_cores
from isareg.data.grid import Array
from isareg.io.paths import is_gzip

BLOCK_BYTES = 1 << 20
# RFC 1952: deflate, no flags, no time stamp, the fastest level, an unknown operating system.
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\x04\xff"
_FINAL_DEFLATE_BLOCK = b"\x03\0"


def open_decompressed(path: Path) -> BufferedIOBase:
    """Opens `path` for reading, through gzip if it is compressed."""
    return gzip.open(path) if _is_compressed(path) else path.open("rb")


def read_decompressed_bytes(path: Path) -> Array:
    """Returns the decompressed bytes (N,) of `path`."""
    if not _is_compressed(path):
        return np.fromfile(path, np.uint8)  # NumPy allocates huge pages, which fill faster than `bytes`
    with gzip.open(path) as file:
        return np.frombuffer(file.read(), np.uint8)


def write_chunks(chunks: Iterable[Buffer], path: Path) -> None:
    """Writes the contiguous buffers `chunks` to `path`, as one gzip member if its name ends in .gz."""
    with path.open("wb") as file:
        file.writelines(_compress_chunks(chunks) if path.suffix.lower() == ".gz" else chunks)


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() != ".img" and is_gzip(path)  # a raw .img may start with any bytes


def _compress_chunks(chunks: Iterable[Buffer]) -> Iterator[bytes]:
    checksum = byte_count = 0

    def split_chunks() -> Iterator[memoryview]:
        nonlocal checksum, byte_count
        for chunk in chunks:
            view = memoryview(chunk).cast("B")
            checksum, byte_count = zlib.crc32(view, checksum), byte_count + len(view)
            yield from (view[start : start + BLOCK_BYTES] for start in range(0, len(view), BLOCK_BYTES))

    yield _GZIP_HEADER
    yield from map_on_cores(_deflate_block, split_chunks())
    yield _FINAL_DEFLATE_BLOCK + struct.pack("<II", checksum, byte_count % 2**32)


def _deflate_block(block: memoryview) -> bytes:
    """A synchronizing flush ends on a byte boundary, so independent blocks concatenate into one stream."""
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    return compressor.compress(block) + compressor.flush(zlib.Z_SYNC_FLUSH)
