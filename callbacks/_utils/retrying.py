"""What an error says about the next try: how soon it may come, and whether it can work."""

import email.utils
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from .problems import is_permanent

_TOO_MANY_REQUESTS, _REQUEST_TIMEOUT = 429, 408
_ABOUT_THE_CONTENT = (400, 413, 415, 422)
_WAIT_WITH_NO_ADVICE, _LONGEST_WAIT = 1.0, 3600.0


class RefusedError(ValueError):
    """We know that no retry can work. No other error is taken for that by its class."""


class AnswerError(ConnectionError):
    """An HTTP answer, without the URL that its client's own error would hold."""

    def __init__(self, message: str, status: int, retry_after: str | None) -> None:
        super().__init__(message)
        self.status, self.headers = status, {"Retry-After": retry_after}


def may_be_refusal(error: BaseException | None) -> bool:
    """Whether the cause may be what was sent. A gateway's error page gives such errors too."""
    status = http_status(error)
    if status is not None and (status in _ABOUT_THE_CONTENT or is_busy(status)):
        return not is_busy(status)
    return is_permanent(error)


def is_outage(error: BaseException | None) -> bool:
    """Whether the cause is known to be the service, the network or the disk."""
    return http_status(error) is not None or any(
        isinstance(one, OSError) and (type(one) is not OSError or one.errno is not None)
        for one in _chain(error)
    )


def is_garbled_answer(error: BaseException | None) -> bool:
    return isinstance(error, json.JSONDecodeError | UnicodeDecodeError)


def is_busy(status: int) -> bool:
    return status in (_REQUEST_TIMEOUT, _TOO_MANY_REQUESTS) or status >= 500


def http_status(error: BaseException | None) -> int | None:
    return next((status for status, _ in _answers(error)), None)


def asked_wait(error: BaseException) -> float:
    """The seconds for which the service wants no request, by its `Retry-After`."""
    status, headers = next(_answers(error), (0, dict[str, str]()))
    advice = headers.get("Retry-After") or headers.get("retry-after")
    if advice and (seconds := _seconds(str(advice))) is not None:
        return min(max(0.0, seconds), _LONGEST_WAIT)
    return _WAIT_WITH_NO_ADVICE if status == _TOO_MANY_REQUESTS else 0.0


def _seconds(advice: str) -> float | None:
    try:
        return float(advice)
    except ValueError:
        date = email.utils.parsedate_tz(advice)
        return None if date is None else email.utils.mktime_tz(date) - time.time()


def _answers(error: BaseException | None) -> Iterator[tuple[int, Any]]:
    """The failed statuses, with their headers, in an error and in those that led to it."""
    for one in _chain(error):
        try:
            status, headers = _answer_in(one)
        except Exception:  # A property of the user's own.
            status, headers = None, None
        if isinstance(status, int) and 400 <= status < 600:
            yield status, headers if hasattr(headers, "get") else {}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _answer_in(error: BaseException) -> tuple[Any, Any]:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore's
        about = response.get("ResponseMetadata", {})
        return about.get("HTTPStatusCode"), about.get("HTTPHeaders")
    answer = error if response is None else response  # urllib's and aiohttp's are their answers.
    status = getattr(answer, "status_code", None) or getattr(answer, "status", None)
    return status, getattr(answer, "headers", None)
