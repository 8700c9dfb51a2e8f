"""What an algorithm of Stable-Baselines3 says about its run."""

import inspect
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common import utils
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from .private import LOG_NAME

_NO_HYPERPARAMETERS = ("policy", "env", "verbose", "tensorboard_log")


def hyperparameters(algorithm: BaseAlgorithm, total: float | None) -> dict[str, Any]:
    """The arguments of its constructor, as it has kept them."""
    kept = vars(algorithm)
    names = (
        name
        for kind in type(algorithm).__mro__
        for name in inspect.signature(kind.__init__).parameters  # type: ignore[misc]
        if name in kept and name not in _NO_HYPERPARAMETERS
    )
    return {
        "algorithm": type(algorithm).__name__,
        "policy": type(algorithm.policy).__name__,
        "env": _environment_id(algorithm.env),
        "n_envs": algorithm.n_envs,
        "total_timesteps": None if total is None else int(total),
        **{name: _unscheduled(kept[name]) for name in names},
    }


def last_step(algorithm: BaseAlgorithm, total: int) -> int:
    """An on-policy algorithm finishes the rollout in which it reaches its total."""
    if not isinstance(algorithm, OnPolicyAlgorithm):
        return total
    rollout = algorithm.n_steps * algorithm.n_envs
    return int(total + (algorithm.num_timesteps - total) % rollout)


def run_name(algorithm: BaseAlgorithm, variables: Mapping[str, Any]) -> str | None:
    """`tb_log_name`, unless that is the default."""
    name = LOG_NAME.read(variables)
    defaults = ("run", *(kind.__name__ for kind in type(algorithm).__mro__))
    return name if isinstance(name, str) and name not in defaults else None


def _environment_id(env: VecEnv) -> str | None:
    """Only of one in this process: a worker that lacks the attribute would die of the question."""
    first = next(iter(getattr(env.unwrapped, "envs", ())), None)
    return getattr(getattr(first, "spec", None), "id", None)


def _unscheduled(value: Any) -> Any:
    """PPO wraps its `clip_range` in a schedule, also where that is one number."""
    if inspect.isfunction(value) and value.__module__ == utils.__name__:  # In older versions.
        enclosed = list(inspect.getclosurevars(value).nonlocals.values())
        return _unscheduled(enclosed[0]) if len(enclosed) == 1 else value
    value = getattr(value, "value_schedule", value)
    return getattr(value, "val", value)
