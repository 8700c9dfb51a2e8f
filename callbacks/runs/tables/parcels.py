"""A batch as the bytes that are appended for it, with a checksum, and how to find sound ones.

The checksum is in the batch's custom metadata, so the file stays a plain Arrow stream. It covers
the bytes as they are stored, so that Arrow never parses damaged ones. Each parcel has its own
dictionary of keys, and so can be read whatever has happened to the others.
"""

import io
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from . import format

_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
# Where the parcel begins, its size, `replaces_from` plus one, and the CRC-32, in hex.
_SEAL = re.compile(rb"sealed:([0-9a-f]{12})([0-9a-f]{10})([0-9a-f]{14})([0-9a-f]{8})")
_BLANK = b"sealed:" + b"-" * 44
_SEARCHED_AT_ONCE = 2**14


class Parcel(NamedTuple):
    start: int
    data: bytes
    replaces_from: int | None


def header(schema: Any, replaces_from: int | None) -> bytes:
    metadata = {format.VERSION_KEY: str(format.VERSION), format.SEALED_KEY: "1"}
    if replaces_from is not None:
        metadata[format.REPLACES_KEY] = str(replaces_from)
    return bytes(schema.with_metadata(metadata).serialize())


def packed(batch: Any, start: int, replaces_from: int | None) -> bytes:
    """A file's first parcel begins with the header."""
    buffer = io.BytesIO()
    writer = pa.ipc.new_stream(buffer, batch.schema, options=_OPTIONS)
    writer.write_batch(batch, custom_metadata={format.SEAL_KEY: _BLANK})
    messages = buffer.getvalue()[len(batch.schema.serialize()) :]
    data = bytearray(messages if start else header(batch.schema, replaces_from) + messages)
    # The dictionary comes first, and holds users' text.
    at = data.index(_BLANK, len(data) - len(messages) + _last_message(messages))
    replaces = 0 if replaces_from is None else replaces_from + 1
    data[at : at + len(_BLANK) - 8] = b"sealed:%012x%010x%014x" % (start, len(data), replaces)
    data[at + len(_BLANK) - 8 : at + len(_BLANK)] = b"%08x" % _checksum(data, at + len(_BLANK))
    return bytes(data)


def intact_parcels(file: BinaryIO, at: int = 0) -> Iterator[Parcel]:
    sound_until = at
    while (found := _next_seal(file, at)) is not None:
        at, (start, size, replaces, checksum) = found
        if sound_until <= start < at <= start + size <= file.seek(0, io.SEEK_END):
            file.seek(start)
            if _checksum(data := file.read(size), at - start) == checksum:
                yield Parcel(start, data, replaces - 1 if replaces else None)
                at = sound_until = start + size


def batch_in(parcel: Parcel, schema: Any, options: Any = None) -> Any:
    stream = parcel.data if not parcel.start else header(schema, None) + parcel.data
    return pa.ipc.open_stream(stream, options=options).read_next_batch()


def is_cut_off(file: BinaryIO, start: int) -> bool:
    """Whether all from `start` on looks like one write that a kill has cut short, or under way."""
    if (found := _next_seal(file, start)) is None:
        return not _holds_a_whole_batch(file, start)
    at, (own_start, size, _, _) = found
    is_short = own_start == start and start + size > file.seek(0, io.SEEK_END)
    return is_short and _next_seal(file, at) is None and not _holds_a_whole_batch(file, start)


def _holds_a_whole_batch(file: BinaryIO, start: int) -> bool:
    file.seek(start)
    try:
        return any(m.type == "record batch" for m in pa.ipc.MessageReader.open_stream(file.read()))
    except (pa.ArrowException, OSError):
        return False


def _checksum(data: bytes | bytearray, end_of_seal: int) -> int:
    view = memoryview(data)
    return zlib.crc32(view[end_of_seal:], zlib.crc32(view[: end_of_seal - 8]))


def _next_seal(file: BinaryIO, at: int) -> tuple[int, list[int]] | None:
    """Where it ends, and its numbers."""
    while True:
        file.seek(at)
        window = file.read(_SEARCHED_AT_ONCE)
        if match := _SEAL.search(window):
            return at + match.end(), [int(number, 16) for number in match.groups()]
        if len(window) < _SEARCHED_AT_ONCE:
            return None
        at += len(window) - len(_BLANK)


def _last_message(messages: bytes) -> int:
    source, starts = pa.BufferReader(messages), []
    while source.tell() < len(messages):
        starts.append(source.tell())
        pa.ipc.read_message(source)
    return int(starts[-1])
