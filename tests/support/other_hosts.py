"""The regression of `regression.py`, in each host that is no dependency of the package."""

import numpy as np
import torch
from torch.nn.functional import mse_loss

import callbacks
from tests.support.regression import LR, HandWritten, Host, loader, mae
from tests.support.versions import is_older


class Keras(Host):
    has_gradients = runs_the_net = ends_groups_with_epochs = hears_of_exceptions = False
    accumulates_streams = False
    reads_at_the_start = 3  # The rate, and the count of updates at both ends.
    extra_keys = ("train/loss_epoch", "train/mae_epoch")

    def __init__(self):
        self._modules = {}

    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        self.model(net, accumulate).fit(
            self.data(train),
            validation_data=evaluation and self.data(evaluation),
            epochs=epochs,
            callbacks=suite,
            shuffle=False,
            verbose=0,
        )

    def evaluate(self, net, suite, data):
        model = self._modules.get(net) or self.model(net)
        model.evaluate(self.data(data), callbacks=suite, verbose=0)

    def data(self, batches):
        return loader(batches)

    def model(self, net, accumulate=1, **options):
        import keras

        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
        model.set_weights([np.array(p.tolist()).T for p in net.parameters()])
        steps = accumulate if accumulate > 1 else None
        optimizer = keras.optimizers.SGD(LR, gradient_accumulation_steps=steps)
        model.compile(optimizer, "mse", metrics=["mae"], **options)
        self._modules[net] = model
        return model


class Paddle(Host):
    has_gradients = runs_the_net = accumulates_streams = hears_of_exceptions = False
    extra_keys = ("train/mae_epoch", "train/mae_running")
    missing_keys = ("train/mae",)

    def __init__(self):
        self._modules = {}

    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        self.model(net, accumulate).fit(
            self.data(train),
            evaluation and self.data(evaluation),
            epochs=epochs,
            callbacks=suite,
            accumulate_grad_batches=accumulate,
            verbose=0,
        )

    def evaluate(self, net, suite, data):
        model = self._modules.get(net) or self.model(net)
        model.evaluate(self.data(data), callbacks=suite, verbose=0)

    def data(self, batches):
        arrays = [[np.array(part.tolist(), np.float32) for part in batch] for batch in batches]

        class Stream:
            def __iter__(self):
                return iter(arrays)

        return arrays if isinstance(batches, list) else Stream()

    def model(self, net, accumulate=1):
        import paddle

        class Mae(paddle.metric.Metric):
            def __init__(self):
                self.errors = []

            def name(self):
                return "mae"

            def reset(self):
                self.errors.clear()

            def update(self, outputs, targets):
                self.errors += abs(outputs - targets).ravel().tolist()

            def accumulate(self):
                return np.mean(self.errors)

        layer = paddle.nn.Linear(3, 1)
        for theirs, ours in zip(layer.parameters(), net.parameters(), strict=True):
            theirs.set_value(np.array(ours.tolist(), np.float32).T)
        model = paddle.Model(layer)
        # Paddle adds the micro-batches' gradients up.
        optimizer = paddle.optimizer.SGD(LR, parameters=layer.parameters())
        for parameter in layer.parameters():
            parameter.optimize_attr["learning_rate"] = 1 / accumulate
        model.prepare(optimizer, paddle.nn.MSELoss(), Mae())
        self._modules[net] = model
        return model


class Regressor(torch.nn.Module):
    def __init__(self, net, logs_mae=True):
        super().__init__()
        self.net, self.logs_mae = net, logs_mae

    def forward(self, x, labels):
        outputs = self.net(x)
        if self.logs_mae:
            callbacks.log({"mae": mae(outputs, labels)})
        return {"loss": mse_loss(outputs, labels), "outputs": outputs}


class Transformers(Host):
    weighs_batches = False
    # Older Trainers carry a stream's last batches over into the next epoch's first update.
    accumulates_streams = not is_older("transformers", "5.27")
    extra_keys = (
        *("train/grad_norm", "eval/runtime", "eval/samples_per_second", "eval/steps_per_second"),
        *("eval/model_preparation_time", "train/mean_loss", "train/total_flos", "train/runtime"),
        *("train/samples_per_second", "train/steps_per_second"),
    )

    def __init__(self):
        self._modules = {}

    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        options = {"num_train_epochs": epochs, "gradient_accumulation_steps": accumulate}
        if evaluation:
            options["eval_strategy"] = "epoch"
        if not isinstance(train, list):
            options["max_steps"] = epochs * -(-len(list(train)) // accumulate)
        self.trainer(net, suite, train, evaluation, **options).train()

    def evaluate(self, net, suite, data):
        self.trainer(net, suite, None, data).evaluate()

    def trainer(self, net, suite, train, evaluation=None, kind=None, **options):
        import transformers

        def as_dict(batch):
            return dict(zip(("x", "labels"), batch, strict=True))

        class InOrder(kind or transformers.Trainer):
            def get_train_dataloader(self):
                return torch.utils.data.DataLoader(train, collate_fn=lambda one: as_dict(*one))

        def examples(data):
            if isinstance(data, dict):
                return {name: examples(part) for name, part in data.items()}
            return data and [as_dict(pair) for batch in data for pair in zip(*batch, strict=True)]

        defaults = {
            "per_device_eval_batch_size": 5,
            "optim": "sgd",
            "learning_rate": LR,
            "lr_scheduler_type": "constant",
            "max_grad_norm": 0,
            "save_strategy": "no",
            "report_to": [],
            "disable_tqdm": True,
            "use_cpu": True,
        }
        arguments = transformers.TrainingArguments("trainer", **(defaults | options))
        model = self._modules.setdefault(net, Regressor(net))
        return InOrder(
            model,
            arguments,
            train_dataset=train,
            eval_dataset=examples(evaluation),
            callbacks=list(suite),
        )


class _Calls:
    """`fabric.call`, under the hooks' names."""

    def __init__(self, fabric, suite):
        self._fabric = fabric
        self.loop = suite[0].loop if suite else callbacks.CallbackList().loop

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._fabric.call(name, *args, **kwargs)


class Fabric(HandWritten):
    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        fabric = self._fabric(suite)
        net, optimizer = fabric.setup(net, torch.optim.SGD(net.parameters(), LR))
        fabric.call("on_train_begin")
        try:
            hooks = _Calls(fabric, suite)
            self.train(
                hooks, net, optimizer, train, evaluation, epochs, accumulate, fabric.backward
            )
        except BaseException as error:
            fabric.call("on_failure", error)
            raise
        fabric.call("on_train_end")

    def evaluate(self, net, suite, data):
        fabric = self._fabric(suite)
        self._evaluate(_Calls(fabric, suite), fabric.setup(net), data)

    def _fabric(self, suite):
        import lightning

        return lightning.Fabric(accelerator="cpu", callbacks=list(suite))


class Accelerate(HandWritten):
    def fit(self, net, suite, train, evaluation=None, epochs=1, accumulate=1):
        import accelerate

        accelerator = accelerate.Accelerator(cpu=True)
        net, optimizer = accelerator.prepare(net, torch.optim.SGD(net.parameters(), LR))
        with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            self.train(
                hooks, net, optimizer, train, evaluation, epochs, accumulate, accelerator.backward
            )
