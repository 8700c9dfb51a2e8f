"""The time that points are stamped with, and that durations such as `every="30s"` go by."""

import time
from collections.abc import Callable

# `callbacks.testing.FakeClock` replaces it, so call it as `clock.now()`.
now: Callable[[], float] = time.time
