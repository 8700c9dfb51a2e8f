"""The same callbacks in a loop under Accelerate. It also runs under `accelerate launch`."""

import torch
from accelerate import Accelerator
from digits_data import accuracy, conv_net, load_splits

import callbacks

suite = [
    callbacks.WandbCallback(project="digits", mode="offline"),
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(),
]
accelerator = Accelerator(gradient_accumulation_steps=2)
net = conv_net()
loader = torch.utils.data.DataLoader(load_splits()[0], batch_size=16, shuffle=True)
optimizer = torch.optim.Adam(net.parameters(), lr=0.003)
net, optimizer, loader = accelerator.prepare(net, optimizer, loader)

with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
    for epoch in range(5):
        hooks.on_epoch_begin(epoch)
        for i, (images, labels) in enumerate(loader):
            with accelerator.accumulate(net):
                outputs = net(images)
                loss = torch.nn.functional.cross_entropy(outputs, labels)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            logs = {"loss": loss, "accuracy": accuracy(outputs, labels), "batch_size": len(labels)}
            hooks.on_train_batch_end(i, logs, updated=accelerator.sync_gradients)
