"""The return and the length of each episode, in any of the environments."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped

from ..._utils.problems import warn
from .private import STEP_RESULTS

# On the algorithm, so that its own `save` and `load` carry the count.
_COUNT = "fit_callbacks_episodes"


class _Sums:
    """Of the episodes under way in environments that have no `Monitor`."""

    def __init__(self, algorithm: BaseAlgorithm) -> None:
        self.step = algorithm.num_timesteps
        self.returns = np.zeros(algorithm.n_envs)
        self.lengths = np.zeros(algorithm.n_envs, int)
        self.saw_start = np.full(algorithm.n_envs, self.step == 0)


# By environment, since an episode may go on into the next `learn`.
_sums: weakref.WeakKeyDictionary[VecEnv, _Sums] = weakref.WeakKeyDictionary()


class Episodes:
    """A `Monitor` decides where there is one, since it sees rewards and ends before any wrapper."""

    def __init__(self, algorithm: BaseAlgorithm) -> None:
        self._algorithm, env = algorithm, algorithm.env
        self._count = getattr(algorithm, _COUNT, 0) if algorithm.num_timesteps else 0
        setattr(algorithm, _COUNT, self._count)
        self._unmonitored = _unmonitored(env)
        self._has_warned = False
        if self._unmonitored:
            if env not in _sums or not 0 < algorithm.num_timesteps == _sums[env].step:
                _sums[env] = _Sums(algorithm)
            self._sums = _sums[env]

    def ended_in(self, variables: Mapping[str, Any]) -> list[tuple[int, dict[str, Any]]]:
        """Each with its number. `variables` are those of the function that collects a rollout."""
        try:
            infos, rewards, dones = variables["infos"], variables["rewards"], variables["dones"]
        except KeyError:
            if variables:  # Some algorithms show none at all.
                STEP_RESULTS.verify(variables)
            return []
        ended = [info["episode"] for info in infos if "episode" in info and _is_reported(info)]
        if self._unmonitored and len(infos):
            ended += self._add_step(rewards, dones, infos)
        if not ended:
            return []
        first, self._count = self._count + 1, self._count + len(ended)
        setattr(self._algorithm, _COUNT, self._count)
        return [(n, {"return": one["r"], "length": one["l"]}) for n, one in enumerate(ended, first)]

    def _add_step(self, rewards: Any, dones: Any, infos: Any) -> list[dict[str, Any]]:
        sums, normalized = self._sums, self._algorithm.get_vec_normalize_env()
        sums.step = self._algorithm.num_timesteps
        sums.returns += rewards if normalized is None else normalized.get_original_reward()
        sums.lengths += 1
        ended = []
        for index in (index for index in self._unmonitored if dones[index]):
            if _is_reported(infos[index]):  # The environment has counted for itself.
                pass
            elif sums.saw_start[index]:
                ended.append({"r": float(sums.returns[index]), "l": int(sums.lengths[index])})
            elif not self._has_warned:
                self._has_warned = True
                warn(
                    "episode/return and episode/length lack each environment's first episode, "
                    "which may have begun before this fit. Wrap the environments in a VecMonitor."
                )
            sums.returns[index], sums.lengths[index], sums.saw_start[index] = 0, 0, True
        return ended


def _is_reported(info: Mapping[str, Any]) -> bool:
    """An environment may use that name for something else, such as a counter."""
    episode = info.get("episode")
    return isinstance(episode, Mapping) and "r" in episode and "l" in episode


def _unmonitored(env: VecEnv) -> list[int]:
    if is_vecenv_wrapped(env, VecMonitor):
        return []
    try:
        wrapped = [env.env_is_wrapped(kind) for kind in (Monitor, RecordEpisodeStatistics)]
        return [index for index in range(env.num_envs) if not any(one[index] for one in wrapped)]
    except Exception:  # A simulator's own `VecEnv` often has only a stub of that method.
        return list(range(env.num_envs))
