"""Small loops, and backends that a test can watch or break."""

import subprocess
import sys
import textwrap
import threading
import time
from collections import defaultdict
from pathlib import Path

import callbacks
from callbacks.destinations.destination import Destination
from callbacks.engine.writer import Backend, Writer


def fit_with_logs(all_logs, suite, **options):
    with callbacks.CallbackList(suite, **options) as hooks:
        for index, logs in enumerate(all_logs):
            hooks.on_train_batch_end(index, logs)
    return hooks


def fit_with_losses(losses, suite, **options):
    return fit_with_logs(({"loss": loss} for loss in losses), suite, **options)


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
    command = [*script(source), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


class Memory(Destination):
    """Keeps exact values. Each `before_` function may raise or block."""

    def __init__(self, before_write=None, before_open=None, before_close=None, **options):
        self.rows, self.config, self.threads = [], {}, set()
        self.before_write, self.before_open, self.before_close = (
            before_write,
            before_open,
            before_close,
        )
        defaults = dict.fromkeys(("every", "include", "exclude", "config", "mode", "continue_run"))
        options = {**defaults, "strict": False, "close_timeout": 60, **options}
        super().__init__(_MemoryBackend(self), **options)

    @property
    def curves(self):
        curves = defaultdict(list)
        for row in list(self.rows):
            for key, value in row.values.items():
                curves[key].append((row.step, value))
        return dict(curves)


class _MemoryBackend(Backend):
    label = "memory"

    def __init__(self, memory):
        self.memory = memory

    def writer(self, context):
        return _MemoryWriter(context, self.memory)


class _MemoryWriter(Writer):
    def __init__(self, context, memory):
        super().__init__(context)
        self.memory = memory

    def open(self):
        if self.memory.before_open:
            self.memory.before_open()

    def write_config(self, config):
        self.memory.config = config

    def write(self, rows):
        self.memory.threads.add(threading.current_thread())
        if self.memory.before_write:
            self.memory.before_write(rows)
        self.memory.rows += rows

    def close(self, error):
        if self.memory.before_close:
            self.memory.before_close()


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
