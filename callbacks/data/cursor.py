"""How far the loop has come, and the state that saves it."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from .errors import is_whole
from .plan import BatchPlan

STATE_VERSION = 1


class Identity(NamedTuple):
    """What must be the same for a saved position to mean the same examples."""

    source_length: int
    own_shards: int  # The number of processes if a subclass shards the data, or else 0.
    seed_hash: int
    shuffle: int


class Cursor:
    """Moves when a batch is handed to the loop, and never when one is fetched ahead."""

    def __init__(self, num_epochs: int | None) -> None:
        self.pass_number = 0
        self.position = 0
        self.jumps = 0  # Tells a running loop that what it fetched ahead is no longer next.
        self._num_epochs = num_epochs
        self._pass_offset = 0  # The pass's number less the host's epoch number.
        self._at_end = False
        self._used = False  # Whether a loop has taken a batch since the last jump.
        self._resuming = False  # From a load until the next batch.
        self._host_may_miscount = False

    def begin_loop(self) -> None:
        """As with a `DataLoader`, a new loop is a whole pass, however the last one was left."""
        if self._used and self._num_epochs is not None:
            self.next_pass()

    def advance(self, position: int, at_end: bool) -> None:
        self.position, self._at_end = position, at_end
        self._used, self._resuming = True, False

    def next_pass(self) -> None:
        self._jump(self.pass_number + 1, 0)

    def begin_fit(self) -> None:
        """Makes a host's epoch 0 the next pass, so that a second fit does not repeat the first."""
        self.begin_loop()
        if self._at_end:
            self.next_pass()
        self._pass_offset, self._host_may_miscount = self.pass_number, False

    def set_epoch(self, epoch: int) -> None:
        """Lightning calls this before each epoch and each validation.

        It stops at `len()` without asking for one more batch, so only this call tells whether a
        checkpoint from a pass's last batch resumes in that epoch or in the next.
        """
        if self._num_epochs is None:
            if epoch > 0 and self.position == 0 and not self._resuming:
                warnings.warn(
                    f"An endless pipeline starts from its first batch in epoch {epoch}. To resume "
                    "training data, set Trainer(max_steps=...) or add the RestorePipeline "
                    "callback: Lightning otherwise ignores a loader's state at an epoch's end.",
                    stacklevel=2,
                )
            return
        wanted = max(epoch + self._pass_offset, 0)
        resuming, same_pass = self._resuming, wanted == self.pass_number
        if not (resuming or self._host_may_miscount):
            self._jump(wanted, 0)
        elif self._at_end and not (resuming and same_pass):
            self.next_pass()
        # Resumed between epochs, Lightning may count on from the old epoch's batches and end the
        # new one early. The epoch after that then takes the rest of the pass, and nothing is lost.
        self._host_may_miscount = resuming and not (same_pass and self.position > 0)
        self._resuming, self._used = resuming, False
        self._pass_offset = self.pass_number - epoch

    def state(self, identity: Identity) -> dict[str, int]:
        return {
            "version": STATE_VERSION,
            "pass": self.pass_number,
            "position": self.position,
            "pass_offset": self._pass_offset,
            "num_epochs": self._num_epochs or 0,
            **identity._asdict(),
        }

    def restore(self, state: Any, identity: Identity, plan: BatchPlan) -> None:
        _check_format(state, self.state(identity))
        _check_identity(state, identity)
        pass_number, position = int(state["pass"]), int(state["position"])
        # Within the first pass, a position means the same for any number of epochs.
        if position > plan.end or (pass_number and state["num_epochs"] != (self._num_epochs or 0)):
            raise ValueError(
                f"The state was saved {position:,} examples into pass {pass_number} with "
                f"num_epochs={state['num_epochs'] or None}, so a pipeline with "
                f"num_epochs={self._num_epochs} cannot resume from it. Use the saved num_epochs."
            )
        self._jump(pass_number, position)
        self._pass_offset = int(state["pass_offset"])
        self._at_end, self._resuming = not plan.starts(position), True

    def _jump(self, pass_number: int, position: int) -> None:
        self.pass_number, self.position = pass_number, position
        self._at_end = self._used = self._resuming = False
        self.jumps += 1


def _check_format(state: Any, ours: Mapping[str, int]) -> None:
    fix = "Pass what pipeline.state_dict() returned."
    if not isinstance(state, Mapping):
        raise TypeError(
            f"A pipeline's state is a dict, and this is a {type(state).__name__}. {fix}"
        )
    if is_whole(version := state.get("version")) and state["version"] > STATE_VERSION:
        raise ValueError(
            f"The pipeline's state has format version {version}, and this release reads up to "
            f"{STATE_VERSION}. Upgrade fit-callbacks."
        )
    for key in ours:
        if not is_whole(state.get(key)) or (state[key] < 0 and key != "pass_offset"):
            found = f"{key}={state[key]!r}" if key in state else f"no {key!r}"
            raise ValueError(f"This is not a pipeline's state: it has {found}. {fix}")


def _check_identity(state: Mapping[str, int], identity: Identity) -> None:
    saved = Identity(*(state[key] for key in Identity._fields))
    if saved.own_shards != identity.own_shards:
        cause = f"with {_sharding(saved)}, and this pipeline has {_sharding(identity)}"
    elif saved.source_length != identity.source_length:
        cause = (
            f"from another source: that one had {saved.source_length:,} examples, and this one "
            f"has {identity.source_length:,}"
        )
    elif saved.seed_hash != identity.seed_hash:
        cause = "with another seed, or another mix of datasets"
    elif saved.shuffle != identity.shuffle:
        cause = f"with shuffle={bool(saved.shuffle)}"
    else:
        return
    raise ValueError(
        f"The pipeline's state was saved {cause}. Build the pipeline as it was then, or do not "
        "load the state, so that the data starts afresh."
    )


def _sharding(identity: Identity) -> str:
    count = identity.own_shards
    return f"{count} shard(s) from ds_for_current_process()" if count else "one source"
