"""A loop may begin each attempt with the evaluation of its step, on random batches."""

import pytest

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import evaluate, fit_with_losses, run_script
from tests.support.tensorboard_files import read_scalars

LOOP = """
import os, sys, torch, callbacks

attempt, has_state = int(sys.argv[1]), sys.argv[2] == "state"
callbacks.metrics.metrics_pipeline._SECONDS_AT_A_CHECKPOINT = 60
options = {"strict": True, "continue_run": None if has_state else "run"}
suite = [callbacks.TensorBoardCallback(**options), callbacks.DatatableCallback(**options)]
hooks = callbacks.CallbackList(suite, step=2 * attempt)
if attempt and has_state:
    hooks.load_state_dict(torch.load("state.pt"))
with hooks:
    for step in range(2 * attempt, 5):
        if step % 2 == 0:
            hooks.on_eval_end({"loss": 10 * attempt + step, "train/estimate": attempt})
            torch.save(hooks.state_dict(), "state.pt")
        if (attempt, step) == (0, 2):
            os._exit(0)
        hooks.on_train_batch_end(step, {"loss": 1})
"""


@pytest.mark.parametrize("resumed_by", ["state", "name"])
def test_the_first_result_stays_in_one_curve_after_a_kill(resumed_by):
    run_script(LOOP, "0", resumed_by), run_script(LOOP, "1", resumed_by)
    expected = {
        "train/loss": [(step, 1) for step in range(1, 6)],
        "eval/loss": [(0, 0), (2, 2), (4, 14)],
        "train/estimate": [(0, 0), (2, 0), (4, 1)],
    }
    assert table_curves() == read_scalars() == expected


def test_each_unnamed_dataset_is_repeated_once_and_a_line_gives_the_other_result(warned, caplog):
    tables = callbacks.DatatableCallback()
    hooks = fit_with_losses([1], tables)
    for loss in (1, 2):
        evaluate(hooks, result={"loss": loss})
    assert len(warned()) == 1
    with callbacks.CallbackList(tables, step=1) as hooks:
        for loss in (3, 4, 5):
            evaluate(hooks, result={"loss": loss})
    results = {key: curve for key, curve in table_curves().items() if key.startswith("eval/")}
    assert results == {"eval/loss": [(1, 1)], "eval/loss_2": [(1, 2)], "eval/loss_3": [(1, 5)]}
    assert ["keeps 1, not 3" in line for line in caplog.messages] == [True]
    assert ["'eval/loss_3'" in message for message in warned()] == [True]
