"""A small step in Keras, Paddle and transformers, beside each one's own callbacks at every step."""

import functools
import importlib.util
from argparse import Namespace
from collections.abc import Callable

import keras
import numpy as np
import paddle
import torch
import transformers
import wandb

import callbacks

from .measure import Comparison, Suite, run_and_print


def keras_fit(make: Callable[[], list], steps: int, device: str) -> None:
    model = keras.Sequential([keras.Input([32]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"])
    data = np.ones((steps, 32), "float32")
    model.fit(data, data[:, :1], batch_size=1, callbacks=make(), verbose=0)
    wandb.finish()


def keras_wandb() -> list:
    from wandb.integration.keras import WandbMetricsLogger

    wandb.init()
    return [WandbMetricsLogger(log_freq="batch")]


def paddle_fit(make: Callable[[], list], steps: int, device: str) -> None:
    model = paddle.Model(layer := paddle.nn.Linear(32, 1))
    model.prepare(paddle.optimizer.SGD(0.001, parameters=layer.parameters()), paddle.nn.MSELoss())
    batch = [np.ones((1, 32), "float32"), np.ones((1, 1), "float32")]
    model.fit([batch] * steps, callbacks=make(), verbose=0)


class Regressor(torch.nn.Linear):
    def forward(self, x: torch.Tensor) -> dict:
        return {"loss": super().forward(x).square().mean()}


def trainer_fit(make: Callable[[], list], steps: int, device: str, report_to: str = "none") -> None:
    arguments = transformers.TrainingArguments(
        max_steps=steps,
        per_device_train_batch_size=1,
        logging_strategy="no" if report_to == "none" else "steps",
        logging_steps=1,
        save_strategy="no",
        report_to=report_to,
        disable_tqdm=True,
        use_cpu=device == "cpu",
    )
    data = [{"x": torch.ones(32)}] * steps
    trainer = transformers.Trainer(Regressor(32, 1), arguments, None, data, callbacks=make())
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    wandb.finish()


OURS = {
    "`WandbCallback`": lambda: [callbacks.WandbCallback()],
    "`WandbCallback(every=1)`": lambda: [callbacks.WandbCallback(every=1)],
    "`TensorBoardCallback`": lambda: [callbacks.TensorBoardCallback()],
}


def suite(host: str, fit: Callable, peers: dict[str, Callable]) -> Suite:
    pairs = [(peer, own) for peer in peers for own in OURS if ("W&B" in peer) == ("Wandb" in own)]
    ways = {"No logging": functools.partial(fit, list), **peers}
    ways |= {name: functools.partial(fit, make) for name, make in OURS.items()}
    return Suite(
        host, ways, [Comparison(f"{o}, beside {p}", "No logging", p, o, 1) for p, o in pairs]
    )


def report(options: Namespace) -> None:
    """Both of Keras's own need TensorFlow, and Paddle has none for TensorBoard."""
    in_keras = {
        "its W&B logger": functools.partial(keras_fit, keras_wandb),
        "its TensorBoard callback": functools.partial(
            keras_fit, lambda: [keras.callbacks.TensorBoard(update_freq="batch", write_graph=False)]
        ),
    }
    in_trainer = functools.partial(trainer_fit, list)
    suites = [
        suite("Keras", keras_fit, in_keras if importlib.util.find_spec("tensorflow") else {}),
        suite(
            "Paddle",
            paddle_fit,
            {"its W&B callback": functools.partial(paddle_fit, paddle.callbacks.WandbCallback)},
        ),
        suite(
            "transformers",
            trainer_fit,
            {
                "its W&B callback": functools.partial(in_trainer, report_to="wandb"),
                "its TensorBoard callback": functools.partial(in_trainer, report_to="tensorboard"),
            },
        ),
    ]
    for each in suites:
        run_and_print(each, options.steps * 3 // 10, options)
