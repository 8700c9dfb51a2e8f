"""XGBoost and LightGBM beside W&B's callbacks, and Stable-Baselines3 beside its TensorBoard."""

import functools
from argparse import Namespace
from collections.abc import Callable

import lightgbm
import wandb
import xgboost
from sklearn.datasets import load_diabetes
from stable_baselines3 import PPO

import callbacks

from .measure import Comparison, Suite, run_and_print

NONE, PEER, OURS = "No logging", "The peer", "Ours"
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
    ways = {NONE: list, PEER: peer, OURS: lambda: [wrap(callbacks.WandbCallback(every=1))]}
    return Suite(
        f"{host}, to W&B at every round",
        {name: functools.partial(fit, make) for name, make in ways.items()},
        [Comparison("Beside W&B's callback", NONE, PEER, OURS, 5)],
    )


def learn(folder: str | None, make: Callable[[], list], steps: int, device: str) -> None:
    options = {"n_steps": 128, "n_epochs": 1, "seed": 0, "device": device}
    model = PPO("MlpPolicy", "CartPole-v1", tensorboard_log=folder, **options)
    model.learn(steps, make(), log_interval=1)
    model.logger.close()


TREES = [
    trees("XGBoost", xgboost_fit, xgboost_wandb, callbacks.XGBoostCallback),
    trees("LightGBM", lightgbm_fit, lightgbm_wandb, lambda callback: callback),
]
AGENT = Suite(
    "Stable-Baselines3's PPO, to TensorBoard at every update. Ours also writes every episode",
    {
        NONE: functools.partial(learn, None, list),
        PEER: functools.partial(learn, "theirs", list),
        OURS: functools.partial(learn, None, lambda: [callbacks.TensorBoardCallback()]),
    },
    [Comparison("Beside its TensorBoard output", NONE, PEER, OURS, 2)],
)


def report(options: Namespace) -> None:
    for suite in TREES:
        run_and_print(suite, options.steps // 5, options, rounds=5)
    # Either logger costs less than the machine's drift, so it takes many rounds.
    run_and_print(AGENT, options.steps * 256 // 1000, options, rounds=15)
