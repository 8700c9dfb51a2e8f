"""The same callbacks in a loop of your own, with gradient accumulation and a scheduler."""

import torch
from digits_data import accuracy, conv_net, load_splits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import callbacks

EPOCHS = 5
ACCUMULATE = 2


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    train_dataset, eval_dataset = load_splits()
    train_loader = DataLoader(train_dataset, batch_size=16, shuffle=True)
    eval_loader = DataLoader(eval_dataset, batch_size=128)
    total_steps = EPOCHS * len(train_loader) // ACCUMULATE
    net = conv_net().to(device)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.005)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total_steps)

    suite = [
        callbacks.WandbCallback(project="digits", mode="offline"),
        callbacks.TensorBoardCallback("runs"),
        callbacks.StdoutCallback(),
    ]
    hooks = callbacks.CallbackList(suite, model=net, optimizer=optimizer, total_steps=total_steps)

    def batch_logs(images: torch.Tensor, labels: torch.Tensor) -> dict:
        outputs, labels = net(images.to(device)), labels.to(device)
        loss = cross_entropy(outputs, labels)
        return {"loss": loss, "accuracy": accuracy(outputs, labels), "batch_size": len(labels)}

    with hooks:  # Begins and ends training, and marks the run failed on an exception.
        callbacks.log_config({"epochs": EPOCHS, "accumulate": ACCUMULATE})
        for epoch in range(EPOCHS):
            hooks.on_epoch_begin(epoch)
            for i, batch in enumerate(train_loader):
                logs = batch_logs(*batch)
                (logs["loss"] / ACCUMULATE).backward()
                updated = (i + 1) % ACCUMULATE == 0
                if updated:
                    optimizer.step()
                    optimizer.zero_grad()
                    scheduler.step()
                hooks.on_train_batch_end(i, logs, updated=updated)

            hooks.on_eval_begin()
            with torch.no_grad():
                for i, batch in enumerate(eval_loader):
                    hooks.on_eval_batch_end(i, batch_logs(*batch))
            hooks.on_eval_end()
            hooks.on_epoch_end(epoch)


if __name__ == "__main__":
    main()
