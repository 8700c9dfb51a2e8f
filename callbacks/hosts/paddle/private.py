"""What `paddle.Model` has no public call for."""

from typing import Any


def optimizer(model: Any) -> Any:
    return model._optimizer


def batches_an_update(model: Any) -> int:
    return int(model._accumulate)


def metrics(model: Any) -> list[Any]:
    return list(model._metrics)


def evaluates(model: Any) -> bool:
    return model._test_dataloader is not None
