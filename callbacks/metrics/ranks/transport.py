"""How the ranks' values travel: keys in `torch.distributed`'s store, used from a thread of its own.

It opens no port, and never touches a process group.
"""

import contextlib
import json
import os
import struct
import sys
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from ..._utils.modules import loaded
from ..._utils.problems import describe, warn
from ..._utils.tensors.private import default_store
from ..._utils.threads import start_thread
from ...runs.preemption import before_the_kill
from .agreement import Agreement
from .layout import Layout

_MOST_UNREAD = 600
_GAP_SECONDS = 5.0
_SECONDS_FOR_RANK_0 = 90.0
_HURRIED_POLL, _ANSWERING_POLL = 0.01, 0.05
_HURRIED_SECONDS = 0.2
_PART_BYTES = 2**22  # The store takes 8 MiB for a value.
_PART = struct.Struct("<III")  # The rank, the part's number, and how many there are.
FILE_STORE_BYTES = 2**30

# For each process group, how many fits, and evaluations since the last, have begun.
_counts: weakref.WeakKeyDictionary[Any, Counter[str]] = weakref.WeakKeyDictionary()


def open_transport(rank: int, layout: Layout, training: bool, step: int) -> "Transport | None":
    distributed, world_size = loaded("torch.distributed"), layout.devices
    if world_size == 1 or os.environ.get("CALLBACKS_RANKS") == "apart":
        return None
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        if rank == 0:
            warn(
                f"This job has {world_size} processes, but torch.distributed is not set up, so "
                "only rank 0's values are written. To merge all ranks' values, call "
                "torch.distributed.init_process_group() before training. To hide this warning, "
                "set the environment variable CALLBACKS_RANKS=apart."
            )
        return None
    counts = _counts.setdefault(distributed.group.WORLD, Counter())
    counts["fits"] += training
    counts["evaluations"] = 0 if training else counts["evaluations"] + 1
    store = default_store()
    if "generation" not in counts:
        try:
            counts["generation"] = _generation(store, rank, world_size)
        except RuntimeError:  # The transport's thread meets the same fault, and reports it.
            counts["generation"] = 0
    name = "/".join(str(counts[part]) for part in ("generation", "fits", "evaluations"))
    return Transport(store, f"fit_callbacks/{world_size}/{name}", rank, layout, step)


def _generation(store: Any, rank: int, world_size: int) -> int:
    """Numbers the process groups, since a store may outlast them, and even the processes.

    Rank 0 counts. Another rank that has used the newest number already knows that the next is due.
    torchrun's own count of restarts differs between nodes.
    """
    prefix = f"fit_callbacks/{world_size}/generation"
    newest = int(store.add(prefix, int(rank == 0)))
    if rank:
        used = store.add(f"{prefix}/{rank}", 0)
        newest += used >= newest
        store.add(f"{prefix}/{rank}", newest - used)
    return newest


def _file_of(store: Any) -> str | None:
    while (inner := getattr(store, "underlying_store", None)) is not None:
        store = inner
    return getattr(store, "path", None)


