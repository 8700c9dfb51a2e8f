"""One short fit in each host, as a script that serves the first start and every restart.

It has two epochs of two updates, each of two batches. So the window, of three steps, is open at an
epoch's end and at the fit's, and a checkpoint may fall inside an epoch or at its end.
"""

import os
from pathlib import Path

import torch

import callbacks
from tests.support.regression import LR, batch_logs, batches, loader, new_net

EPOCHS, ACCUMULATE, STEPS_AN_EPOCH = 2, 2, 2
STEPS = EPOCHS * STEPS_AN_EPOCH
TRAIN, EVALUATION = batches([4, 3, 2, 5]), batches([5, 2], seed=1)
FOLDER = "saved"


class Fit:
    """`run` gets the callbacks, and `moment`, to call wherever it runs code of its own."""

    ranks = 1
    # The keys whose values the host itself starts again at a resume.
    restarted_keys = ()

    def prepare(self):
        """In the process that all attempts are forked from."""

    def saver(self, moment, is_periodic, **options):
        class Listener:
            def before_save(self, step):
                moment("before_save")

            def after_save(self, step):
                moment("after_save")

        steps = 1 if is_periodic else 10**9
        options = {"save_steps": steps, "listeners": [Listener()], **options}
        return [callbacks.CheckpointSaver(FOLDER, **options)]

    def checkpoint(self):
        """The one to resume from, and its step."""
        path = callbacks.CheckpointSaver.latest(FOLDER)
        return path, int(path.name.split("-")[1]) if path else 0


class HandWritten(Fit):
    """It decides itself when to evaluate, so it repeats what follows its checkpoint's step."""

    def run(self, suite, moment, is_periodic, rank):
        net, losses = new_net(), torch.nn.Module()
        losses.register_buffer("of_batches", torch.zeros(len(TRAIN)))
        optimizer = torch.optim.SGD(net.parameters(), LR)
        suite += self.saver(moment, is_periodic, extra={"losses": losses})
        hooks = callbacks.CallbackList(suite, model=net, optimizer=optimizer, total_steps=STEPS)
        if path := self.checkpoint()[0]:
            saved = torch.load(path, weights_only=True)
            net.load_state_dict(saved["model"])
            losses.load_state_dict(saved["losses"])
            hooks.load_state_dict(saved["callbacks"])
        self.wait_for_all()  # Or a slow rank could find a checkpoint of this attempt.
        with hooks:
            if first := hooks.loop.step:
                self.after_step(hooks, net, losses.of_batches, rank)
            for step in range(first, STEPS):
                epoch, update = divmod(step, STEPS_AN_EPOCH)
                if not update:
                    hooks.on_epoch_begin(epoch)
                for index in range(update * ACCUMULATE, (update + 1) * ACCUMULATE):
                    hooks.on_train_batch_begin(index)
                    batch = TRAIN[(index + rank) % len(TRAIN)]
                    logs = batch_logs(net, batch)
                    callbacks.log({"tokens": 7 * len(batch[0])}, reduce="sum")
                    logs["loss"].backward()
                    losses.of_batches[index] = logs["loss"].detach()
                    if updated := (index + 1) % ACCUMULATE == 0:
                        self.share_gradients(net)
                        hooks.on_gradients()
                        optimizer.step()
                        optimizer.zero_grad()
                    logs["batch_size"] = len(batch[0])
                    hooks.on_train_batch_end(index, logs, updated=updated)
                self.after_step(hooks, net, losses.of_batches, rank)

    def after_step(self, hooks, net, losses, rank):
        epoch, update = divmod(hooks.loop.step, STEPS_AN_EPOCH)
        if update:
            return
        hooks.on_eval_begin()
        for index, batch in enumerate(EVALUATION[rank :: self.ranks]):
            hooks.on_eval_batch_end(index, {**batch_logs(net, batch), "batch_size": len(batch[0])})
        self.wait_for_all()
        hooks.on_eval_end()
        hooks.on_epoch_end(epoch - 1, {"loss": self.mean_of(losses)})

    def share_gradients(self, net):
        pass

    def wait_for_all(self):
        pass

    def mean_of(self, losses):
        return losses.mean()


class TwoRanks(HandWritten):
    ranks = 2

    def run(self, suite, moment, is_periodic, rank):
        store = Path(f"store-{os.environ['ATTEMPT']}").absolute().as_uri()
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=self.ranks)
        super().run(suite, moment, is_periodic, rank)

    def share_gradients(self, net):
        for parameter in net.parameters():
            torch.distributed.all_reduce(parameter.grad)
            parameter.grad /= self.ranks

    def wait_for_all(self):
        torch.distributed.barrier()

    def mean_of(self, losses):
        """The checkpoint has rank 0's alone."""
        torch.distributed.broadcast(mean := losses.mean(), 0)
        return mean


