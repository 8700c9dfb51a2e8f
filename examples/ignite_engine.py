"""The same callbacks in PyTorch Ignite, through the `Host` in ignite_host.py."""

import torch
from digits_data import accuracy, conv_net, load_splits
from ignite.engine import Engine, Events
from ignite_host import IgniteHost

import callbacks

net = conv_net()
optimizer = torch.optim.Adam(net.parameters(), lr=0.003)
train_data, eval_data = load_splits()


def forward(engine, batch):
    outputs, labels = net(batch[0]), batch[1]
    loss = torch.nn.functional.cross_entropy(outputs, labels)
    return {"loss": loss, "accuracy": accuracy(outputs, labels), "batch_size": len(labels)}


def train_step(engine, batch):
    logs = forward(engine, batch)
    logs["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()
    return logs


trainer, evaluator = Engine(train_step), Engine(torch.no_grad()(forward))
eval_loader = torch.utils.data.DataLoader(eval_data, batch_size=64)
trainer.on(Events.EPOCH_COMPLETED)(lambda: evaluator.run(eval_loader))

suite = [
    callbacks.WandbCallback(project="digits", mode="offline"),
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(),
]
host = IgniteHost(suite, model=net, optimizer=optimizer)
host.attach_trainer(trainer)
host.attach_evaluator(evaluator)
trainer.run(torch.utils.data.DataLoader(train_data, batch_size=32, shuffle=True), max_epochs=5)
