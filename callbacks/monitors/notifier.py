"""Tells a run's owner, from the background: through a function, or a Slack or Discord webhook."""

import json
import multiprocessing.context
import queue
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from .._utils import secrets
from .._utils.problems import describe, warn
from .._utils.text import safe_to_show
from .._utils.threads import start_thread

TIMEOUT_SECONDS = 10.0
_LONGEST = 1_900  # Discord takes 2,000 characters.
_MOST_WAITING = 20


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
            raise LookupError("a pickled Alerts does not keep its URL. Make a new one")
        # A space of no width keeps `@channel` and `@everyone` from calling anyone.
        text = message.replace("@", "@\u200b")
        if re.match(r"/api/(v\d+/)?webhooks/(?!.*/slack/?$)", urlsplit(self._url).path):
            fenced = f"```\n{_cut(text.replace('`', '`' + chr(0x200B)))}\n```"
            payload = {"content": fenced, "allowed_mentions": {"parse": []}}
        else:
            escaped = _cut(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            payload = {"text": escaped, "mrkdwn": False, "unfurl_links": False}  # type: ignore[dict-item]
        try:
            status = requests.post(
                self._url,
                json.dumps(payload),
                headers={"Content-Type": "application/json"},
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
            ).status_code
        except (OSError, ValueError) as error:  # Its text would hold the URL.
            raise ConnectionError(f"the webhook did not answer: {type(error).__name__}") from None
        if status >= 300:
            is_busy = status == 429 or status >= 500
            advice = "Its service is busy or down" if is_busy else "Check its URL"
            raise ConnectionError(f"the webhook answered with HTTP {status}. {advice}")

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
        self._thread = start_thread("notify", self._run)

    def tell(self, message: str) -> None:
        if self._messages.qsize() < _MOST_WAITING:
            self._messages.put(message)
        else:
            _warn_unsent(message, "too many are waiting")

    def close(self) -> None:
        self._messages.put(None)
        self._thread.join(TIMEOUT_SECONDS + 1)
        if self._thread.is_alive():
            warn(
                f"Alerts' notify= took over {TIMEOUT_SECONDS:g} s, so some messages may be unsent."
            )

    def _run(self) -> None:
        while (message := self._messages.get()) is not None:
            try:
                self._send(safe_to_show(message))
            except Exception as error:
                _warn_unsent(message, describe(error))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def _warn_unsent(message: str, cause: str) -> None:
    headline = message.partition("\n")[0]
    warn(f"Alerts could not send a message ({cause}): {headline}")
