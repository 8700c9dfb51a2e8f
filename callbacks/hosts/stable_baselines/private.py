"""The private parts of Stable-Baselines3 that we read."""

from typing import Any


def total_timesteps(algorithm: Any) -> int:
    """Where `learn` is to end, with the steps of earlier calls counted."""
    return int(algorithm._total_timesteps)
