"""Holds the options for printing a run, and makes its writer."""

import io
import os
import sys
from typing import Any, TextIO

from ...metrics.export.backend import Backend, Writer
from ...metrics.export.context import RunContext


class StdoutBackend(Backend):
    label = "stdout"
    closes_last = True
    has_global_names = False

    def __init__(self, stream: TextIO | None) -> None:
        if stream is not None and (
            not callable(getattr(stream, "write", None))
            or isinstance(stream, io.RawIOBase | io.BufferedIOBase)
        ):
            raise TypeError(
                f"stream={stream!r} is not a text stream. "
                'Pass one, such as sys.stderr or open("train.log", "a").'
            )
        self._stream = stream
        # What stands for the stream in a pickled copy.
        self._uses_stderr = False
        self._file: tuple[str, str] | None = None

    def __deepcopy__(self, memo: object) -> "StdoutBackend":
        return self  # A copy prints to the same stream.

    def __getstate__(self) -> dict[str, Any]:
        """An open stream cannot be pickled. A file is opened again; anything else is stdout."""
        state, stream = {**vars(self), "_stream": None}, self._stream
        if stream is not None:
            path = getattr(stream, "name", None)
            state["_uses_stderr"] = stream in (sys.stderr, sys.__stderr__)
            if isinstance(path, str) and os.path.isfile(path):
                state["_file"] = (os.path.abspath(path), stream.encoding)
        return state

    def writer(self, context: RunContext) -> Writer:
        from .writer import StdoutWriter

        if self._stream is None and self._uses_stderr:
            self._stream = sys.stderr
        elif self._stream is None and self._file is not None:
            self._stream = open(self._file[0], "a", encoding=self._file[1])  # noqa: SIM115
        return StdoutWriter(context, self._stream)
