"""One `Host` for each fit loop. Each is imported when its loop first calls."""

from ..hooks import gate
from ..hooks.gate import Caller
from ..hooks.standalone import StandaloneHooks

gate.register_standalone(StandaloneHooks)
gate.register(
    *(
        Caller(
            (f"{package}.",),
            f"{__name__}.lightning.host:LightningHost",
            base=f"{package}:Callback",
            passes_first=f"{package}:Trainer",
        )
        for package in ("lightning.pytorch", "pytorch_lightning")
    ),
    Caller(("lightning.fabric.", "lightning_fabric."), f"{__name__}.fabric:FabricHost"),
    Caller(
        ("keras.",), f"{__name__}.keras.host:KerasHost", "keras.src.callbacks.callback:Callback"
    ),
    Caller(("paddle.hapi.",), f"{__name__}.paddle:PaddleHost", "paddle.hapi.callbacks:Callback"),
    Caller(("lightgbm.engine",), f"{__name__}.boosting.lightgbm:LightGBMHost"),
    Caller(("stable_baselines3.",), f"{__name__}.stable_baselines.host:StableBaselinesHost"),
    Caller(
        ("transformers.trainer_callback",),
        f"{__name__}.transformers.host:TransformersHost",
        "transformers.trainer_callback:TrainerCallback",
    ),
    Caller(  # For a call that another callback forwards.
        (),
        f"{__name__}.transformers.host:TransformersHost",
        passes_first="transformers.training_args:TrainingArguments",
    ),
)
