"""The table of the training loops that call our callbacks directly."""

import importlib
import sys
from typing import Any, NamedTuple


class KnownLoop(NamedTuple):
    """Classes are given as `"module:Class"`, so that nothing is imported before its loop calls.

    Attributes:
        modules: What the names of the modules that call start with.
        adapter: Its `ListHost`.
        base: The class of its own callbacks.
        passes_first: The class of what each of its calls passes first, if anything.
        checks_types: Whether it takes only instances of `base`.
        appends_own: Whether it appends callbacks of its own to the user's list.
        adds_silently: Whether asking for a callback's class is all that it does when one is added.
    """

    modules: tuple[str, ...]
    adapter: str | type
    base: str | None = None
    passes_first: str | None = None
    checks_types: bool = False
    appends_own: bool = False
    adds_silently: bool = False

    def import_adapter(self) -> Any:
        if isinstance(self.adapter, str):
            importlib.import_module(self.adapter.partition(":")[0])
        return imported_class(self.adapter)


def imported_class(path: str | type | None) -> Any:
    """None if nobody has imported its module."""
    if not isinstance(path, str):
        return path
    module, _, names = path.partition(":")
    found = sys.modules.get(module)
    for name in names.split("."):
        found = getattr(found, name, None)
    return found


def _adapter(folder: str, name: str) -> str:
    return f"{__package__}.{folder}.adapter:{name}"


LOOPS = [
    *(
        KnownLoop(
            (f"{package}.",),
            _adapter("lightning", "LightningHost"),
            base=f"{package}:Callback",
            passes_first=f"{package}:Trainer",
            checks_types=True,
            appends_own=True,
        )
        for package in ("lightning.pytorch", "pytorch_lightning")
    ),
    KnownLoop(("lightning.fabric.", "lightning_fabric."), _adapter("fabric", "FabricHost")),
    KnownLoop(("keras.",), _adapter("keras", "KerasHost"), "keras:callbacks.Callback"),
    KnownLoop(("tf_keras.",), f"{__package__}.keras.keras_2:Keras2Host"),
    KnownLoop(("paddle.hapi.",), _adapter("paddle", "PaddleHost"), "paddle.callbacks:Callback"),
    KnownLoop(("lightgbm.engine",), _adapter("lightgbm", "LightGBMHost")),
    KnownLoop(("stable_baselines3.",), _adapter("stable_baselines", "StableBaselinesHost")),
    KnownLoop(
        ("transformers.trainer_callback",),
        _adapter("transformers", "TransformersHost"),
        "transformers.trainer_callback:TrainerCallback",
        adds_silently=True,
    ),
    KnownLoop(  # For a call that another callback forwards.
        (),
        _adapter("transformers", "TransformersHost"),
        passes_first="transformers.training_args:TrainingArguments",
    ),
]
