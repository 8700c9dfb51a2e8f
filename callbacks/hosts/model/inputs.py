"""The data, metrics and settings that `Model` is given: checked, and put in one form."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def as_loader(argument: str, data: Any, batch_size: int, num_workers: int, shuffle: bool) -> Any:
    from torch.utils.data import DataLoader, IterableDataset

    check_positive("batch_size", batch_size)
    if is_pipeline(data) and data.batch_size is None:
        raise ValueError(
            f"{argument} is a Pipeline of single examples. Give the pipeline a batch_size."
        )
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size, num_workers=num_workers)
    if isinstance(data, Mapping | str) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise TypeError(f"{argument} is a {type(data).__name__}. Pass a dataset or a loader.")
    if isinstance(data, tuple) and all(hasattr(part, "shape") for part in data):
        raise TypeError(f"{argument} is a tuple of arrays. Pass TensorDataset(inputs, targets).")
    if is_pipeline(data) or not (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
        return data
    if len(data) == 0:
        raise ValueError(f"{argument} is empty. Pass a dataset with at least one example.")
    return DataLoader(data, batch_size, shuffle=shuffle, num_workers=num_workers)


def as_eval_loaders(data: Any, batch_size: int, num_workers: int) -> Any:
    if not isinstance(data, Mapping):
        return as_loader("eval_data", data, batch_size, num_workers, shuffle=False)
    return {
        name: as_loader(f"eval_data[{name!r}]", part, batch_size, num_workers, shuffle=False)
        for name, part in data.items()
    }


def is_pipeline(data: Any) -> bool:
    from ...data import Pipeline

    return isinstance(data, Pipeline)


def pipeline_defaults(pipeline: Any, options: dict[str, Any]) -> dict[str, Any]:
    """An endless pipeline is one epoch with no end, at which to stop or to evaluate."""
    if pipeline.num_epochs is not None or isinstance(options.get("limit_train_batches"), int):
        return {}
    if options.get("max_steps") is None and options.get("max_time") is None:
        raise ValueError(
            "train_data is a Pipeline that never ends. Pass max_steps= to fit(), or give the "
            "pipeline num_epochs=1 so that epochs= counts its passes."
        )
    if options.get("max_steps", -1) > 0:
        batches = options["max_steps"] * options.get("accumulate_grad_batches", 1)
        return {"val_check_interval": batches}
    return {}


def check_evaluation_ends(loaders: Any, limit: str, options: dict[str, Any]) -> None:
    for loader in loaders.values() if isinstance(loaders, dict) else [loaders]:
        endless = is_pipeline(loader) and loader.num_epochs is None
        if endless and not isinstance(options.get(limit), int):
            raise ValueError(
                "eval_data is a Pipeline that never ends. Give the pipeline num_epochs=1, or pass "
                f"a number of batches as {limit}=."
            )


def named_metrics(metrics: Any) -> dict[str, Any]:
    if metrics is None:
        return {}
    named: dict[str, Any] = {}
    for name, metric in _pairs(metrics):
        check_callable("A metric", metric)
        if name in (*named, "loss", "batch_size"):
            raise ValueError(
                f"The metric name {name!r} is taken. Name the metrics in a dict, as in "
                'metrics={"top1": ..., "top5": ...}.'
            )
        named[name] = metric
    return named


def _pairs(metrics: Any) -> Iterator[tuple[str, Any]]:
    """A collection's metrics have the names that it gives them."""
    if isinstance(metrics, list | tuple):
        yield from (pair for metric in metrics for pair in _pairs(metric))
    elif not _is_collection(metrics):
        yield name_of(metrics), metrics
    else:
        for name, metric in metrics.items():
            inside = _pairs(metric) if _is_collection(metric) else [("", metric)]
            yield from ((f"{name}/{own}" if own else str(name), one) for own, one in inside)


def _is_collection(metrics: Any) -> bool:
    """torchmetrics' `MultitaskWrapper` has items too, but is one metric."""
    return hasattr(metrics, "items") and not hasattr(metrics, "task_metrics")


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return "metric" if name == "<lambda>" else snake_case


def optimizer_settings(optimizer: Any) -> dict[str, Any]:
    """Those of its first group that are not switched off."""
    group = optimizer.param_groups[0]
    return {
        k: group[k]
        for k in getattr(optimizer, "defaults", ())
        if group.get(k) is not None and group[k] is not False
    }


def check_callable(what: str, value: Any) -> None:
    if isinstance(value, type):
        raise TypeError(
            f"{what} is the class {value.__name__}. Pass an instance: {value.__name__}()."
        )
    if not callable(value):
        raise TypeError(f"{what} must be a function of (outputs, targets), and is {value!r}.")


def check_positive(argument: str, value: Any) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{argument}={value!r} is not a whole number above zero.")
