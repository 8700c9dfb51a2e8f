"""XGBoost and LightGBM beside W&B's callbacks, and Stable-Baselines3 beside its TensorBoard."""

import functools
from argparse import Namespace
from collections.abc import Callable

import lightgbm
import wandb
import xgboost
from sklearn.datasets import load_diabetes
from stable_baselines3 import A2C, PPO

import callbacks

from .measure import Comparison, Suite, run_and_print

TARGET = 5
# So little data that a round's own time hides nothing.
X, Y = load_diabetes(return_X_y=True)
TRAIN, VALID = (X[:100], Y[:100]), (X[100:150], Y[100:150])
PARAMS = {"max_depth": 2, "learning_rate": 0.001, "nthread": 1, "verbosity": 0}


def xgboost_fit(make: Callable[[], list], steps: int, device: str) -> None:
    train, valid = xgboost.DMatrix(*TRAIN), xgboost.DMatrix(*VALID)
    xgboost.train(
        {**PARAMS, "eval_metric": ["rmse", "mae"]},
        train,
        steps,
        evals=[(train, "train"), (valid, "valid")],
        verbose_eval=False,
        callbacks=make(),
    )
    wandb.finish()


def lightgbm_fit(make: Callable[[], list], steps: int, device: str) -> None:
    train = lightgbm.Dataset(*TRAIN)
    sets = [train, lightgbm.Dataset(*VALID, reference=train)]
    params = {**PARAMS, "metric": ["l2", "l1"], "verbosity": -1}
    lightgbm.train(params, train, steps, sets, callbacks=make())
    wandb.finish()


def xgboost_wandb() -> list:
    from wandb.integration.xgboost import WandbCallback

    wandb.init()
    return [WandbCallback(log_feature_importance=False)]


def lightgbm_wandb() -> list:
    from wandb.integration.lightgbm import wandb_callback

    wandb.init()
    return [wandb_callback()]


def trees(host: str, fit: Callable, peer: Callable[[], list], wrap: Callable) -> Suite:
    ours = {
        "`WandbCallback`": callbacks.WandbCallback,
        "`TensorBoardCallback`": callbacks.TensorBoardCallback,
    }
    ways = {"No logging": list, "W&B's callback": peer}
    ways |= {name: lambda kind=kind: [wrap(kind())] for name, kind in ours.items()}
    return Suite(
        host,
        {name: functools.partial(fit, make) for name, make in ways.items()},
        [Comparison(f"{n}, beside W&B's", "No logging", "W&B's callback", n, TARGET) for n in ours],
    )


def learn(make: Callable, folder: str | None, suite: Callable, steps: int, device: str) -> None:
    model = make("MlpPolicy", "CartPole-v1", tensorboard_log=folder, seed=0, device=device)
    model.learn(steps, suite(), log_interval=1)
    model.logger.close()


def reinforcement(title: str, make: Callable) -> Suite:
    peer, ours = "Its TensorBoard output", "`TensorBoardCallback`"
    ways = {
        "No logging": functools.partial(learn, make, None, list),
        peer: functools.partial(learn, make, "theirs", list),
        ours: functools.partial(learn, make, None, lambda: [callbacks.TensorBoardCallback()]),
    }
    return Suite(title, ways, [Comparison(f"{ours}, beside its", "No logging", peer, ours, TARGET)])


def suites() -> list[Suite]:
    """Both sides write every update. PPO has few, so there ours pays for steps and episodes."""
    ppo = functools.partial(PPO, n_steps=128, n_epochs=1)
    return [
        trees("XGBoost", xgboost_fit, xgboost_wandb, callbacks.XGBoostCallback),
        trees("LightGBM", lightgbm_fit, lightgbm_wandb, lambda callback: callback),
        reinforcement("Stable-Baselines3's A2C, with an update every 5 steps", A2C),
        reinforcement("Stable-Baselines3's PPO, with an update every 128 steps", ppo),
    ]


def report(options: Namespace) -> None:
    for suite in suites():
        run_and_print(suite, options.steps * 3 // 10, options, options.rounds * 2 + 1)
