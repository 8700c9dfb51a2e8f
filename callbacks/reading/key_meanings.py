"""What a key's name says about its values, in any logger's spelling."""

import functools
import re

from ..values.keys import LOSS, ON_EVAL_BATCH_CLOCK, OWN_AXES, is_evaluation_key
from .key_choice import usual_key

_OF_THE_MACHINE = re.compile(
    r"(^|/)(system|time|goodput|ranks?|DeviceStatsMonitor[^/]*)/|(^|/)throughput/(?!total_)"
    r"|(^|[/_])(time|runtime|elapsed|seconds?|secs?|fps|sps)$"
    r"|(^|/)time_(this_iter_s|total_s|since_restore)$",
    re.IGNORECASE,
)


@functools.lru_cache(maxsize=2**16)
def is_training_loss(key: str) -> bool:
    return usual_key(key) in (LOSS, f"{LOSS}_step")


def is_a_loss(key: str) -> bool:
    return bool(re.search(r"(?i)loss(_step)?$|^loss/", key))


def is_of_the_machine(key: str) -> bool:
    """Such a value is never the same twice."""
    return bool(_OF_THE_MACHINE.search(key))


def is_bookkeeping(key: str) -> bool:
    """Lightning and transformers add these by themselves, and may repeat them at a step."""
    return key in ("epoch", "train/epoch", "hp_metric")


def axis_of(key: str, epoch: int) -> str:
    """What its steps count. Lightning's loggers count evaluation batches without saying so."""
    if key.endswith("_step") and is_evaluation_key(usual_key(key)):
        return OWN_AXES[ON_EVAL_BATCH_CLOCK]
    return OWN_AXES.get(epoch, "step")
