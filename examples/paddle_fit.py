"""The same callbacks in `paddle.Model.fit`."""

import paddle
from digits_data import load_arrays

import callbacks

train_dataset, eval_dataset = (
    paddle.io.TensorDataset([paddle.to_tensor(images), paddle.to_tensor(labels[:, None])])
    for images, labels in load_arrays()
)
paddle.seed(0)
net = paddle.nn.Sequential(paddle.nn.Linear(64, 64), paddle.nn.ReLU(), paddle.nn.Linear(64, 10))
model = paddle.Model(net)
optimizer = paddle.optimizer.Adam(0.01, parameters=net.parameters())
model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy(name="accuracy"))

suite = [
    callbacks.WandbCallback(project="digits", mode="offline"),
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(),
]
model.fit(train_dataset, eval_dataset, batch_size=32, epochs=5, callbacks=suite, verbose=0)
