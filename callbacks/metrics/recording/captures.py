"""Typed values on their way: captured once, normalised once, and queued for each backend."""

import threading
from typing import NamedTuple

import numpy as np

from ..._utils.problems import BadValueError, Reporter, describe
from ..._utils.secrets import look_at_the_process
from ...values.arrays import Snapshot, size_in_bytes
from ...values.item import Item
from ...values.value import Finish, Value

MAX_VALUE_BYTES = 2**30
_BYTES_AN_ITEM = 4096


class Capture:
    """A typed value's snapshot. The first backend's thread that wants it makes its normal form."""

    def __init__(self, key: str, value: Value, reporter: Reporter) -> None:
        self.key, self.kind, self.is_notice = key, value.kind, value.is_notice
        self._reporter = reporter
        self._lock = threading.Lock()
        self._value = value if value.is_normal else None
        self._finish: Finish | None = None
        self._secrets_known: int | None = None
        if value.is_normal:
            arrays = {n: a for n in value.array_names if (a := getattr(value, n)) is not None}
        else:
            arrays, self._finish = value.capture()
        if (size := sum(map(size_in_bytes, arrays.values()))) > MAX_VALUE_BYTES:
            raise BadValueError(
                f"it takes {size / 2**20:,.0f} MiB, and the limit is {MAX_VALUE_BYTES // 2**20:,} "
                "MiB. Log a part of it."
            )
        self.size = size + value.other_bytes() + _BYTES_AN_ITEM
        self._snapshots = {} if value.is_normal else {n: Snapshot(a) for n, a in arrays.items()}

    @property
    def has_arrived(self) -> bool:
        return all(snapshot.has_arrived for snapshot in self._snapshots.values())

    def value(self) -> Value | None:
        """None for data that turns out to be unusable, which is reported."""
        with self._lock:
            finish, self._finish = self._finish, None
            if finish is not None:
                try:
                    arrays = {name: snapshot.wait() for name, snapshot in self._snapshots.items()}
                    with np.errstate(all="ignore"):
                        self._value = finish(arrays, self._note)
                except Exception as error:
                    message = f"{self.key!r} was not logged: {why_not(error)}"
                    self._reporter.report(("value", self.key), message, error)
                self._snapshots = {}
            if self._value is not None and self._value.setting_names:
                known = look_at_the_process()  # More may be found while it waits for a backend.
                if known != self._secrets_known:
                    self._value, self._secrets_known = self._value.with_secrets_hidden(), known
            return self._value

    def _note(self, flaw: str) -> None:
        topic = ("flaw", self.key, flaw[:12])  # Its start, since the numbers in it change.
        self._reporter.report(topic, f"{self.key!r} was logged, but {flaw.rstrip('.')}.")


def why_not(error: Exception) -> str:
    if isinstance(error, BadValueError):
        return str(error)
    return f"its data could not be read ({describe(error)}). Pass a plain tensor or array."


class QueuedItem(NamedTuple):
    group: int
    step: int
    epoch: int
    time: float
    capture: Capture

    def item(self) -> Item | None:
        value = self.capture.value()
        return None if value is None else Item(*self[1:4], self.capture.key, value)
