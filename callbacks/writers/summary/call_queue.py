"""The thread behind a `SummaryWriter`."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from ..._utils import shutdown
from ..._utils.problems import Reporter, describe
from ..._utils.threads import reset_after_fork, start_thread

MAX_CALLS = 5_000_000
MAX_BYTES = 2**30
_CALLS_AT_ONCE = 20_000

_queues: "weakref.WeakSet[CallQueue]" = weakref.WeakSet()


class CallQueue:
    """Hands its `calls` to `deliver` in order, each `interval` seconds. It runs from `start` on.

    Args:
        deliver: Gets some calls, and whether the caller is waiting for all to be written.
        end: Is called after the last calls, with the exception that ended the program, if any.
    """

    def __init__(
        self,
        deliver: Callable[[list[Any], bool], None],
        end: Callable[[BaseException | None], None],
        interval: float,
        timeout: float,
        reporter: Reporter,
    ) -> None:
        self._deliver, self._end = deliver, end
        self._interval, self._timeout, self._reporter = interval, timeout, reporter
        self.forget()
        _queues.add(self)

    def forget(self) -> None:
        """In a forked child, the calls so far are the parent's to write."""
        self.calls: deque[Any] = deque()
        self.is_running = False
        self._error: BaseException | None = None
        self._bytes = self._large_calls = 0
        self._wake, self._lock = threading.Event(), threading.RLock()
        self._flushes: deque[threading.Event] = deque()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        with self._lock:
            if not self.is_running:
                self.is_running, self._error = True, None
                self._thread = start_thread("SummaryWriter", self._run, self._thread)
                shutdown.close_at_exit(self.close)

    def put(self, call: Any, size: int, wake_at: int) -> None:
        """For a call that may be large. The thread wakes once `wake_at` of them are waiting."""
        self.start()
        if len(self.calls) >= MAX_CALLS or (self._bytes and self._bytes + size > MAX_BYTES):
            return self._reporter.report(
                "overflow",
                "SummaryWriter drops calls, because too many are waiting to be written "
                f"({MAX_CALLS:,}, or {MAX_BYTES >> 20:,} MiB). Look for a hung disk, or log less.",
            )
        self.calls.append(call)
        self._bytes, self._large_calls = self._bytes + size, self._large_calls + bool(size)
        if self._large_calls >= wake_at or self._bytes > MAX_BYTES // 4:
            self._wake.set()

    def flush(self) -> None:
        with self._lock:
            if not self.is_running:
                return
            self._flushes.append(done := threading.Event())
        self._wake.set()
        if not done.wait(self._timeout):
            self._report_timeout()

    def close(self, error: BaseException | None = None) -> None:
        with self._lock:
            thread, was_running, self.is_running = self._thread, self.is_running, False
            self._error = error
            shutdown.forget(self.close)
        if was_running and thread is not None:
            self._wake.set()
            thread.join(self._timeout + 5)  # The destinations have a limit of their own.
            if thread.is_alive():
                self._report_timeout()

    def _run(self, earlier: threading.Thread | None) -> None:
        if earlier is not None:
            earlier.join()
        is_last = False
        while not is_last:
            self._wake.wait(self._interval)
            self._wake.clear()
            is_last = not self.is_running or self._thread is not threading.current_thread()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            left, take = len(self.calls), self.calls.popleft
            self._bytes = self._large_calls = 0
            while True:
                calls = [take() for _ in range(min(left, _CALLS_AT_ONCE))]
                left -= len(calls)
                self._guarded(self._deliver, calls, bool(flushes) and not left)
                if not left:
                    break
            for done in flushes:
                done.set()
        self._guarded(self._end, self._error)

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            work(*arguments)
        except Exception as error:
            self._reporter.report(
                "thread",
                f"SummaryWriter lost some calls to a fault in the callbacks package "
                f"({describe(error)}). Please report this.",
            )

    def _report_timeout(self) -> None:
        self._reporter.report(
            "timeout",
            f"SummaryWriter has not written everything within close_timeout={self._timeout:g} s. "
            "Look for a hung disk or device, or raise close_timeout.",
        )


def _forget_all() -> None:
    for queue in _queues:
        queue.forget()


reset_after_fork(_forget_all)
