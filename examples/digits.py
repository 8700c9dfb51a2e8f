"""Trains a small conv net on the digits, and logs every step to W&B, TensorBoard and stdout."""

import argparse

import torch
from digits_data import accuracy, conv_net, load_splits

import callbacks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--online", action="store_true", help="send the run to your W&B account")
    args = parser.parse_args()

    suite = [
        callbacks.WandbCallback(project="digits", mode="online" if args.online else "offline"),
        callbacks.TensorBoardCallback("runs"),
        callbacks.DatatableCallback("runs"),
        callbacks.StdoutCallback(),
    ]

    net = conv_net()
    train_dataset, eval_dataset = load_splits()
    model = callbacks.Model(net)  # Trains on CUDA if there is a GPU.
    optimizer = torch.optim.Adam(net.parameters(), lr=args.lr)
    model.prepare(optimizer=optimizer, loss=torch.nn.CrossEntropyLoss(), metrics=accuracy)
    model.fit(train_dataset, eval_dataset, batch_size=32, epochs=args.epochs, callbacks=suite)


if __name__ == "__main__":
    main()
