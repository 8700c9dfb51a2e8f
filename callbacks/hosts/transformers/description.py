"""What a `Trainer` says of its run: the name and the hyperparameters."""

import contextlib
from typing import Any

from transformers import TrainerState, TrainingArguments

from ...backends.shared.names import safe_name

_SECRETS = ("hub_token", "push_to_hub_token")


def run_name(args: TrainingArguments, state: TrainerState) -> str | None:
    """Older versions fill `run_name` in with the output folder."""
    name = state.trial_name or (args.run_name if args.run_name != args.output_dir else None)
    return safe_name(str(name), r'[\x00-\x1f\x7f\\<>:"|?*]') if name else None


def hyperparameters(args: TrainingArguments, state: TrainerState, model: Any) -> dict[str, Any]:
    given = args.to_dict()  # type: ignore[no-untyped-call]
    found = {name: value for name, value in given.items() if name not in _SECRETS}
    if args.auto_find_batch_size and state.train_batch_size:
        found["per_device_train_batch_size"] = state.train_batch_size // max(args.n_gpu, 1)
    config = getattr(model, "config", None)
    config = config.to_dict() if hasattr(config, "to_dict") else config  # type: ignore[union-attr]
    found["model"] = {**(config if isinstance(config, dict) else {}), **_sizes(model)}
    if adapters := getattr(model, "peft_config", None):
        found["peft_config"] = adapters
    return found


def _sizes(model: Any) -> dict[str, int]:
    """The model's own count knows of quantized weights, and DeepSpeed's of sharded ones."""
    sizes = {}
    with contextlib.suppress(AttributeError, ValueError):  # A lazy layer has no size yet.
        counts = [
            (getattr(p, "ds_numel", 0) or p.numel(), p.requires_grad) for p in model.parameters()
        ]
        sizes["num_trainable_parameters"] = sum(size for size, is_trained in counts if is_trained)
        sizes["num_parameters"] = sum(size for size, _ in counts)
        sizes["num_parameters"] = max(model.num_parameters(), sizes["num_parameters"])
    return sizes
