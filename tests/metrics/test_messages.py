"""One queue and one retry policy: a message that fails for good costs that message alone."""

import functools
import re
import time

import pytest

import callbacks
from callbacks.metrics.export import retries
from tests.support.datatables import table_curves
from tests.support.loops import Memory, eventually, fit_with_logs, fit_with_losses

RAMP = [(step, step) for step in range(1, 11)]


def saved_in(message):
    return re.search(r"callbacks show (\S+)", message)[1]


def outage(seconds):
    """Counted from the first call, which therefore fails however late it comes."""
    back_at = functools.cache(lambda: time.monotonic() + seconds)

    def call(*_):
        if time.monotonic() < back_at() and seconds:
            raise ConnectionError("down")

    return call


@pytest.mark.parametrize("method", ["open", "write", "close"])
def test_a_backend_that_is_down_across_the_end_gets_all_its_rows(method, warned):
    memory = Memory(**{f"before_{method}": outage(1.5)})
    fit_with_losses(range(1, 11), memory)
    assert memory.curves["train/loss"] == RAMP
    assert ["kept and retried" in message for message in warned()] == [True]


@pytest.mark.parametrize("method", ["write_config", "flush"])
def test_a_call_that_no_retry_mends_costs_no_row(method, warned, monkeypatch):
    def refuses(*_):
        raise ValueError("not this")

    monkeypatch.setattr(retries, "_SECONDS_FOR_A_STRAGGLER", 0.2)
    memory = type("Picky", (Memory,), {method: refuses})(config={"lr": 1})
    with callbacks.CallbackList(memory) as hooks:
        for step, loss in RAMP:
            hooks.on_train_batch_end(step, {"loss": loss})
        hooks.state_dict()
    assert memory.curves["train/loss"] == RAMP
    assert ["it is skipped" in message and "not this" in message for message in warned()] == [True]


def test_a_message_that_keeps_failing_holds_up_no_other_and_is_saved(warned, monkeypatch):
    def write(message):
        if getattr(message, "key", None) == "train/bad":
            raise RuntimeError("no bucket")

    monkeypatch.setattr(retries, "_SECONDS_FOR_A_STRAGGLER", 0.2)
    memory, closed = Memory(write, before_close=lambda: closed.append(1), close_timeout=200), []
    texts = {"bad": callbacks.Text("a"), "good": callbacks.Text("b")}
    fit_with_logs([{"loss": 1, **texts}, {"loss": 2, **texts}], memory)
    assert (memory.curves["train/loss"], closed) == (RAMP[:2], [1])
    assert [(item.step, item.key) for item in memory.items] == [
        (1, "train/good"),
        (2, "train/good"),
    ]
    saved = callbacks.read_run(saved_in(warned()[-1])).items()
    assert [(item.step, item.key) for item in saved] == [(1, "train/bad"), (2, "train/bad")]


def test_a_block_that_is_refused_is_saved_and_later_ones_are_written(warned):
    class Picky(callbacks.Writer):
        def write(self, rows):
            if 1 in rows.steps:
                raise ValueError("not step 1")
            taken.extend(rows.steps.tolist())

    taken, heard = [], []
    backend = type("Mine", (callbacks.Backend,), {"writer": lambda _, context: Picky(context)})
    with callbacks.CallbackList(callbacks.Destination(backend())) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        eventually(lambda: heard.extend(warned()) or heard)
        hooks.on_train_batch_end(1, {"loss": 2})
    assert ("failed on the row of step 1" in heard[0], taken) == (True, [2])
    assert table_curves(saved_in(warned()[0])) == {"train/loss": RAMP[:1]}


def test_a_backend_that_can_never_open_is_not_waited_for(warned, monkeypatch):
    monkeypatch.setattr(retries, "_SECONDS_FOR_A_STRAGGLER", 0.2)
    fit_with_losses(range(1, 11), Memory(before_open=lambda: {}["token"], close_timeout=10_000))
    assert table_curves(saved_in(warned()[-1])) == {"train/loss": RAMP}


def test_messages_arrive_in_the_order_in_which_they_were_sent():
    class Notes(callbacks.BackendCallback):
        def _note(name):
            return lambda self, *_: calls.append(name)

        open, write_config, write_scalars = _note("open"), _note("config"), _note("row")
        write_text, close = _note("text"), _note("close")

    calls = []
    with callbacks.MetricWriter("runs", backends=Notes()) as writer:
        writer.write_scalars(1, {"a": 1})
        writer.flush()
        writer.write_hparams({"lr": 1})
        writer.write_texts(1, {"b": "text"})
    assert calls == ["open", "config", "row", "config", "text", "close"]


class Buffers(callbacks.BackendCallback):
    def __init__(self, down_for=0):
        self.held, self.sent, self.connect = [], [], outage(down_for)

    def write_scalars(self, row):
        time.sleep(0.002)
        self.held.append(row.step)

    def flush(self):
        self.connect()
        self.sent, self.held = self.sent + self.held, []


@pytest.mark.parametrize("down_for", [0, 1])
def test_the_last_rows_are_flushed_before_the_close(down_for, warned, monkeypatch):
    monkeypatch.setattr(retries, "_SECONDS_FOR_A_STRAGGLER", 0)
    fit_with_losses([1, 2, 3], backend := Buffers(down_for))
    assert (backend.sent, len(warned())) == ([1, 2, 3], down_for)


def test_an_exception_that_is_no_error_does_not_end_the_worker(warned):
    def exits_once(row):
        if faults:
            raise faults.pop()

    faults = [SystemExit()]
    fit_with_losses(range(1, 11), memory := Memory(exits_once))
    assert (memory.curves["train/loss"], len(warned())) == (RAMP, 1)


def test_a_writer_that_cannot_prepare_stops_nothing_and_one_that_cannot_be_made_leaks_nothing(
    warned,
):
    class Shy(callbacks.Writer):
        def prepare(self):
            raise ConnectionError("no login")

        def write(self, rows):
            taken.extend(rows.steps.tolist())

    def destination(make):
        return callbacks.Destination(type("Mine", (callbacks.Backend,), {"writer": make})())

    taken, memory = [], Memory()
    fit_with_losses([1], destination(lambda _, context: Shy(context)))
    assert (taken, ["no login" in said for said in warned()]) == ([1], [True])
    with pytest.raises(ZeroDivisionError) as caught:
        fit_with_losses([1], [memory, destination(lambda *_: 1 / 0)])
    assert memory.error is caught.value
