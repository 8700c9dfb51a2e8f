"""The framing of a `.wandb` file. It is a LevelDB log: blocks of chunks, each with a header."""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

BLOCK, HEADER = 32 * 1024, 7
MAGIC = b":W&B"
_WHOLE, _FIRST_PART, _LAST_PART = 1, 2, 4


def records(file: BinaryIO, start: int) -> Iterator[tuple[bytes | None, int]]:
    """Each record from `start` on, and where it ends. None stands for a damaged block's rest."""
    start = file.seek(max(start, HEADER))
    parts: list[bytes] = []
    while block := file.read(room := BLOCK - start % BLOCK):
        at = 0
        while at + HEADER <= len(block):
            checksum, size, kind = struct.unpack_from("<IHB", block, at)
            chunk, at = block[at + HEADER - 1 : at + HEADER + size], at + HEADER + size
            if len(block) < at <= room:  # A write that was cut off, or is under way.
                return
            if zlib.crc32(chunk) != checksum:
                parts = []
                yield None, start + len(block)
                break
            if kind in (_WHOLE, _FIRST_PART):
                parts = [chunk[1:]]
            elif parts:
                parts.append(chunk[1:])
            if kind in (_WHOLE, _LAST_PART) and parts:
                yield b"".join(parts), start + at
                parts = []
        if len(block) < room:
            return
        start += room
