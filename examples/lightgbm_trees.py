"""The same callbacks in LightGBM's scikit-learn class. The best round's model is kept."""

import lightgbm
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import callbacks

x, x_valid, y, y_valid = train_test_split(*load_wine(return_X_y=True), random_state=0)

saver = callbacks.CheckpointSaver(
    "checkpoints", save_steps=50, keep_best="eval/valid/multi_logloss"
)
suite = [callbacks.TensorBoardCallback("runs"), callbacks.StdoutCallback(), saver]
model = lightgbm.LGBMClassifier(n_estimators=200, learning_rate=0.3, verbosity=-1)
model.fit(
    x,
    y,
    eval_X=x_valid,
    eval_y=y_valid,
    eval_names=["valid"],
    callbacks=[*suite, lightgbm.early_stopping(5, verbose=False)],
)
best = lightgbm.Booster(model_file=saver.best_path)
print(f"{saver.best_path} has {best.current_iteration()} rounds.")