class Transport:
    """One rank's end.

    Attributes:
        on_ask: Is called on the transport's thread when rank 0 waits for this rank's values.
    """

    def __init__(self, store: Any, name: str, rank: int, layout: Layout, step: int) -> None:
        self.rank, self.layout = rank, layout
        self.on_ask: Callable[[], object] = lambda: None
        self.inbox: deque[bytes] = deque()
        self.is_broken = False
        self.rounds = 0
        self._wake = threading.Event()
        self.agreement = Agreement(step, self._wake.set)
        self._outbox: deque[bytes] = deque()
        self._unread: deque[int] = deque()
        self._read = 0
        self._parts: dict[int, list[bytes]] = {}
        self._file = _file_of(store) if rank == 0 else None
        self._gaps: dict[int, float] = {}
        self._hurried_until = self._answered_at = 0.0
        self._asks, self._is_asking = 0, False
        self._closing, self._stays_until = False, 0.0
        self._store, self._name, self._first_step = store, name, step
        self._gathered = (-1, 0)  # The step of the last call, and how many came before it there.
        self._poll = 0.1 if layout.devices <= 16 else 0.25 if layout.devices <= 64 else 1.0
        self._joined = threading.Event()
        self._thread = start_thread("ranks", self._serve, store, name)
        self._joined.wait(5)

    def send(self, message: bytes) -> None:
        if not self.is_broken and len(self._outbox) < _MOST_UNREAD:
            starts = range(0, len(message), _PART_BYTES)
            self._outbox.extend(
                _PART.pack(self.rank, number, len(starts)) + message[start : start + _PART_BYTES]
                for number, start in enumerate(starts)
            )
            self._wake.set()

    def hurry(self, asks: bool = False) -> None:
        """Rank 0 waits for the others' reports. If it `asks`, they send what they have at once."""
        self._hurried_until = time.monotonic() + _HURRIED_SECONDS
        self._is_asking |= asks
        self._wake.set()

    def gather(self, own: Any, step: int) -> list[Any]:
        """On the training thread. Rank 0 waits a few seconds for the others, and they for none."""
        turn = self._gathered[1] + 1 if self._gathered[0] == step else 0
        self._gathered, store = (step, turn), self._store
        key, lines = f"{self._name}/gathered/{step - self._first_step}/{turn}", []
        with contextlib.suppress(RuntimeError):  # The thread meets the same fault, and reports it.
            store.append(key, f"{json.dumps(own)}\n")
            deadline = time.monotonic() + _GAP_SECONDS
            while not self.rank:
                lines = store.get(key).splitlines()
                if len(lines) >= store.add(f"{self._name}/joined", 0):
                    store.delete_key(key)
                    break
                if time.monotonic() > deadline:
                    warn(
                        f"Only {len(lines)} ranks took part in the checkpoint of step {step}, so "
                        "after a resume from it, that epoch's values lack the others' earlier "
                        "batches. Save checkpoints on every rank."
                    )
                    break
                time.sleep(_HURRIED_POLL)
        return [json.loads(line) for line in lines] or [own]

    def close(self, outlasts_rank_0: bool = False) -> None:
        """Once a rank has exited with an error's status, a launcher may kill rank 0 at once."""
        seconds = before_the_kill(_SECONDS_FOR_RANK_0 if outlasts_rank_0 and self.rank else 5)
        self._stays_until = time.monotonic() + seconds * outlasts_rank_0
        self._closing = True
        self._wake.set()
        self._thread.join(seconds)

    def _serve(self, store: Any, name: str) -> None:
        try:
            # A connection of our own, so that no wait of training's holds ours up, nor the reverse.
            with contextlib.suppress(AttributeError, RuntimeError):
                store = store.clone()
            store = sys.modules["torch.distributed"].PrefixStore(name, store)
            store.add("joined", 1)
            self._joined.set()
            closing = False
            while not closing:
                self._wake.wait(self._seconds_to_next_poll())
                self._wake.clear()
                closing = self._closing
                self._receive(store) if self.rank == 0 else self._send(store)
                self._ask(store) if self.rank == 0 else self._answer(store)
                self.agreement.poll(store)
                with contextlib.suppress(OSError):
                    self._check_size()
                self.rounds += 1
            store.add("joined", -1)
            while not store.add("closed", int(self.rank == 0)):
                if time.monotonic() >= self._stays_until:
                    break
                time.sleep(self._poll)
        except Exception as error:
            if not self._closing:
                warn(
                    f"Rank {self.rank} has lost its link to the other ranks ({describe(error)}). "
                    "Training goes on, but logged values are no longer merged across ranks."
                )
        finally:
            self.is_broken = True
            self._joined.set()
            self.agreement.give_up()

    def _seconds_to_next_poll(self) -> float:
        if self.agreement.is_under_way or (now := time.monotonic()) < self._hurried_until:
            return _HURRIED_POLL
        return _ANSWERING_POLL if now - self._answered_at < _HURRIED_SECONDS else self._poll

    def _ask(self, store: Any) -> None:
        if self._is_asking:
            self._is_asking = False
            store.add("asks", 1)

    def _answer(self, store: Any) -> None:
        # Each answer wakes this thread, which must not answer again at once.
        if (now := time.monotonic()) - self._answered_at < _ANSWERING_POLL:
            return
        if (asks := store.add("asks", 0)) != self._asks:
            self._asks, self._answered_at = asks, now
            self.on_ask()

    def _send(self, store: Any) -> None:
        if not self._outbox:
            return
        read = store.add("read", 0)
        while self._unread and self._unread[0] <= read:
            store.delete_key(f"report/{self._unread.popleft()}")  # Here, to spare rank 0.
        while self._outbox and len(self._unread) < _MOST_UNREAD:
            self._unread.append(store.add("sent", 1))
            store.set(f"report/{self._unread[-1]}", self._outbox.popleft())

    def _receive(self, store: Any) -> None:
        numbers = range(self._read + 1, store.add("sent", 0) + 1)
        keys = [f"report/{number}" for number in numbers]
        if keys and not store.check(keys):  # A rank has taken a number, and not yet filled it.
            keys, numbers = self._ready(store, numbers)
        if keys:
            for part in store.multi_get(keys):
                self._join(part)
        if numbers:
            self._read = store.add("read", len(numbers))

    def _join(self, part: bytes) -> None:
        rank, number, count = _PART.unpack_from(part)
        parts = [*(self._parts.pop(rank, []) if number else []), part[_PART.size :]]
        if number + 1 < count:
            self._parts[rank] = parts
        elif len(parts) == count:
            self.inbox.append(b"".join(parts))

    def _check_size(self) -> None:
        if self._file is not None and os.path.getsize(self._file) > FILE_STORE_BYTES:
            warn(
                f"The job's torch.distributed FileStore, {self._file}, has passed "
                f"{FILE_STORE_BYTES >> 20:,} MiB and will keep growing, because it keeps every "
                "logged value that the ranks send. Start the job with torchrun or a tcp:// "
                "address, or set CALLBACKS_RANKS=apart to write rank 0's values alone."
            )
            self._file = None

    def _ready(self, store: Any, numbers: range) -> tuple[list[str], range]:
        keys, now = [], time.monotonic()
        for count, number in enumerate(numbers):
            if store.check([key := f"report/{number}"]):
                keys.append(key)
                self._gaps.pop(number, None)
            elif now - self._gaps.setdefault(number, now) < _GAP_SECONDS:
                return keys, numbers[:count]
        return keys, numbers
