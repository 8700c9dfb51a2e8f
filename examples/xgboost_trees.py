"""The same callbacks in XGBoost, with early stopping and the importance of each feature."""

import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import callbacks

data = load_breast_cancer()
x, x_valid, y, y_valid = train_test_split(data.data, data.target, random_state=0)
train = xgboost.DMatrix(x, y, feature_names=list(data.feature_names))
valid = xgboost.DMatrix(x_valid, y_valid, feature_names=list(data.feature_names))

suite = [
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(exclude="feature_importance/*"),
    callbacks.FeatureImportance(every_n_steps=10),
]
xgboost.train(
    {"objective": "binary:logistic", "max_depth": 3, "eval_metric": ["error", "logloss"]},
    train,
    num_boost_round=200,
    evals=[(train, "train"), (valid, "valid")],
    early_stopping_rounds=5,
    verbose_eval=False,
    callbacks=[callbacks.XGBoostCallback(suite)],
)
