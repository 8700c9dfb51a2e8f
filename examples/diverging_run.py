"""A learning rate that grows until the run diverges. An alert stops it, and a report says why."""

import torch
from digits_data import conv_net, load_splits

import callbacks

suite = [
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(),
    callbacks.GradientMonitor(every=1, per_layer=False),
    callbacks.Alerts(stop_on="non_finite"),
    callbacks.DivergenceMonitor(every=10),
    callbacks.FailureReport(),
]
net = conv_net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
loader = torch.utils.data.DataLoader(load_splits()[0], batch_size=32, shuffle=True)

with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
    while not hooks.loop.stop_requested:
        for i, (images, labels) in enumerate(loader):
            targets = torch.nn.functional.one_hot(labels, 10).float()
            loss = torch.nn.functional.mse_loss(net(images), targets)
            loss.backward()
            hooks.on_gradients()
            optimizer.step()
            optimizer.zero_grad()
            optimizer.param_groups[0]["lr"] = min(optimizer.param_groups[0]["lr"] * 1.05, 1e6)
            hooks.on_train_batch_end(i, {"loss": loss})
