"""The tested versions of transformers, and what its `Trainer` has no public call for."""

import inspect
from typing import TYPE_CHECKING

from ..._utils.libraries import Library, Private

if TYPE_CHECKING:
    from transformers import Trainer

TRANSFORMERS = Library("transformers", ("transformers",), oldest="4.46", newest="5.27")

SAVE = Private(
    TRANSFORMERS,
    ("_save_checkpoint",),
    why="control.should_save saves only later, into the Trainer's own folder, and rotates that.",
    fallback="CheckpointSaver writes plain torch files, from which the Trainer cannot resume.",
)
# Both are parameters of public methods. They are read only from a call that no wrapper has seen.
RESUMED_FROM = Private(
    TRANSFORMERS,
    ("resume_from_checkpoint",),
    variables_of="train",
    why="Callbacks may join the list unseen, and a subclass's train may choose the checkpoint.",
    fallback="A resumed fit continues its run only if the checkpoint is in output_dir.",
)
PREFIX = Private(
    TRANSFORMERS,
    ("metric_key_prefix",),
    variables_of="evaluation_loop",
    why="Callbacks may join the list unseen, and first hear of an evaluation that is under way.",
    fallback="The keys of an evaluation whose start was not seen may lack its prefix.",
)


def save_checkpoint(trainer: "Trainer") -> bool:
    """Writes `<output_dir>/checkpoint-<step>`. False if it cannot."""
    if (save := SAVE.read(trainer)) is None:
        return False
    try:
        inspect.signature(save).bind(trainer.model_wrapped, None)
    except TypeError as error:
        SAVE.fail(error)
        return False
    save(trainer.model_wrapped, None)
    return True
