"""Searches the learning rate on the digits with Optuna, prunes poor trials, and ranks them all."""

import subprocess
import sys

import optuna
import torch
from digits_data import accuracy, conv_net, load_splits

import callbacks


class Pruning(callbacks.Callback):
    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_eval_end(self, logs: dict) -> None:
        self.loss = float(logs["loss"])
        self.trial.report(self.loss, self.loop.epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def objective(trial: optuna.Trial) -> float:
    net, (train_dataset, eval_dataset) = conv_net(), load_splits()
    optimizer = torch.optim.Adam(net.parameters(), trial.suggest_float("lr", 1e-4, 0.1, log=True))
    model = callbacks.Model(net)
    model.prepare(optimizer=optimizer, loss=torch.nn.CrossEntropyLoss(), metrics=accuracy)
    suite = [callbacks.DatatableCallback("trials"), pruning := Pruning(trial)]
    model.fit(train_dataset, eval_dataset, batch_size=64, epochs=3, callbacks=suite)
    return pruning.loss


def main() -> None:
    study = optuna.create_study(
        study_name="digits",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(objective, n_trials=6)
    arguments = ["compare", "trials", "--best", "val_loss", "--keys", "eval/*"]
    subprocess.run([sys.executable, "-m", "callbacks", *arguments], check=True)


if __name__ == "__main__":
    main()
