"""Reads examples from a source, one batch after another or ahead in threads."""

import abc
import math
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from .._utils.problems import describe
from .._utils.threads import thread_pool
from .errors import PipelineError, whole_number
from .plan import Keys


@dataclass(frozen=True)
class ReadOptions:
    """Reads a slow source, such as remote files, in threads. Each worker has its own.

    Args:
        num_threads: The reads that run at once. The source must be safe to read from threads.
            With 0 there are no threads, and nothing is read ahead.
        prefetch_buffer_size: The examples read ahead, rounded up to whole batches.
    """

    num_threads: int = 16
    prefetch_buffer_size: int = 500

    def __post_init__(self) -> None:
        whole_number("num_threads", self.num_threads, 0)
        whole_number("prefetch_buffer_size", self.prefetch_buffer_size, 0)


class ByEpoch(abc.ABC):
    """A source whose examples depend on the epoch."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def example(self, epoch: int, index: int) -> Any: ...

    def examples(self, keys: Keys) -> list[Any]:
        found = []
        for epoch, index in zip(*keys, strict=True):
            try:
                found.append(self.example(epoch, index))
            except Exception as error:
                raise _failure(index, error) from error
        return found


def as_read_options(options: Any) -> ReadOptions:
    if options is None:
        return ReadOptions(0, 0)
    if not (hasattr(options, "num_threads") and hasattr(options, "prefetch_buffer_size")):
        raise TypeError(
            f"read_options={options!r} is not known. "
            "Pass ReadOptions(num_threads, prefetch_buffer_size), or Grain's."
        )
    return ReadOptions(options.num_threads, options.prefetch_buffer_size)


def checked_length(what: str, source: Any) -> int:
    kind = type(source)
    if isinstance(source, str | bytes | type) or not (
        hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    ):
        raise TypeError(
            f"{what} is a {kind.__name__}, which gives no random access to examples. Pass a list, "
            "a dataset or another object with __len__ and __getitem__."
        )
    if len(source) == 0:
        raise ValueError(f"{what} is empty. It needs at least one example.")
    if isinstance(source, dict) and 0 not in source:
        raise TypeError(
            f"{what} is a dict with keys such as {next(iter(source))!r}, and examples are read by "
            "number. Pass one split, or join columns with torch.utils.data.StackDataset."
        )
    return len(source)


def read(source: Any, indices: list[int]) -> list[Any]:
    read_many = _batched_read(source)
    if read_many is None:
        return _read_each(source, indices)
    try:
        examples = list(read_many(indices))
    except Exception as error:
        _read_each(source, indices)  # Names the example, if one is to blame.
        raise PipelineError(
            f"The source's batched read failed on examples {indices}. {describe(error)}."
        ) from error
    if len(examples) != len(indices):
        raise PipelineError(
            f"The source's batched read gave {len(examples)} items for {len(indices)} indices. "
            "Have __getitems__ return a list with one example for each index."
        )
    return examples


def read_keys(source: Any, keys: Keys) -> list[Any]:
    return source.examples(keys) if isinstance(source, ByEpoch) else read(source, keys.indices)


def read_batches(
    source: Any, batches: Iterable[Keys], options: ReadOptions
) -> Generator[tuple[list[Any], Keys], None, None]:
    if not options.num_threads:
        yield from ((read_keys(source, keys), keys) for keys in batches)
        return
    threads = thread_pool("pipeline-read", options.num_threads)
    pending: deque[tuple[list[Future[list[Any]]], Keys]] = deque()

    def oldest() -> tuple[list[Any], Keys]:
        parts, keys = pending.popleft()
        return [example for part in parts for example in part.result()], keys

    try:
        for keys in batches:
            count = len(keys.indices)
            size = 1
            if _batched_read(source):  # As large as still gives every thread a part.
                size = math.ceil(max(options.prefetch_buffer_size, count) / options.num_threads)
            parts = (Keys(*(one[at : at + size] for one in keys)) for at in range(0, count, size))
            pending.append(([threads.submit(read_keys, source, part) for part in parts], keys))
            if (len(pending) - 1) * count >= options.prefetch_buffer_size:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        threads.shutdown(cancel_futures=True)


def _batched_read(source: Any) -> Any:
    """Torch's name, or Grain's. A wrapper that forwards attributes must not be read around."""
    for name in ("__getitems__", "_getitems"):
        if getattr(type(source), name, None) is not None:
            return getattr(source, name)
    return None


def _read_each(source: Any, indices: list[int]) -> list[Any]:
    examples = []
    try:
        for index in indices:
            examples.append(source[index])
    except Exception as error:
        raise _failure(index, error) from error
    return examples


def _failure(index: int, error: Exception) -> PipelineError:
    return PipelineError(f"The source failed on example {index}. {describe(error)}.")
