"""Which of a job's processes this one is."""

import os

from .modules import loaded


def current_rank() -> tuple[int, int]:
    """Returns the global rank and the world size as they are now, never as at import."""
    distributed = loaded("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank = _number("RANK")
    return rank, max(_number("WORLD_SIZE"), rank + 1)


def may_be_rank_zero() -> bool:
    """The answer before a host has set its processes up, when only the launcher knows."""
    return current_rank()[0] == 0 and not any(
        _number(name) for name in ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )


def node_led_by(rank: int) -> str | None:
    """A name for this node, if the launcher says that this rank is the first on it."""
    is_a_slurm_task = os.environ.get("SLURM_PROCID") == str(rank)  # It may have spawned the ranks.
    variables = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", *["SLURM_LOCALID"] * is_a_slurm_task)
    if rank and next(filter(None, map(os.environ.get, variables)), None) != "0":
        return None
    number = next(filter(None, map(_number, ("GROUP_RANK", "NODE_RANK", "SLURM_NODEID"))), 0)
    return f"node{number}" if number else f"node_of_rank{rank}"


def _number(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0
