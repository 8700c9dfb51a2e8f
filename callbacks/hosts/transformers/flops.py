"""The usual formula for a transformers language model's FLOPs, for a fit in any host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._utils.modules import loaded

if TYPE_CHECKING:
    from torch import nn

    from ...hooks.flop_sources import Formula


def formula_for(model: nn.Module) -> Formula | None:
    """For a dense decoder: 6N + 12LHQT for each token, and less where weights are frozen.

    None of the model's code runs, and its weights may be sharded or quantized.
    """
    config: Any = getattr(model, "config", None)
    if not _is_dense_decoder(model, config) or (layers := _matrices(model)) is None:
        return None
    per_token, with_gradient = 0, 0
    has_gradient = _is_trained(model.get_input_embeddings())  # type: ignore[operator]
    for layer, size in layers:
        per_token += 2 * size * (1 + _is_trained(layer) + has_gradient)
        has_gradient |= _is_trained(layer)
        with_gradient += has_gradient
    heads = config.num_attention_heads
    width = heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
    per_pair = config.num_hidden_layers * width * (4 + 8 * with_gradient / len(layers))

    def flops(args: Sequence[Any], kwargs: Mapping[str, Any]) -> float | None:
        given = (kwargs.get("input_ids"), kwargs.get("inputs_embeds"), *args[:1])
        shape: Sequence[int] = next((one.shape for one in given if one is not None), [])
        if len(shape) < 2:
            return None
        rows, length = shape[:2]
        return float(rows * length * (per_token + per_pair * length))

    return flops


def _is_dense_decoder(model: nn.Module, config: Any) -> bool:
    base = getattr(loaded("transformers.configuration_utils"), "PretrainedConfig", ())
    if not (isinstance(config, base) and getattr(model, "can_generate", bool)()):
        return False
    settings, sizes = vars(config), ("num_hidden_layers", "num_attention_heads", "hidden_size")
    return (
        all(isinstance(getattr(config, name, None), int) for name in sizes)
        and not getattr(config, "is_encoder_decoder", False)
        and not any("expert" in name and type(n) is int and n > 1 for name, n in settings.items())
        and not any(isinstance(value, base) for value in settings.values())  # A vision tower, say.
        and set(settings.get("layer_types") or ()) <= {"full_attention", "sliding_attention"}
    )


def _matrices(model: nn.Module) -> list[tuple[nn.Module, int]] | None:
    """Each with its size, which a shard or a quantized weight does not show. None for others."""
    import torch

    found = []
    for layer in model.modules():
        own = vars(layer)
        is_leaf = not any(one.ndim > 1 for child in layer.children() for one in child.parameters())
        if is_leaf and (isinstance(layer, torch.nn.Linear) or "nf" in own):  # GPT-2's Conv1D
            size = (
                own["nf"] * own["nx"] if "nf" in own else own["in_features"] * own["out_features"]
            )
            found.append((layer, size))
        elif not isinstance(layer, torch.nn.Embedding) and any(
            one.ndim > 1 for one in layer.parameters(recurse=False)
        ):
            return None
    return found or None


def _is_trained(layer: nn.Module) -> bool:
    return bool(getattr(getattr(layer, "weight", None), "requires_grad", True))
