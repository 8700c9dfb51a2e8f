"""A tiny training in each host, which trains a few steps more at each call of `fit`.

`save` writes the host's own checkpoint, and the constructor restarts from one.
"""

import json
import shutil
from pathlib import Path

import lightning
import torch
from torch.nn.functional import mse_loss

import callbacks
from tests.support.hosts import QUIET, Lightning
from tests.support.other_hosts import Keras, Paddle, Transformers
from tests.support.regression import batches, loader, new_net
from tests.support.trees_and_rl import BOOSTERS, ppo

STEPS = 3
DATA = batches([2] * STEPS)


class Training:
    # Whether later fits have the same model object, by which new callbacks can find its run.
    keeps_its_model = True
    has_epochs = knows_its_total = True


class HandWritten(Training):
    has_epochs = knows_its_total = False

    def __init__(self, checkpoint=None):
        self.net = new_net()
        self.optimizer = torch.optim.Adam(self.net.parameters())
        if checkpoint:
            self.optimizer.load_state_dict(torch.load(checkpoint))

    def fit(self, suite):
        with callbacks.CallbackList(suite, model=self.net, optimizer=self.optimizer) as hooks:
            self.loop(self.optimizer, torch.Tensor.backward, hooks.on_train_batch_end)

    def loop(self, optimizer, backward, end_batch):
        for index, (x, y) in enumerate(DATA):
            backward(loss := mse_loss(self.net(x), y))
            optimizer.step()
            end_batch(index, {"loss": loss})

    def save(self, path):
        torch.save(self.optimizer.state_dict(), path)
        return path


class InFabric(HandWritten):
    def fit(self, suite):
        fabric = lightning.Fabric(accelerator="cpu", callbacks=list(suite))
        _, optimizer = fabric.setup(self.net, self.optimizer)
        fabric.call("on_train_begin")
        try:
            self.loop(optimizer, fabric.backward, lambda *a: fabric.call("on_train_batch_end", *a))
        except BaseException as error:
            fabric.call("on_failure", error)
            raise
        fabric.call("on_train_end")


class InModel(Training):
    def __init__(self, checkpoint=None):
        self.model, self.checkpoint = callbacks.Model(net := new_net()), checkpoint
        self.model.prepare(torch.optim.SGD(net.parameters(), 0.1), mse_loss)

    def fit(self, suite):
        checkpoint, self.checkpoint = self.checkpoint, None
        self.saver = lightning.pytorch.callbacks.ModelCheckpoint("lightning")
        epochs = torch.load(checkpoint, weights_only=False)["epoch"] + 2 if checkpoint else 1
        options = {"ckpt_path": checkpoint, "accelerator": "cpu"}
        self.model.fit(loader(DATA), epochs=epochs, callbacks=[*suite, self.saver], **options)

    def save(self, path):
        return shutil.move(self.saver.best_model_path, path)


class InLightning(Training):
    def __init__(self, checkpoint=None):
        self.module = Lightning("lightning.pytorch", self_log=False)._module(new_net())
        self.checkpoint = checkpoint
        epochs = torch.load(checkpoint, weights_only=False)["epoch"] if checkpoint else 0
        self.trainer = lightning.Trainer(max_epochs=epochs, **QUIET)

    def fit(self, suite):
        checkpoint, self.checkpoint = self.checkpoint, None
        self.trainer.callbacks = list(suite)
        self.trainer.fit_loop.max_epochs += 1
        self.trainer.fit(self.module, loader(DATA), ckpt_path=checkpoint)

    def save(self, path):
        self.trainer.save_checkpoint(path)
        return path


class InTransformers(Training):
    def __init__(self, checkpoint=None):
        self.trainer = Transformers().trainer(new_net(), [], DATA, save_strategy="epoch")
        self.checkpoint, self.others = checkpoint, self.trainer.callback_handler.callbacks

    def fit(self, suite):
        checkpoint, self.checkpoint = self.checkpoint, None
        state = checkpoint and json.loads(Path(checkpoint, "trainer_state.json").read_text())
        self.trainer.args.num_train_epochs = state["epoch"] + 1 if state else 1
        self.trainer.callback_handler.callbacks = [*self.others, *suite]
        self.trainer.train(checkpoint)

    def save(self, path):
        return shutil.move(f"trainer/checkpoint-{self.trainer.state.global_step}", path)


class InKeras(Training):
    def __init__(self, checkpoint=None):
        import keras

        self.model = keras.saving.load_model(checkpoint) if checkpoint else Keras().model(new_net())

    def fit(self, suite):
        self.model.fit(loader(DATA), callbacks=list(suite), shuffle=False, verbose=0)

    def save(self, path):
        self.model.save(f"{path}.keras")
        return f"{path}.keras"


class InPaddle(Training):
    def __init__(self, checkpoint=None):
        self.model = Paddle().model(new_net())
        if checkpoint:
            self.model.load(checkpoint)

    def fit(self, suite):
        self.model.fit(Paddle().data(DATA), callbacks=list(suite), verbose=0)

    def save(self, path):
        self.model.save(path)
        return path


class InXGBoost(Training):
    keeps_its_model = has_epochs = False
    library = BOOSTERS["xgboost"]

    def __init__(self, checkpoint=None):
        self.booster = checkpoint

    def fit(self, suite):
        self.booster, _ = self.library.train(list(suite), STEPS, start=self.booster)

    def save(self, path):
        self.booster.save_model(f"{path}.json")
        return f"{path}.json"


class InLightGBM(InXGBoost):
    library = BOOSTERS["lightgbm"]


class InStableBaselines(Training):
    has_epochs = False

    def __init__(self, checkpoint=None):
        self.agent = ppo(n_steps=STEPS)
        if checkpoint:
            self.agent = self.agent.load(checkpoint, self.agent.env, device="cpu")

    def fit(self, suite):
        self.agent.learn(STEPS, callback=list(suite), reset_num_timesteps=False)

    def save(self, path):
        self.agent.save(path)
        return path


TRAININGS = {
    "hand-written": HandWritten,
    "fabric": InFabric,
    "model": InModel,
    "lightning": InLightning,
    "transformers": InTransformers,
    "keras": InKeras,
    "paddle": InPaddle,
    "xgboost": InXGBoost,
    "lightgbm": InLightGBM,
    "stable-baselines": InStableBaselines,
}
