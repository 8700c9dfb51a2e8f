"""Runs a script in a real pseudo-terminal, and shows what a person would see."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time

import pyte

from tests.support.loops import script


class Terminal:
    def __init__(self, source, columns=100, rows=40, **variables):
        self._screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self._screen)
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        environment = {**os.environ, "TERM": "xterm-256color", "PYTHONUTF8": "1", **variables}
        self.process = subprocess.Popen(
            script(source), stdin=theirs, stdout=theirs, stderr=theirs, env=environment
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    @property
    def lines(self):
        return [line.rstrip() for line in self._screen.display if line.strip()]

    def wait_for(self, *texts):
        """Returns the screen's lines once they hold all of `texts`."""
        deadline = time.monotonic() + 120
        while not all(text in "\n".join(self.lines) for text in texts):
            assert self._read() and time.monotonic() < deadline, "\n".join(self.lines)
        return self.lines

    def type(self, text):
        os.write(self._ours, text.encode())

    def finish(self):
        while self._read():
            pass
        assert self.process.wait() == 0, "\n".join(self.lines)
        return self.lines

    def _read(self):
        try:
            while select.select([self._ours], [], [], 0.05)[0]:
                self._stream.feed(os.read(self._ours, 65536))
        except OSError:  # The script has ended.
            return False
        return True
