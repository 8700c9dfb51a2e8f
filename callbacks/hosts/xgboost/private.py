"""The tested versions of XGBoost, and the one variable of its functions that we read by name."""

from ..._utils.libraries import Library, Private

XGBOOST = Library("xgboost", ("xgboost",), oldest="2.1.1", newest="3.2.0")

OBJECTIVE_OF_TRAIN, OBJECTIVE_OF_CV = (
    Private(
        XGBOOST,
        ("obj",),
        why="A custom objective is a hyperparameter, and the booster does not keep it.",
        fallback="The hyperparameters lack the name of a custom objective.",
        variables_of=function,
    )
    for function in ("train", "cv")
)
