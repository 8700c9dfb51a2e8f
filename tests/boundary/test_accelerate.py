"""Each variable of Accelerate that we read is renamed in the real library."""

from accelerate import Accelerator
from accelerate.state import AcceleratorState

import callbacks
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.wandb_files import wandb_run


def program(folder):
    tracker = callbacks.AccelerateTracker(callbacks.WandbCallback(dir=folder, mode="offline"))
    accelerator = Accelerator(log_with=tracker, cpu=True)
    accelerator.init_trackers("given", config={})
    accelerator.log({"train/loss": 2}, step=1)
    accelerator.end_training()
    AcceleratorState._reset_state(reset_partial_state=True)
    return wandb_run(folder).curves


@each_declared_name("accelerate")
def test_without_a_variable_only_the_project_is_missing(declared, warned):
    expected, found = check_fallback(declared, program, warned)
    assert found == expected
    assert [wandb_run(one).info.project == "given" for one in ("with", "without")] == [True, False]
