"""The callback that shows a run in the terminal, a notebook or a text stream."""

from typing import TextIO

from typing_extensions import Unpack

from ..destination import Destination, Options
from .backend import StdoutBackend


class StdoutCallback(Destination):
    """Shows a live view in a terminal or a notebook, and plain lines in a file or a pipe.

    Evaluation results print, unless they come at every step. At the end it prints a summary, and
    where the logs are.

    Args:
        stream: A text stream. By default it is whatever `sys.stdout` is at the time.

    The other keywords are those of every destination: see docs/destinations.md.

    Example:
        StdoutCallback(include=["*/loss"], every="30s")
    """

    def __init__(self, stream: TextIO | None = None, **options: Unpack[Options]) -> None:
        super().__init__(StdoutBackend(stream), **options)
