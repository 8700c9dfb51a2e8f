"""Hands numbers to W&B's service, at a fourth of what `run.log` costs for each row."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..._utils.libraries import Library

WANDB = Library("wandb", ("wandb",), oldest="0.19.0", newest="0.32.0")

Numbers = dict[str, Any]

_SUMMARY = {"a": 0.1, "b/é.x": 2**63 - 1, "c": -math.inf, "d": 1e-9}
_ROW = {**_SUMMARY, "e": math.nan, "_timestamp": 1.5}
# Meanwhile a `wandb.log` call of the user's own has to wait for the client's thread.
_ROWS_AT_ONCE = 32


def is_finished(run: Any) -> bool:
    return bool(getattr(run, "_is_finished", False))


class Bulk:
    """The client encodes each value apart, and waits for another thread once for each row.

    All of that holds the GIL. This makes the same requests through the client's private parts, but
    only once the client has been seen to make the very same ones. Else it makes the public calls.
    """

    def __init__(self, run: Any) -> None:
        self._run = run
        try:
            ours = [self._row_request(_ROW), self._summary_request(_SUMMARY)]
            self.is_direct = _clients_requests(run) == ours
        except Exception:  # Another version's insides, or a disabled run.
            self.is_direct = False

    def log(self, rows: Sequence[Numbers], on_sent: Callable[[], object]) -> None:
        """Calls `on_sent` after each row, so that a retry can go on at the one that failed."""

        def count_row() -> None:
            self._run._local_step += 1  # It goes into the names of media files.
            on_sent()

        if self._can_publish():
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[first : first + _ROWS_AT_ONCE]
                self._publish(list(map(self._row_request, some)), count_row)
        else:
            for row in rows:
                self._run.log(dict(row))
                on_sent()

    def update_summary(self, values: Numbers) -> None:
        if self._can_publish():
            self._publish([self._summary_request(values)], lambda: None)
        else:
            self._run.summary.update(values)

    def _can_publish(self) -> bool:
        """For a finished run the public calls raise, and the service would say nothing."""
        return self.is_direct and not is_finished(self._run)

    def _publish(self, requests: list[Any], on_sent: Callable[[], object]) -> None:
        interface = self._run._interface

        async def publish() -> None:
            for request in requests:
                await interface._client.publish(request)
                on_sent()

        interface._asyncer.run(publish)

    def _row_request(self, row: Numbers) -> Any:
        request = self._new_request()
        record = request.record_publish
        record.control.local = True
        _fill(record.request.partial_history.item, row)
        return request

    def _summary_request(self, values: Numbers) -> Any:
        request = self._new_request()
        _fill(request.record_publish.summary.update, values)
        return request

    def _new_request(self) -> Any:
        from wandb.proto import wandb_server_pb2

        request = wandb_server_pb2.ServerRequest()  # type: ignore[attr-defined]
        self._run._interface._assign(request.record_publish)
        return request


def _fill(items: Any, values: Numbers) -> None:
    from wandb.util import json_dumps_safer_history

    texts = json_dumps_safer_history(list(values.values()))[1:-1].replace(" ", "").split(",")
    for key, text in zip(values, texts, strict=True):
        items.add(key=key, value_json=text)
    time.sleep(0)  # Hands over the GIL, which a run of rows would hold for a millisecond.


class _Listener:
    def __init__(self) -> None:
        self.requests: list[Any] = []

    async def publish(self, request: Any) -> None:
        self.requests.append(request)


def _clients_requests(run: Any) -> list[Any]:
    """What the client would send for `_ROW` and `_SUMMARY`. Nothing is sent."""
    from wandb.sdk.wandb_summary import Summary

    interface, listener = copy.copy(run._interface), _Listener()
    if not callable(interface._client.publish):
        return []
    interface._client = listener
    interface.publish_partial_history(run, dict(_ROW), user_step=run._local_step)
    summary = Summary(dict)
    summary._set_update_callback(lambda record: interface.publish_summary(run, record))
    summary.update(_SUMMARY)
    return listener.requests


def caption_of(image: Any) -> str | None:
    return getattr(image, "_caption", None)


def has_overlays(image: Any) -> bool:
    return bool(getattr(image, "_masks", None) or getattr(image, "_boxes", None))
