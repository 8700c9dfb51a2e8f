"""What the lower layers know of a pre-emption: the error, and the time until the kill.

`hooks/preemption.py` owns the signals, and alone sets that time.
"""

import math
import signal
import time
from collections.abc import Callable

EXIT_STATUS = 128 + signal.SIGTERM
_SHORTEST_WAIT = 0.5

_kill_at = -math.inf  # By the monotonic clock. Once it has passed, no kill is expected.


class Preempted(SystemExit):
    """Ends the fit in place of SIGTERM's default, which would lose what is not yet written."""

    def __init__(self, status: int = EXIT_STATUS) -> None:
        super().__init__(status)

    def __str__(self) -> str:
        return "the job was pre-empted"


def expect_kill(at: float = -math.inf) -> None:
    """With no time, the process goes on after all."""
    global _kill_at
    _kill_at = at


def is_kill_expected() -> bool:
    return time.monotonic() < _kill_at


def before_the_kill(seconds: float) -> float:
    """Shortens a wait to half of the time that is left, so that all later ones have some."""
    left = _kill_at - time.monotonic()
    return seconds if left <= 0 else min(seconds, max(left / 2, _SHORTEST_WAIT))


def wait_before_the_kill(wait: Callable[[float], object], seconds: float) -> bool:
    """As `before_the_kill`, also for a signal that comes meanwhile.

    `wait` takes a timeout, and returns whether it is done, as `Event.wait` does.
    """
    deadline = time.monotonic() + seconds
    while True:
        now = time.monotonic()
        deadline = min(deadline, now + before_the_kill(seconds))
        if wait(min(max(deadline - now, 0), _SHORTEST_WAIT)):
            return True
        if time.monotonic() >= deadline:
            return False
