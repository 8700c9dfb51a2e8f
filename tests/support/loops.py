"""Small loops, and backends that a test can watch or break."""

import re
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import callbacks
from callbacks.testing import MemoryCallback
from tests.support.warm import run_warm


def fit_with_logs(all_logs, suite, **options):
    with callbacks.CallbackList(suite, **options) as hooks:
        for index, logs in enumerate(all_logs):
            hooks.on_train_batch_end(index, logs)
    return hooks


def fit_with_losses(losses, suite, **options):
    return fit_with_logs(({"loss": loss} for loss in losses), suite, **options)


def running_fit(hooks):
    return hooks.loop._source.fit


def evaluate(hooks, batches=(), result=None, **begin):
    hooks.on_eval_begin(begin)
    for index, logs in enumerate(batches):
        hooks.on_eval_batch_end(index, logs)
    hooks.on_eval_end(result)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def script(source):
    Path("script.py").write_text(textwrap.dedent(source), "utf-8")
    return [sys.executable, "script.py"]


def run_script(source, *arguments, check=True, **options):
    """One that imports torch is forked with that done, unless it looks at what is imported."""
    command = [*script(source), *arguments]
    needs_torch = re.search(r"torch|lightning|tests\.support\.(hosts|regression)", source)
    if needs_torch and "sys.modules" not in source and not options:
        done = run_warm(command[1:])
    else:
        done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


class Memory(MemoryCallback):
    """Each `before_` function may raise or block."""

    def __init__(self, before_write=None, before_open=None, before_close=None, **options):
        super().__init__(**options)
        self.threads = set()
        self.before = {"write": before_write, "open": before_open, "close": before_close}

    def _enter(self, method, *arguments):
        self.threads.add(threading.current_thread())
        if self.before[method]:
            self.before[method](*arguments)

    def open(self, run):
        self._enter("open")
        super().open(run)

    def write_scalars(self, row):
        self._enter("write", row)
        super().write_scalars(row)

    def write_item(self, item):
        self._enter("write", item)
        super().write_item(item)

    def close(self, error):
        self._enter("close")
        super().close(error)


class HookLog(callbacks.Callback):
    """Notes every hook as `(name, loop.step, arguments)`."""

    def __init__(self):
        self.calls = []

    def names(self):
        return [name for name, _, _ in self.calls]

    def arguments(self, hook):
        return [arguments for name, _, arguments in self.calls if name == hook]

    def _note(name):
        return lambda self, *arguments: self.calls.append((name, self.loop.step, arguments))

    on_train_begin, on_train_end = _note("train_begin"), _note("train_end")
    on_epoch_begin, on_epoch_end = _note("epoch_begin"), _note("epoch_end")
    on_train_batch_begin, on_train_batch_end = _note("batch_begin"), _note("batch_end")
    on_gradients, on_update = _note("gradients"), _note("update")
    on_eval_begin, on_eval_end = _note("eval_begin"), _note("eval_end")
    on_eval_batch_end, on_failure = _note("eval_batch_end"), _note("failure")
