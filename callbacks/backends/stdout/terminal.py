"""The live view in a terminal that others also write to.

`rich.live.Live` would send everybody's output through its own console, which turns each redraw of
another bar into a line. Here rich only renders. The view steps aside for any write to stdout or
stderr, and for good once another bar appears.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from rich.console import Console

from .screens import VIEW_HEIGHT, Frame, Screen

_ERASE_RIGHT = "\x1b[K"
_ERASE_BELOW = "\x1b[J"


def is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty()) and os.environ.get("TERM") not in ("dumb", "unknown")
    except (AttributeError, ValueError, OSError):
        return False


class TerminalScreen(Screen):
    """Between frames the cursor rests above the view, so no stray write is ever erased."""

    def __init__(self, stream: TextIO | None) -> None:
        super().__init__(stream)
        self._terminal = _unwrapped(self.stream)
        self._console = Console(file=self._terminal, force_terminal=True, force_jupyter=False)
        # Some other display has already taken over `sys.stdout`.
        self.is_live = self._terminal is self.stream and not self._console.legacy_windows
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._drawing = self._shown = self._mid_line = False
        self._undo: list[Callable[[], None]] = []
        for shared in {
            id(s): s for s in map(_unwrapped, (self._terminal, sys.stdout, sys.stderr))
        }.values():
            if is_terminal(shared):
                self._watch(shared)

    def print(self, lines: Sequence[str]) -> None:
        tqdm = sys.modules.get("tqdm.std")
        stream = self.stream
        # tqdm takes its bars down and puts them back. A rich bar does that in its `sys.stdout`.
        with tqdm.tqdm.external_write_mode(stream) if tqdm else contextlib.nullcontext():
            if self._mid_line and not self.is_live and not tqdm and stream is self._terminal:
                lines = ["", *lines]
            elif tqdm and stream is self._terminal:  # It misses a bar that is just closing.
                lines = [f"{line}{_ERASE_RIGHT}" for line in lines]
            super().print(lines)
            self.flush()

    def show(self, frame: Frame) -> None:
        if not self.is_live:
            return
        console = self._console
        columns, rows = self._size()
        lines = frame(min(VIEW_HEIGHT, rows - 2), console.options.ascii_only)
        with console.capture() as capture:
            for line in lines:
                line.plain = self._encodable(line.plain)
                line.truncate(columns - 1)
                console.print(line, soft_wrap=True)
        picture = capture.get().removesuffix("\n")
        with self._lock:
            if self.is_live and not self._mid_line:
                self._draw(f"\r{_ERASE_BELOW}\n{picture}\r\x1b[{len(lines)}A")
                self._shown = True

    def hide(self) -> None:
        with self._lock:
            if self._shown:
                self._shown = False
                self._draw(_ERASE_BELOW)

    def close(self) -> None:
        try:
            self.hide()
        finally:
            self.is_live = False
            while self._undo:
                self._undo.pop()()

    def _size(self) -> tuple[int, int]:
        with contextlib.suppress(AttributeError, ValueError, OSError):
            if all(size := os.get_terminal_size(self._terminal.fileno())):
                return size.columns, size.lines
        return self._console.size

    def _draw(self, codes: str) -> None:
        self._drawing = True
        try:
            self._terminal.write(codes)
            self._terminal.flush()
        finally:
            self._drawing = False

    def _watch(self, stream: Any) -> None:
        """Wraps the stream's own `write`, since loggers and bars hold the stream itself."""
        write, was_set = stream.write, "write" in getattr(stream, "__dict__", {})

        def watched_write(text: str) -> Any:
            if not self._undo or os.getpid() != self._pid:
                return write(text)
            with self._lock:
                if text and not self._drawing:
                    self._hide_before(text)
                return write(text)

        def undo() -> None:
            if stream.write is watched_write:  # Otherwise it is wrapped in turn, and now idle.
                setattr(stream, "write", write) if was_set else delattr(stream, "write")

        try:
            stream.write = watched_write
        except AttributeError:
            self.is_live = False
        else:
            self._undo.append(undo)

    def _hide_before(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # Never the writer's problem.
            self.hide()
        self._mid_line = not text.endswith("\n")
        if "\r" in text.replace("\r\n", ""):
            self.is_live = False


def _unwrapped(stream: Any) -> Any:
    return getattr(stream, "rich_proxied_file", stream)
