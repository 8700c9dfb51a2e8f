"""A checkpoint holds its whole step, and splits no value that the ranks log after it."""

import pytest

from tests.support.datatables import table_curves
from tests.support.ranks import run_ranks

LOGS_AFTER_THE_CHECKPOINT = """
from tests.support.loops import running_fit

callbacks.metrics.metrics_pipeline._SECONDS_AT_A_CHECKPOINT = 60
savers, slow = eval(sys.argv[1]), int(sys.argv[2])
with callbacks.CallbackList(tables) as hooks:
    for step in (1, 2):
        hooks.on_train_batch_begin(0)
        hooks.on_train_batch_end(0, {"loss": RANK} | ({"own": step} if RANK else {}))
        for name in ("a", "b"):
            dist.barrier()
            time.sleep(0.2 * (RANK == slow))
            if RANK in savers:
                hooks.state_dict()
            if RANK == 0:  # What a kill would leave.
                keys = callbacks.read_run("runs").scalars().to_pylist()
                keys = {row["key"] for row in keys if row["step"] == step}
                assert "train/loss" in keys and ("train/own" in keys or (step, savers) == (1, [0]))
            callbacks.log({name: 10 * RANK})
            hooks.on_epoch_end(0, {name: 10 * RANK})
            running_fit(hooks).recorder.wake.set()  # Or it would report a second later.
"""


@pytest.mark.parametrize(("savers", "slow"), [([0, 1], 0), ([0, 1], 1), ([0], 0)])
def test_a_value_logged_after_its_steps_checkpoint_is_merged(savers, slow):
    outputs = run_ranks(LOGS_AFTER_THE_CHECKPOINT, 2, str(savers), str(slow))
    assert "LoggingWarning" not in "".join(outputs)
    curves = table_curves()
    for key in ("train/a", "train/b", "train/a_epoch", "train/b_epoch"):
        assert curves[key] == [(1, 5), (2, 5)], key
    assert curves["train/own"] == [(1, 1), (2, 2)]
