"""What `train` and `cv` of XGBoost and LightGBM have at hand, and give to no callback."""

import inspect
from types import FrameType
from typing import Any

from ..._utils.frames import host_variables, variables_of


def xgboost_arguments(call: FrameType | None) -> dict[str, Any]:
    """The parameters and the length of the fit. Empty where no such call was found."""
    variables = {} if call is None else variables_of(call)
    params = variables.get("params") or {}
    found: dict[str, Any] = {}
    for name, value in params.items() if hasattr(params, "items") else params:
        # A list of pairs repeats a name to give several metrics.
        found[name] = [*_listed(found[name]), value] if name in found else value
    for name in ("num_boost_round", "early_stopping_rounds", "nfold", "obj"):
        found.setdefault(name, variables.get(name))
    found["obj"] = _unwrapped(found["obj"])
    found.setdefault("eval_metric", variables.get("metrics") or None)
    return {name: value for name, value in found.items() if value is not None}


def xgboost_container(kind: type) -> Any:
    """What is calling the list's callbacks, or None."""
    container = host_variables("c").get("self")
    return container if isinstance(container, kind) else None


def _unwrapped(objective: Any) -> Any:
    """The scikit-learn classes put a function of theirs around the user's."""
    if inspect.isfunction(objective) and objective.__module__ == "xgboost.sklearn":
        return inspect.getclosurevars(objective).nonlocals.get("func", objective)
    return objective


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
