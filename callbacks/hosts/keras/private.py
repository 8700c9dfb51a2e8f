"""What Keras has no public call for."""

from collections.abc import Iterator
from typing import Any


def iterations(optimizer: Any) -> Any:
    """The variable that counts batches. The public one counts updates."""
    return optimizer._iterations


def learning_rate(optimizer: Any) -> Any:
    """A variable or a schedule. The public one is worked out from variables that JAX has taken."""
    return optimizer._learning_rate


def detached_state(model: Any) -> Any:
    """The variables' values, while the JAX backend has taken them out of the model."""
    state = getattr(model, "_jax_state", None)
    return None if not state or model._jax_state_synced else state


def loss_tracker(model: Any) -> Any:
    return getattr(model, "_loss_tracker", None)


def named_metrics(model: Any) -> Iterator[tuple[str, Any]]:
    """Each metric, under the name that it has in the logs."""
    for metric in model.metrics:
        if not hasattr(metric, "_flat_metrics"):
            yield metric.name, metric
            continue
        names = set()
        weighted = getattr(metric, "_flat_weighted_metrics", ())
        for prefix, groups in (("", metric._flat_metrics), ("weighted_", weighted)):
            for group in filter(None, groups):
                output = f"{group.output_name}_" if group.output_name else ""
                for part in group.metrics:
                    name = f"{output}{prefix if output + part.name in names else ''}{part.name}"
                    names.add(name)
                    yield name, part
