"""`CallbackList` as a `Stateful` of `torch.distributed.checkpoint`."""

import contextlib

import pytest
import torch
import torch.distributed.checkpoint as dcp

import callbacks
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


class Seen(callbacks.Callback):
    """Its state grows, so a new one's has another shape."""

    def __init__(self):
        self.steps = {}

    def on_update(self):
        self.steps[self.loop.step] = torch.ones(self.loop.step)

    def state_dict(self):
        return dict(self.steps)

    def load_state_dict(self, state_dict):
        self.steps = dict(state_dict)


def curve(key):
    table = callbacks.read_run("runs").scalars(keys=key)
    return list(zip(table["step"].to_pylist(), table["value"].to_pylist(), strict=True))


def train(hooks, until):
    while (step := hooks.loop.step) < until:
        hooks.on_train_batch_end(step, {"loss": step + 1, "batch_size": 4})


@pytest.mark.parametrize("is_async", [False, True])
def test_a_new_list_continues_the_run_with_its_windows_and_totals(is_async):
    def suite():
        return [callbacks.DatatableCallback(every=4), callbacks.StepCounter(), Seen()]

    with contextlib.suppress(MemoryError), callbacks.CallbackList(suite()) as hooks:
        train(hooks, 6)
        if is_async:
            dcp.async_save({"hooks": hooks}, checkpoint_id="saved").result()
        else:
            dcp.save({"hooks": hooks}, checkpoint_id="saved")
        train(hooks, 9)
        raise MemoryError

    # A callback that the checkpoint does not know is no obstacle.
    hooks = callbacks.CallbackList([*(again := suite()), callbacks.Alerts()])
    dcp.load({"hooks": hooks}, checkpoint_id="saved")
    with hooks:
        train(hooks, 12)
    assert curve("train/loss") == [(4, 2.5), (8, 6.5), (12, 10.5)]
    assert curve("throughput/total_samples") == [(4, 16), (8, 32), (12, 48)]
    assert list(again[2].steps) == list(range(1, 13))


def test_a_checkpoint_with_the_first_version_of_the_state_loads_with_its_step():
    states = {"StepCounter#0": {"version": 1, "totals": {}}}
    first = {"version": 1, "step": 7, "epoch": 1, "callbacks": states}
    dcp.save({"hooks": first, "weights": torch.ones(2)}, checkpoint_id="saved")

    hooks = callbacks.CallbackList([callbacks.DatatableCallback(), callbacks.StepCounter()])
    dcp.load({"hooks": hooks, "weights": (weights := torch.zeros(2))}, checkpoint_id="saved")
    with hooks:
        train(hooks, 8)
    assert (weights.tolist(), curve("train/loss")) == ([1, 1], [(8, 8)])


PROGRAM = """
import torch.distributed.checkpoint as dcp
from tests.runs.test_distributed_checkpoint import Seen, train

load, until, save = sys.argv[1], int(sys.argv[2]), sys.argv[3]
hooks = callbacks.CallbackList([tables, callbacks.StepCounter(), seen := Seen()])
# Of a key that all ranks have, the rank with the least to write saves its own value.
weights = {"weights": torch.ones(1000)} if RANK == 0 else {"weights": {}}
if load:
    dcp.load({"hooks": hooks}, checkpoint_id=load)
with hooks:
    train(hooks, until)
    if save == "inside":
        dcp.save({"hooks": hooks, **weights}, checkpoint_id=save)
if save == "after":
    dcp.save({"hooks": hooks, **weights}, checkpoint_id=save)
assert list(seen.steps) == list(range(1, until + 1))
"""


def test_the_run_and_its_totals_go_on_while_the_number_of_ranks_changes():
    outputs = run_ranks(PROGRAM, 2, "", "2", "inside")
    outputs += run_ranks(PROGRAM, 3, "inside", "4", "after")
    assert "LoggingWarning" not in "".join(outputs)

    hooks = callbacks.CallbackList([callbacks.DatatableCallback(), callbacks.StepCounter()])
    dcp.load({"hooks": hooks}, checkpoint_id="after")
    with hooks:
        train(hooks, 5)
    assert curve("train/loss") == [(step, step) for step in range(1, 6)]
    assert curve("throughput/total_samples") == [(1, 8), (2, 16), (3, 28), (4, 40), (5, 44)]
