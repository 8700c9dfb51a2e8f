"""Tells a run's owner, from the background: through a function, or a Slack or Discord webhook."""

import json
import math
import multiprocessing.context
import queue
import re
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from .._utils import secrets
from .._utils.problems import describe, warn
from .._utils.retrying import AnswerError, RefusedError, asked_wait, http_status, is_busy
from .._utils.text import safe_to_show
from .._utils.threads import start_thread
from ..runs.preemption import before_the_kill

TIMEOUT_SECONDS = 10.0
_LONGEST = 1_900  # Discord takes 2,000 characters.
_MOST_WAITING = 20
# These double. A service that says how long to wait gets that time, and as many tries.
_PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0)
_LONGEST_PAUSE_AT_THE_END = 1.0


class Webhook:
    """Its URL is a secret, so a copy has it only in this job's own processes."""

    def __init__(self, url: str | None) -> None:
        self._url = url
        if url is not None:
            secrets.remember(url)
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"\s", url):
                raise ValueError(
                    "notify= is not a webhook's URL. Pass one that starts with https:// and has no "
                    "white space, or a function that takes the message."
                )

    def __call__(self, message: str) -> None:
        import requests

        if self._url is None:
            raise RefusedError("a pickled Alerts does not keep its URL. Make a new one")
        # A space of no width keeps `@channel` and `@everyone` from calling anyone.
        text = message.replace("@", "@\u200b")
        if re.match(r"/api/(v\d+/)?webhooks/(?!.*/slack/?$)", urlsplit(self._url).path):
            fenced = f"```\n{_cut(text.replace('`', '`' + chr(0x200B)))}\n```"
            payload = {"content": fenced, "allowed_mentions": {"parse": []}}
        else:
            escaped = _cut(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            payload = {"text": escaped, "mrkdwn": False, "unfurl_links": False}  # type: ignore[dict-item]
        try:
            answer = requests.post(
                self._url,
                json.dumps(payload),
                headers={"Content-Type": "application/json"},
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:  # Its text would hold the URL.
            raise ConnectionError(f"the webhook did not answer: {type(error).__name__}") from None
        if (status := answer.status_code) >= 300:
            said = f"the webhook answered with HTTP {status}"
            if not is_busy(status):
                raise RefusedError(f"{said}. Check its URL")
            advice = answer.headers.get("Retry-After")
            raise AnswerError(f"{said}. Its service is busy or down", status, advice)

    def __repr__(self) -> str:
        return "<a webhook>"

    def __deepcopy__(self, memo: Any) -> "Webhook":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        is_for_a_child = multiprocessing.context.get_spawning_popen() is not None
        return Webhook, (self._url if is_for_a_child else None,)


class Notifier:
    """One fit's messages, in order."""

    def __init__(self, send: Callable[[str], object]) -> None:
        self._send = send
        self._messages: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._is_ending = threading.Event()
        self._deadline = math.inf
        self._thread = start_thread("notify", self._run)

    def tell(self, message: str) -> None:
        if self._messages.qsize() < _MOST_WAITING:
            self._messages.put(message)
        else:
            _warn_unsent(message, "too many are waiting")

    def close(self) -> None:
        seconds = before_the_kill(TIMEOUT_SECONDS + 1)
        self._deadline = time.monotonic() + seconds * 0.9  # The rest is for the last request.
        self._is_ending.set()
        self._messages.put(None)
        self._thread.join(seconds)
        if self._thread.is_alive():
            warn(f"Alerts' notify= took over {seconds:.0f} s, so some messages may be unsent.")

    def _run(self) -> None:
        while (message := self._messages.get()) is not None:
            if (error := self._deliver(safe_to_show(message))) is not None:
                _warn_unsent(message, describe(error))

    def _deliver(self, message: str) -> Exception | None:
        """Returns the last error, if no try has worked."""
        pauses = iter(_PAUSES)
        while True:
            try:
                self._send(message)
            except Exception as error:
                is_final = isinstance(error, RefusedError) or not is_busy(http_status(error) or 500)
                pause = None if is_final else next(pauses, None)
                if pause is None or not self._wait(pause, asked_wait(error)):
                    return error
            else:
                return None

    def _wait(self, pause: float, asked: float) -> bool:
        """Returns whether there is time for another try."""
        began = time.monotonic()
        if self._is_ending.is_set() and not asked and pause > _LONGEST_PAUSE_AT_THE_END:
            return False
        if self._is_ending.wait(max(pause, asked)):
            due = began + max(min(pause, _LONGEST_PAUSE_AT_THE_END), asked)
            if due > self._deadline:
                return False
            time.sleep(max(due - time.monotonic(), 0.0))
        return True


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def _warn_unsent(message: str, cause: str) -> None:
    headline = message.partition("\n")[0]
    warn(f"Alerts could not send a message ({cause}): {headline}")
