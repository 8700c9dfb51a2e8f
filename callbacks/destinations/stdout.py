"""`StdoutCallback`."""

from typing import TextIO

from ..writers.stdout import StdoutBackend
from .destination import Destination, Patterns


class StdoutCallback(Destination):
    """Shows a live view in a terminal or a notebook, and plain lines in a file or a pipe.

    Evaluation results always print. At the end it prints a summary, and where the logs are.

    Args:
        stream: A text stream. By default it is whatever `sys.stdout` is at the time.

    The other keywords are those of every destination: see docs/destinations.md.

    Example:
        StdoutCallback(include=["*/loss"], every="30s")
    """

    def __init__(
        self,
        stream: TextIO | None = None,
        *,
        every: int | str | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        config: object = None,
        mode: str | None = None,
        continue_run: str | bool | None = None,
        strict: bool = False,
        close_timeout: float = 60,
    ) -> None:
        super().__init__(
            StdoutBackend(stream),
            every=every,
            include=include,
            exclude=exclude,
            config=config,
            mode=mode,
            continue_run=continue_run,
            strict=strict,
            close_timeout=close_timeout,
        )
