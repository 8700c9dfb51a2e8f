"""Programs that a release runs up to a crash, and that every later version must carry on."""

import lightning
import torch

import callbacks
from callbacks.data import Mix, Pipeline


class CrashError(Exception):
    pass


def loss_at(step):
    return 1000.0 if step == 13 else float(step)


def hand_written(checkpoint=None, crash_at=None):
    """30 steps in windows of 10. The checkpoint of step 15 holds the spike in an open window."""
    net = torch.nn.Linear(1, 1)
    suite = [
        callbacks.TensorBoardCallback(name="loop", every=10, config={"lr": 0.5}),
        callbacks.DatatableCallback(name="loop", every=10, config={"lr": 0.5}),
        callbacks.CheckpointSaver("saved", save_steps=15, keep_last=2),
        callbacks.StepCounter(),
        callbacks.Alerts(spike=None, plateau="loss"),
        callbacks.SummarySaver(lambda: {"note": callbacks.Text("seen")}, save_steps=12),
    ]
    hooks = callbacks.CallbackList(suite, model=net)
    if checkpoint is not None:
        hooks.load_state_dict(torch.load(checkpoint, weights_only=True)["callbacks"])
    with hooks:
        for step in range(hooks.loop.step + 1, 31):
            if step == crash_at:
                raise CrashError
            hooks.on_train_batch_end(step, {"loss": loss_at(step), "batch_size": 2})


class Given(lightning.LightningModule):
    def __init__(self, crash_at):
        super().__init__()
        self.weight, self.crash_at = torch.nn.Parameter(torch.zeros(())), crash_at

    def training_step(self, batch, batch_idx):
        if self.global_step + 1 == self.crash_at:
            raise CrashError
        return loss_at(self.global_step + 1) + 0 * self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


def in_lightning(checkpoint=None, crash_at=None):
    """The same curve."""

    class Saves(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 15:
                trainer.save_checkpoint("lightning.ckpt")

    trainer = lightning.Trainer(
        callbacks=[callbacks.DatatableCallback(name="lightning", every=10), Saves()],
        max_steps=30,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Given(crash_at), torch.utils.data.DataLoader(range(30)), ckpt_path=checkpoint)


def with_monitors(checkpoint=None, crash_at=None):
    """The monitors that keep state, with an evaluation's batches and episodes on their own axes."""
    net = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.0)
    suite = [
        callbacks.DatatableCallback("watched", name="monitors"),
        callbacks.DivergenceMonitor(),
        callbacks.TimeBudget(),
        callbacks.StepCounter(),
        episodes := callbacks.EpisodeSummarySaver(lambda: {"return": 2.0}, save_steps=1),
    ]
    hooks = callbacks.CallbackList(suite, model=net, optimizer=optimizer)
    if checkpoint is not None:
        hooks.load_state_dict(torch.load(checkpoint, weights_only=True))
    with hooks:
        for step in range(hooks.loop.step + 1, 31):
            if step == crash_at:
                raise CrashError
            (0 * net(torch.ones(1))).sum().backward()
            optimizer.step()
            hooks.on_train_batch_end(step, {"loss": 1 / step, "batch_size": 2})
            if step % 5 == 0:
                episodes.end_episode()
            if step == 15:
                torch.save(hooks.state_dict(), "monitors.pt")


def mix():
    sources = [list(range(40)), list(range(100, 130))]
    return Mix(sources, weights=[3, 1], batch_size=4, seed=7, num_workers=0)


def pipeline():
    return Pipeline(list(range(40)), batch_size=4, seed=7, num_epochs=2)
