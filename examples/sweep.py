"""Tries three learning rates with two seeds on the digits, and ends with the table and the page."""

import itertools
import subprocess
import sys

import torch
from digits_data import accuracy, conv_net, load_splits

import callbacks


def train(lr: float, seed: int) -> None:
    net, (train_dataset, eval_dataset) = conv_net(seed), load_splits()
    model = callbacks.Model(net)
    optimizer = torch.optim.Adam(net.parameters(), lr=lr)
    model.prepare(optimizer=optimizer, loss=torch.nn.CrossEntropyLoss(), metrics=accuracy)
    tables = callbacks.DatatableCallback("sweep", f"lr{lr}-seed{seed}", config={"seed": seed})
    model.fit(train_dataset, eval_dataset, batch_size=64, epochs=5, callbacks=tables)


def main() -> None:
    for lr, seed in itertools.product((0.001, 0.005, 0.05), (0, 1)):
        train(lr, seed)
    for command in ("compare", "report"):
        arguments = [command, "sweep", "--best", "val_loss", "--over", "seed"]
        subprocess.run([sys.executable, "-m", "callbacks", *arguments], check=True)


if __name__ == "__main__":
    main()
