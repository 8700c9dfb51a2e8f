"""XGBoost, LightGBM and Stable-Baselines3 on small real data, each with one thread."""

import lightgbm
import xgboost
from sklearn.datasets import load_diabetes
from stable_baselines3 import DQN, PPO

import callbacks
from tests.support.versions import is_older

X, Y = load_diabetes(return_X_y=True)
TRAIN, VALID = (X[:300], Y[:300]), (X[300:], Y[300:])
NAMES = ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"]


class XGBoost:
    label, metric = "XGBoost", "rmse"
    params = {"nthread": 1, "max_depth": 3, "learning_rate": 0.5}  # noqa: RUF012

    def train(self, suite, rounds, before=(), after=(), start=None, metric=None, **params):
        """Returns the booster, and the library's own record."""
        train, valid = (
            xgboost.DMatrix(*data, feature_names=NAMES, nthread=1) for data in (TRAIN, VALID)
        )
        booster = xgboost.train(
            self.params | params,
            train,
            rounds,
            evals=[(train, "train"), (valid, "valid")],
            evals_result=(record := {}),
            verbose_eval=False,
            xgb_model=start,
            custom_metric=metric and (lambda predicted, data: metric(predicted, data.get_label())),
            callbacks=[*before, callbacks.XGBoostCallback(suite), *after],
        )
        return booster, record

    def early_stopping(self):
        return xgboost.callback.EarlyStopping(rounds=3, save_best=True)

    def after_round(self, action):
        class Calls(xgboost.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                action(epoch + 1)

        return Calls()

    def best_step(self, booster):
        return booster.best_iteration + 1

    def rounds_in(self, path):
        return xgboost.Booster(model_file=path).num_boosted_rounds()

    def importance(self, booster):
        scores = (booster.get_score(importance_type=kind) for kind in ("weight", "total_gain"))
        return [[one.get(name, 0) for name in NAMES] for one in scores]

    def estimator(self, suite, **params):
        """Returns it, and the keywords of its `fit`."""
        ours = [callbacks.XGBoostCallback(suite)]
        model = xgboost.XGBRegressor(n_estimators=4, n_jobs=1, callbacks=ours, **params)
        return model, {"eval_set": [VALID], "verbose": False}


class LightGBM:
    label, metric = "LightGBM", "l2"
    params = {"num_threads": 1, "verbosity": -1, "learning_rate": 0.5}  # noqa: RUF012

    def train(self, suite, rounds, before=(), after=(), start=None, metric=None, **params):
        train = lightgbm.Dataset(*TRAIN, feature_name=NAMES)
        booster = lightgbm.train(
            self.params | params,
            train,
            rounds,
            valid_sets=[train, lightgbm.Dataset(*VALID, reference=train)],
            valid_names=["train", "valid"],
            init_model=start,
            feval=metric and (lambda predicted, data: (*metric(predicted, data.label), False)),
            callbacks=[*before, *suite, *after, lightgbm.record_evaluation(record := {})],
        )
        return booster, record

    def early_stopping(self):
        return lightgbm.early_stopping(3, verbose=False)

    def after_round(self, action):
        return lambda env: action(env.iteration + 1)

    def best_step(self, booster):
        return booster.best_iteration

    def rounds_in(self, path):
        return lightgbm.Booster(model_file=path).current_iteration()

    def importance(self, booster):
        return [booster.feature_importance(kind).tolist() for kind in ("split", "gain")]

    def estimator(self, suite, **params):
        model = lightgbm.LGBMRegressor(n_estimators=4, n_jobs=1, verbosity=-1, **params)
        if is_older("lightgbm", "4.7"):
            return model, {"eval_set": [VALID], "callbacks": suite}
        return model, {"eval_X": VALID[0], "eval_y": VALID[1], "callbacks": suite}


BOOSTERS = {"xgboost": XGBoost(), "lightgbm": LightGBM()}


def ppo(env="CartPole-v1", n_steps=16, **options):
    options = {"batch_size": n_steps, "n_epochs": 1, "policy_kwargs": {"net_arch": [4]}, **options}
    return PPO("MlpPolicy", env, n_steps=n_steps, seed=0, device="cpu", **options)


def dqn(env="CartPole-v1"):
    options = {"buffer_size": 500, "learning_starts": 8, "policy_kwargs": {"net_arch": [4]}}
    return DQN("MlpPolicy", env, batch_size=4, seed=0, device="cpu", **options)
