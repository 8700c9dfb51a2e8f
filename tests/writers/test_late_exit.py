"""A writer that is used after our exit handler has run."""

import os
import subprocess
import sys
from pathlib import Path

import callbacks
from tests.support.tensorboard_files import read_scalars

SCRIPT = """
import atexit

atexit.register(lambda: owner.writer.add_scalar("late", 2.0, 1))

from callbacks import SummaryWriter

class Owner:
    def __del__(self):
        {last_call}
        self.writer.flush()
        self.writer.close()

owner = Owner()
owner.writer = SummaryWriter("runs/a", close_timeout=600)
owner.writer.add_scalar("early", 1.0, 1)
{last_line}
"""
BOTH = {"early": [(1, 1.0)], "late": [(1, 2.0)]}
WRITES = "self.writer.add_scalar('last', 3.0, 1)"


def errors_of(last_call="pass", last_line=""):
    script = SCRIPT.format(last_call=last_call, last_line=last_line)
    env = {**os.environ, "PYTHONPATH": str(Path(callbacks.__file__).parents[1])}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=True)
    assert "Traceback" not in done.stderr
    return done.stderr


def test_what_a_later_exit_handler_logs_is_written():
    assert "LoggingWarning" not in errors_of()
    assert read_scalars("runs/a") == BOTH


def test_what_is_logged_once_threads_have_stopped_is_warned_of():
    assert "shutting down" in errors_of(WRITES)
    assert read_scalars("runs/a") == BOTH


def test_a_run_that_is_open_once_threads_have_stopped_is_not_waited_for():
    reopens = "atexit._clear(); owner.writer.add_scalar('last', 3.0, 1); atexit._clear()"
    assert "shutting down" in errors_of(last_line=reopens)
