"""What an algorithm of Stable-Baselines3 says about its run."""

import inspect
from types import FrameType
from typing import Any

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from ..._utils.frames import variables_of
from .private import total_timesteps

_NO_HYPERPARAMETERS = ("policy", "env", "verbose", "tensorboard_log")


def hyperparameters(algorithm: Any) -> dict[str, Any]:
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
        "total_timesteps": total_timesteps(algorithm),
        **{name: _unscheduled(kept[name]) for name in names},
    }


def last_step(algorithm: Any) -> int:
    """An on-policy algorithm finishes the rollout in which it reaches its total."""
    total = total_timesteps(algorithm)
    if not isinstance(algorithm, OnPolicyAlgorithm):
        return total
    rollout = algorithm.n_steps * algorithm.n_envs
    return int(total + (algorithm.num_timesteps - total) % rollout)


def run_name(algorithm: Any, learn: FrameType | None) -> str | None:
    """`tb_log_name`, unless that is the default."""
    name = None if learn is None else variables_of(learn).get("tb_log_name")
    defaults = ("run", *(kind.__name__ for kind in type(algorithm).__mro__))
    return name if isinstance(name, str) and name not in defaults else None


def _environment_id(env: Any) -> str | None:
    """Only of one in this process: a worker that lacks the attribute would die of the question."""
    first = next(iter(getattr(env.unwrapped, "envs", ())), None)
    return getattr(getattr(first, "spec", None), "id", None)


def _unscheduled(value: Any) -> Any:
    """PPO wraps its `clip_range` in a schedule, also where that is one number."""
    value = getattr(value, "value_schedule", value)
    return getattr(value, "val", value)
