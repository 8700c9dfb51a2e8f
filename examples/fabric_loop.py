"""The same callbacks in a loop under Lightning Fabric, through `fabric.call`."""

import lightning
import torch
from digits_data import accuracy, conv_net, load_splits

import callbacks

suite = [
    callbacks.WandbCallback(project="digits", mode="offline"),
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(),
]
fabric = lightning.Fabric(devices=1, callbacks=suite)
net = conv_net()
net, optimizer = fabric.setup(net, torch.optim.Adam(net.parameters(), lr=0.003))
loader = torch.utils.data.DataLoader(load_splits()[0], batch_size=32, shuffle=True)
loader = fabric.setup_dataloaders(loader)

fabric.call("on_train_begin", total_steps=5 * len(loader))
for epoch in range(5):
    fabric.call("on_epoch_begin", epoch)
    for i, (images, labels) in enumerate(loader):
        outputs = net(images)
        loss = torch.nn.functional.cross_entropy(outputs, labels)
        fabric.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        fabric.call("on_train_batch_end", i, {"loss": loss, "accuracy": accuracy(outputs, labels)})
fabric.call("on_train_end")
