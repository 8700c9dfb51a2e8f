"""The hyperparameters and the length of an XGBoost fit, neither of which a callback is given."""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from types import FrameType
from typing import Any

import numpy as np
from xgboost import Booster
from xgboost.callback import CallbackContainer, EarlyStopping

from ..frames import callers, module_of, receiver_of, variables_of
from .private import OBJECTIVE_OF_CV, OBJECTIVE_OF_TRAIN


def find_loop() -> tuple[CallbackContainer | None, FrameType | None]:
    """What is calling the list's callbacks, and the call that drives it: `train` or `cv`."""
    container = None
    for frame in callers():
        if issubclass(type(receiver := receiver_of(frame)), CallbackContainer):
            container = receiver
        elif container is not None:
            return container, frame
    return None, None


def hyperparameters(
    model: Booster | list[Booster], container: CallbackContainer | None, call: FrameType | None
) -> dict[str, Any]:
    """As the user gave them, or else as the booster has them: rounded, and with all defaults."""
    is_cv = isinstance(model, list)
    learner = json.loads((model[0] if isinstance(model, list) else model).save_config())["learner"]
    found = _arguments(call, is_cv) or dict(_saved(learner))
    listed = () if container is None else container.callbacks
    patience = next((one.rounds for one in listed if isinstance(one, EarlyStopping)), None)
    found.setdefault("early_stopping_rounds", patience)
    found.setdefault("nfold", len(model) if is_cv else None)
    found.setdefault("eval_metric", _metrics(learner) if is_cv else None)  # It takes them apart.
    return {name: value for name, value in found.items() if value is not None}


def _arguments(call: FrameType | None, is_cv: bool) -> dict[str, Any] | None:
    """Both functions take the parameters, the data and the number of rounds, in this order."""
    if call is None or not module_of(call).startswith("xgboost."):
        return None
    variables = variables_of(call)
    match [variables.get(name) for name in inspect.getargs(call.f_code).args]:
        case [Mapping() | Sequence() as params, _, Integral() as rounds, *_]:
            objective = (OBJECTIVE_OF_CV if is_cv else OBJECTIVE_OF_TRAIN).read(variables)
            pairs = params.items() if isinstance(params, Mapping) else params
            return {**_merged(pairs), "num_boost_round": rounds, "obj": _unwrapped(objective)}
    return None


def _merged(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A list of pairs repeats a name to give several metrics."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        found[name] = [*_listed(found[name]), value] if name in found else value
    return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _unwrapped(objective: object) -> object:
    """The scikit-learn classes put a function of theirs around the user's."""
    if inspect.isfunction(objective) and objective.__module__ == "xgboost.sklearn":
        enclosed = inspect.getclosurevars(objective).nonlocals.values()
        return next(filter(callable, enclosed), objective)
    return objective


def _saved(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, part in section.items():
        if name.endswith("train_param"):
            yield from ((key, _number(text)) for key, text in part.items())
        elif isinstance(part, Mapping):
            yield from _saved(part)


def _number(text: str) -> int | float | str:
    """The booster keeps 0.1 in 32 bits, and gives it as `"0.100000001"`."""
    try:
        return int(text) if text.isdigit() else float(str(np.float32(text)))
    except ValueError:
        return text


def _metrics(learner: Mapping[str, Any]) -> list[str] | None:
    return [metric["name"] for metric in learner.get("metrics", ())] or None