class Lightning(Fit):
    def prepare(self):
        import lightning  # noqa: F401

    def run(self, suite, moment, is_periodic, rank):
        import lightning

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = new_net()

            def training_step(self, _, index):
                logs, size = batch_logs(self.net, TRAIN[index]), len(TRAIN[index][0])
                self.log("mae", logs["mae"], on_step=True, on_epoch=True, batch_size=size)
                self.log("tokens", 7.0 * size, on_step=True, on_epoch=True, reduce_fx="sum")
                return {"loss": logs["loss"], "batch_size": size}

            def on_train_batch_end(self, *_):
                self.log("norm", self.net.weight.norm())

            def validation_step(self, batch, _):
                self.log("val_loss", batch_logs(self.net, batch)["loss"], batch_size=len(batch[0]))

            def on_train_epoch_end(self):
                moment("the module's on_train_epoch_end")
                self.log("bias", self.net.bias.sum())

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), LR)

        savers = self.saver(moment, is_periodic)
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=EPOCHS,
            accumulate_grad_batches=ACCUMULATE,
            val_check_interval=ACCUMULATE,
            num_sanity_val_steps=0,
            callbacks=suite + savers,
            logger=False,
            enable_checkpointing=not isinstance(savers[0], callbacks.Callback),
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        # A loader starts again at a resume, so the module takes its batch by the index.
        trainer.fit(Module(), loader(TRAIN), loader(EVALUATION), ckpt_path=self.checkpoint()[0])


class LightningsOwn(Lightning):
    def saver(self, moment, is_periodic):
        from lightning.pytorch.callbacks import ModelCheckpoint

        return [ModelCheckpoint(FOLDER, "{step}", save_top_k=-1, save_on_train_epoch_end=True)]

    def checkpoint(self):
        found = ((path, int(path.stem.split("=")[1])) for path in Path(FOLDER).glob("*.ckpt"))
        return max(found, default=(None, 0))


class Transformers(Fit):
    restarted_keys = ("train/mean_loss",)

    def prepare(self):
        from transformers import Trainer  # noqa: F401

    def run(self, suite, moment, is_periodic, rank, **options):
        from tests.support.other_hosts import Transformers

        options |= {"num_train_epochs": EPOCHS, "gradient_accumulation_steps": ACCUMULATE}
        options |= {"eval_strategy": "steps", "eval_steps": STEPS_AN_EPOCH, "logging_steps": 1}
        suite += self.saver(moment, is_periodic)
        trainer = Transformers().trainer(new_net(), suite, TRAIN, EVALUATION, **options)
        path = self.checkpoint()[0]
        trainer.train(resume_from_checkpoint=path and str(path))


class TransformersOwn(Transformers):
    def run(self, *arguments):
        super().run(*arguments, save_strategy="steps", save_steps=1)

    def saver(self, moment, is_periodic):
        return []

    def checkpoint(self):
        """The Trainer writes its state last."""
        folders = (path.parent for path in Path("trainer").glob("*/trainer_state.json"))
        return max(((path, int(path.name.split("-")[1])) for path in folders), default=(None, 0))


class Keras(Fit):
    """Keras resumes only at an epoch's start."""

    def prepare(self):
        import keras  # noqa: F401

    def run(self, suite, moment, is_periodic, rank):
        import keras

        from tests.support.other_hosts import Keras

        suite += self.saver(moment, is_periodic, save_steps=STEPS_AN_EPOCH)
        path, step = self.checkpoint()
        if path:
            model = keras.saving.load_model(path)
            state = torch.load(path.with_suffix(".fit_callbacks.pt"), weights_only=True)
            callbacks.CallbackList(suite).load_state_dict(state)
        else:
            model = Keras().model(new_net(), ACCUMULATE)
        model.fit(
            loader(TRAIN),
            validation_data=loader(EVALUATION),
            initial_epoch=step // STEPS_AN_EPOCH,
            epochs=EPOCHS,
            callbacks=suite,
            shuffle=False,
            verbose=0,
        )

    def checkpoint(self):
        for step in range(STEPS, -1, -STEPS_AN_EPOCH):
            path = Path(FOLDER, f"model.ckpt-{step}.keras")
            if path.exists() and path.with_suffix(".fit_callbacks.pt").exists():
                return path, step
        return None, 0


FITS = {
    "loop": HandWritten(),
    "ranks": TwoRanks(),
    "lightning": Lightning(),
    "lightning-own": LightningsOwn(),
    "transformers": Transformers(),
    "transformers-own": TransformersOwn(),
    "keras": Keras(),
}
