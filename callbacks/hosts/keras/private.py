"""The versions of Keras that are tested, and what Keras has no public call for."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..._utils.libraries import Library, Private

if TYPE_CHECKING:
    import keras

KERAS = Library("keras", ("keras",), oldest="3.0", newest="3.16")
TENSORFLOW = Library("tensorflow", ("tensorflow",), oldest="2.16", newest="2.22")

BATCH_SIZE_ARGUMENT = Private(
    KERAS,
    ("batch_size",),
    why="Keras does not tell its callbacks this argument of fit.",
    fallback="The run's config has no batch_size.",
    variables_of="fit",
)
VALIDATION_DATA = Private(
    KERAS,
    ("_eval_epoch_iterator",),
    why="Inside a fit, Keras does not tell its callbacks how long an evaluation is.",
    fallback="The progress of an evaluation is shown with no total.",
)
COMPILED_METRICS = Private(
    KERAS,
    ("_flat_metrics", "_flat_weighted_metrics"),
    why="Nothing public tells which metric of compile() is behind a name in the logs.",
    fallback="The metrics of compile() are logged as means over the epoch so far, <name>_running.",
)

# Keras 2 calls these on every callback. With False, it calls no hook at a batch.
ASKED_BY_KERAS_2: Mapping[str, Any] = {
    f"_implements_{mode}_batch_hooks": lambda: False for mode in ("train", "test", "predict")
}


def validation_steps(model: "keras.Model") -> int | None:
    return getattr(VALIDATION_DATA.read(model), "num_batches", None)


def compiled_metrics(container: "keras.Metric") -> Iterator[tuple[str, "keras.Metric"]]:
    """Each metric that was given to `compile`, under the name that it has in the logs."""
    if not (container.built and COMPILED_METRICS.verify(container)):
        return
    names = set()
    kinds = (("", container._flat_metrics), ("weighted_", container._flat_weighted_metrics))
    for prefix, groups in kinds:
        for group in filter(None, groups):
            output = f"{group.output_name}_" if group.output_name else ""
            for part in group.metrics:
                name = f"{output}{prefix if output + part.name in names else ''}{part.name}"
                names.add(name)
                yield name, part
