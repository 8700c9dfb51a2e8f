"""Logs that hold themselves, nest very deeply or are huge cost bounded work, in every front."""

import itertools

import pytest

import callbacks
from callbacks._utils.nesting import MAX_DEPTH, MAX_NESTED, MAX_VALUES
from callbacks.testing import MemoryCallback
from tests.support.loops import HookLog, evaluate

MOST_READS = 10 * MAX_NESTED


class Counted(dict):
    """Fails a walk that goes on, so that no test needs a clock."""

    reads = itertools.count()

    def _each(self, items):
        for item in items:
            if next(Counted.reads) > MOST_READS:
                pytest.fail("it reads on")
            yield item

    def __iter__(self):
        return self._each(super().__iter__())

    def values(self):
        return self._each(super().values())

    def items(self):
        return self._each(super().items())

    def __getitem__(self, name):
        return next(self._each([super().__getitem__(name)]))


@pytest.fixture(autouse=True)
def no_reads_yet():
    Counted.reads = itertools.count()


def nested(levels, width):
    value = 1.0
    for _ in range(levels):
        value = Counted.fromkeys(map(str, range(width)), value)
    return value


def holding_itself():
    value = Counted()
    value.update(dict.fromkeys("abcdefghi", value))
    return value


BAD = {
    "itself": holding_itself,
    "deep": lambda: nested(5_000, 1),
    "doubling": lambda: nested(40, 2),
    "wide": lambda: nested(6, 30),
    "huge": lambda: nested(1, 2 * MAX_VALUES),
}


def in_a_fit(call):
    def front(logs, memory):
        with callbacks.CallbackList([memory, HookLog()]) as hooks:
            call(hooks, logs)
            hooks.on_train_batch_end(0, {})

    return front


def metric_writer(logs, memory):
    with callbacks.MetricWriter("work", backends=[memory]) as writer:
        writer.write_scalars(1, logs)


def summary_writer(logs, memory):
    with callbacks.SummaryWriter("events", backends=[memory]) as writer:
        writer.add_scalars("group", logs, 1)


FRONTS = {
    "batch": in_a_fit(lambda hooks, logs: hooks.on_train_batch_end(0, logs)),
    "epoch": in_a_fit(lambda hooks, logs: hooks.on_epoch_end(0, logs)),
    "evaluation batch": in_a_fit(lambda hooks, logs: evaluate(hooks, [logs])),
    "evaluation": in_a_fit(lambda hooks, logs: evaluate(hooks, result=logs)),
    "log": in_a_fit(lambda hooks, logs: callbacks.log(logs)),
    "MetricWriter": metric_writer,
    "SummaryWriter": summary_writer,
}
every_front = pytest.mark.parametrize("front", FRONTS.values(), ids=FRONTS)
every_kind = pytest.mark.parametrize("bad", BAD.values(), ids=BAD)


def values_in(memory):
    return sorted(value for curve in memory.curves.values() for _, value in curve)


@every_front
@every_kind
def test_a_value_past_a_limit_is_one_warning_and_the_others_are_written(front, bad, warned):
    front(
        {"loss": 2.0, "bad": (value := bad()), "too": value, "acc": 3.0}, memory := MemoryCallback()
    )
    (warning,) = warned()
    assert warning.startswith("'bad' was not logged") and "16 levels, 10,000 values" in warning
    assert values_in(memory) == [2, 3]


@every_front
def test_of_too_many_entries_the_first_and_the_loss_are_written(front, warned):
    logs = nested(1, MAX_VALUES)
    logs["loss"] = 2.0
    front(logs, memory := MemoryCallback())
    assert ["the limit is 100,000" in warning for warning in warned()] == [True]
    assert values_in(memory) == [1] * 100 + [2]


def test_logs_at_the_limits_are_written():
    logs = {"deep": nested(MAX_DEPTH, 1), "wide": nested(1, MAX_NESTED)}
    FRONTS["log"](logs, memory := MemoryCallback())
    assert len(memory.curves) == 1 + MAX_NESTED


@every_kind
def test_a_config_keeps_the_settings_beside_one_past_a_limit(bad, warned):
    memory = MemoryCallback(config={"model": {"bad": bad(), "width": 8}, "lr": 0.1})
    FRONTS["log"]({}, memory)
    assert memory.config == {"model/bad": "...", "model/width": 8, "lr": 0.1}
    assert ["'model/bad' was logged only in part" in warning for warning in warned()] == [True]


@every_kind
def test_what_a_lightning_step_returns_has_the_same_limits(bad, warned):
    from callbacks.hosts.lightning.outputs import StepOutputs

    FRONTS["batch"](
        StepOutputs().logs({"bad": bad(), "loss": 2.0}, None), memory := MemoryCallback()
    )
    assert (values_in(memory), len(warned())) == ([2], 1)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(
    "wrap",
    [list, callbacks.Histogram, callbacks.Array, lambda data: callbacks.Table({"a": [data]})],
)
def test_a_list_that_holds_itself_is_refused(wrap, width, warned):
    itself = []
    itself += [[itself]] * width
    FRONTS["batch"]({"bad": wrap(itself), "loss": 2.0}, memory := MemoryCallback())
    assert (values_in(memory), len(warned())) == ([2], 1)


def test_the_writers_refuse_a_list_that_holds_itself(warned):
    itself = []
    itself += [itself] * 2
    with callbacks.MetricWriter("work", backends=[MemoryCallback()]) as writer:
        writer.write_images(1, {"a": itself})
    with callbacks.SummaryWriter("events") as writer:
        writer.add_histogram("b", itself)
    assert ["holds itself" in warning for warning in warned()] == [True, True]
