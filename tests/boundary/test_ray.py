"""Ray Tune without each private name that we use. It skips where Ray is not installed."""

from pathlib import Path

from tests.support.declarations import each_declared_name
from tests.support.ray_tune import run_under_ray
from tests.support.sweeps import losses, stored

PROGRAM = """
def objective(config):
    del os.environ[name]  # In the trial's own process, out of the reach of any renaming here.
    with callbacks.CallbackList(callbacks.DatatableCallback(folder)) as hooks:
        hooks.on_train_batch_end(0, {"loss": 2})

assert not tune.Tuner(objective, param_space={"lr": 1}, run_config=run_config).fit().errors
"""


@each_declared_name("ray")
def test_without_the_name_an_absolute_folder_still_gets_the_run(declared):
    name, folder = declared.name, str(Path("runs").absolute())
    printed = run_under_ray(f"{name = }\n{folder = }{PROGRAM}")
    assert [name in line for line in printed.splitlines() if "LoggingWarning" in line] == [True]
    (run,) = stored().values()
    assert (run.status, run.config, losses(run)) == ("finished", {"lr": 1}, [2])
