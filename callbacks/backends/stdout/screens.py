"""Where text goes: a plain stream, or a notebook cell that can also show the live view."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from ..._utils.problems import warn
from ..._utils.text import encodable

# Takes the most lines that fit, and whether only ASCII can be shown.
Frame = Callable[[int, bool], list[Text]]

VIEW_HEIGHT = 16
_HTML = '<pre style="line-height: normal">{code}</pre>'


class Screen:
    """A file or a pipe: whole lines, with no carriage return or colour code."""

    is_live = False

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    @property
    def stream(self) -> TextIO:
        # Looked up each time: a progress bar replaces `sys.stdout` to keep lines above itself.
        return self._stream or sys.stdout

    def print(self, lines: Sequence[str]) -> None:
        stream = self.stream
        if stream is None:  # A program with no console.
            return
        with self._noticing_a_closed_pipe():
            stream.write(self._encodable("".join(f"{line}\n" for line in lines)))

    def flush(self) -> None:
        if flush := getattr(self.stream, "flush", None):
            with self._noticing_a_closed_pipe():
                flush()

    @contextlib.contextmanager
    def _noticing_a_closed_pipe(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            warn("Nothing reads stdout any more, so printing stops. Training goes on.")
            # Or Python would fail on the unwritten text at exit, and change the exit code.
            with contextlib.suppress(AttributeError, OSError), open(os.devnull, "w") as null:
                os.dup2(null.fileno(), self.stream.fileno())
            self._stream = _Nowhere()

    def show(self, frame: Frame) -> None:
        pass

    def hide(self) -> None:
        pass

    def close(self) -> None:
        self.hide()

    def _encodable(self, text: str) -> str:
        with contextlib.suppress(LookupError, TypeError):
            return encodable(text, getattr(self.stream, "encoding", None) or "utf-8")
        return encodable(text, "ascii")


class _Nowhere(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class NotebookScreen(Screen):
    """Updates one output of the cell in place. It needs no widgets."""

    is_live = True

    def __init__(self) -> None:
        super().__init__(None)
        self._console = Console(file=_Nowhere(), force_jupyter=False, record=True, width=120)
        self._handle: Any = None

    def reserve(self) -> None:
        """Call it on the cell's own thread, so that the output belongs to that cell."""
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, frame: Frame) -> None:
        lines = frame(VIEW_HEIGHT, False)
        self._console.print(*lines, sep="\n")
        html = self._console.export_html(inline_styles=True, code_format=_HTML)
        plain = "\n".join(line.plain for line in lines)
        self._handle.update({"text/html": html, "text/plain": plain}, raw=True)

    def hide(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
