"""Lightning programs made from a seed, in the habits of other people's code."""

import contextlib
import importlib
import itertools
import random
import zlib
from dataclasses import dataclass
from pathlib import Path

import torch
import torchmetrics

TRAINING_BATCH_HOOKS = (
    *("training_step", "training_step", "training_step", "on_train_batch_start"),
    *("on_before_backward", "on_after_backward", "on_train_batch_end", "on_train_batch_end"),
)
TRAINING_EPOCH_HOOKS = ("on_train_start", "on_train_epoch_start", *["on_train_epoch_end"] * 3)
EVAL_BATCH_HOOKS = ("{}_step", "{}_step", "on_{}_batch_start", "on_{}_batch_end")
EVAL_EPOCH_HOOKS = ("on_{}_start", "on_{}_epoch_start", "on_{}_epoch_end", "on_{}_epoch_end")


@dataclass(frozen=True)
class Log:
    """One `self.log` call in the source."""

    name: str
    hook: str
    owner: str  # The module, or the callback that comes "before" or "after" the logger's.
    on_step: bool
    on_epoch: bool
    reduce_fx: str
    kind: str
    batch_size: int | None
    logger: bool
    prog_bar: bool
    every: int

    @property
    def phase(self):
        return "test" if "test" in self.hook else "eval" if "validation" in self.hook else "train"


@dataclass(frozen=True)
class Program:
    namespace: str
    logs: tuple
    sizes: tuple
    epochs: int
    accumulate: int
    optimizers: int
    eval_sets: int
    names_its_sets: bool
    trainer_options: tuple
    checkpoint_options: tuple
    before: str | None
    after: tuple
    stops_at: int | None
    crashes_at: int | None
    monitors_lr: bool
    looks_every: int
    shows_a_bar: bool
    front_door: str

    def __str__(self):
        return "\n".join([*map(str, self.logs), str({**vars(self), "logs": len(self.logs)})])


def generate(seed):
    pick = random.Random(seed).choice
    optimizers, eval_sets = pick([1, 1, 1, 2]), pick([0, 1, 1, 2, 3])
    sizes = tuple(pick([1, 2, 3, 4]) for _ in range(pick([2, 3, 4, 5, 6])))
    options = pick([{}, {}, {"val_check_interval": 2}, {"val_check_interval": 0.5}])
    options = options or pick([{}, {}, {"check_val_every_n_epoch": 2}, {"max_steps": 4}])
    evaluations = [None, "validate", "test"] if eval_sets else [None]
    restoring = ["validate best", "test best"] if eval_sets else []
    interruption = pick([None, None, None, "stop", "crash"])
    front_door = pick(["LightningLogger", "LightningLogger", "no logger", "beside CSVLogger"])
    return Program(
        namespace=pick(["lightning.pytorch", "lightning.pytorch", "pytorch_lightning"]),
        logs=tuple(_log(index, pick, optimizers) for index in range(pick([2, 5, 9]))),
        sizes=sizes,
        epochs=pick([1, 2, 3]),
        accumulate=pick([1, 1, 2, 3]) if optimizers == 1 else 1,
        optimizers=optimizers,
        eval_sets=eval_sets,
        names_its_sets=pick([False, True]),
        trainer_options=tuple(options.items()),
        checkpoint_options=tuple(
            pick([{}, {}, {"every_n_train_steps": 2}, {"save_on_train_epoch_end": False}]).items()
        ),
        before=pick([*evaluations, None, "lr_find" if optimizers == 1 else None, "batch size"]),
        after=tuple(filter(None, (pick([*evaluations, *restoring]) for _ in range(2)))),
        stops_at=pick([1, 2, 3, 5]) if interruption == "stop" else None,
        crashes_at=pick([2, 3, 4, 5]) if interruption == "crash" else None,
        monitors_lr=front_door != "no logger" and pick([False, True]),
        front_door=front_door,
        looks_every=pick([1, 3, 7]),
        shows_a_bar=pick([True, True, False]),
    )


def _log(index, pick, optimizers):
    stage = pick(["train", "train", "validation", "validation", "test"])
    in_batch = pick([True, True, False])
    if stage == "train":
        hook = pick(TRAINING_BATCH_HOOKS if in_batch else TRAINING_EPOCH_HOOKS)
    else:
        hook = pick(EVAL_BATCH_HOOKS if in_batch else EVAL_EPOCH_HOOKS).format(stage)
    levels = [(True, False), (False, True), (True, True)] if in_batch else [(False, True)]
    owner = "module" if hook.endswith("_step") else pick(["module", "before", "after"])
    is_single_call = optimizers == 1 or "backward" not in hook
    kinds = [
        "tensor",
        "tensor",
        "float",
        "int",
        *["metric"] * (owner == "module" and is_single_call),
    ]
    prefix = pick(["", "", "part/", *(f"{stage.replace('validation', 'val')}{c}" for c in "_/")])
    return Log(
        f"{prefix}k{index}",
        hook,
        owner,
        *pick(levels),
        reduce_fx=pick(["mean", "mean", "sum", "min", "max"]),
        kind=pick(kinds),
        batch_size=pick([None, None, 7]),
        logger=pick([True] * 7 + [False]),
        prog_bar=pick([False, False, True]),
        every=pick([1, 1, 1, 2, 3]),
    )


class CrashError(Exception):
    pass


class Execution:
    """Runs a program in a folder.

    Attributes:
        journal: Each `self.log` call as `(log, attempt, update, set, value, weight)`.
        seen: What a callback finds in the trainer's metrics, from hook to hook.
        resumed_at: The number of updates in the checkpoint that it went on from.
        resumed_epoch: The calls of that checkpoint's epoch that came before it, and its number.
        ends: The number of updates at each epoch's end, in the last attempt.
    """

    def __init__(self, program, folder, logging):
        """`logging(execution)` gives a new trainer its callbacks and its logger."""
        self.program, self.folder, self._logging = program, Path(folder), logging
        self.pl = importlib.import_module(program.namespace)
        self.journal, self.results, self.attempt, self.resumed_at = [], [], 0, None
        self.module = self.trainer = None
        self.seen, self.calls_of_epoch, self.resumed_epoch = [], {}, None
        self.is_tuning, self.ends = False, {}

    def run(self):
        self._set_up()
        self._call(self.program.before)
        try:
            self.trainer.fit(self.module)
        except CrashError:
            saved = self.trainer.checkpoint_callback._last_checkpoint_saved or None
            self.attempt, self.ends = 1, {}
            self._set_up()
            self.resumed_at = int(torch.load(saved)["state_dict"]["updates"]) if saved else None
            self.trainer.fit(self.module, ckpt_path=saved)
        self.look("after the fit")
        for call in self.program.after:
            self._call(call)
        return self

    def _set_up(self):
        pl, program = self.pl, self.program
        self.module = _module(self)
        ours, logger = self._logging(self)
        others = [pl.callbacks.LearningRateMonitor("step")] if program.monitors_lr else []
        if options := dict(program.checkpoint_options):
            others.append(pl.callbacks.ModelCheckpoint(**options))
        self.trainer = pl.Trainer(
            callbacks=[
                _callback(self, "before"),
                *ours,
                _callback(self, "after"),
                _onlooker(self),
                *others,
            ],
            logger=logger,
            default_root_dir=self.folder,
            max_epochs=program.epochs,
            accumulate_grad_batches=program.accumulate,
            log_every_n_steps=1,
            accelerator="cpu",
            enable_progress_bar=program.shows_a_bar,
            **dict(program.trainer_options),
        )

    def _call(self, call):
        tuner = self.pl.tuner.Tuner(self.trainer)
        self.is_tuning = call in ("lr_find", "batch size")
        if call == "lr_find":
            tuner.lr_find(self.module, num_training=3, update_attr=False)
        elif call == "batch size":
            tuner.scale_batch_size(self.module, steps_per_trial=1, max_trials=1)
        elif call is not None:
            method, *best = call.split()
            saved = self.trainer.checkpoint_callback.best_model_path
            path = "best" if best and saved else None
            self.results.append(getattr(self.trainer, method)(self.module, ckpt_path=path))
        self.is_tuning = False
        self.look(f"after {call}")

    def look(self, when):
        trainer = self.trainer
        metrics = (trainer.callback_metrics, trainer.logged_metrics, trainer.progress_bar_metrics)
        self.seen.append(
            (when, [[(k, repr(v)) for k, v in one.items() if "lr-" not in k] for one in metrics])
        )

    def log_in(self, hook, owner, log):
        module, trainer = self.module, self.trainer
        for one in self.program.logs:
            in_batch = "batch" in hook or "backward" in hook or hook.endswith("_step")
            index, loader, size = module.position if in_batch else (0, None, 1)
            if (one.hook, one.owner) != (hook, owner) or index % one.every:
                continue
            # The same weights and batch give the same value, as in a real model.
            update = module.update_of_batch if in_batch and one.phase == "train" else module.count
            number = zlib.crc32(f"{one.name} {update} {index} {loader}".encode()) % 9973
            value = number if one.kind == "int" else number / 64
            if not (trainer.sanity_checking or self.is_tuning):
                entry = (one, self.attempt, update, index, loader, value, one.batch_size or size)
                self.journal.append(entry)
                self.calls_of_epoch.setdefault(trainer.current_epoch, []).append(entry)
            log(
                one.name,
                self._as_kind(one, value, loader),
                on_step=one.on_step,
                on_epoch=one.on_epoch,
                reduce_fx=one.reduce_fx,
                batch_size=one.batch_size,
                logger=one.logger,
                prog_bar=one.prog_bar,
            )

    def _as_kind(self, log, value, loader):
        if log.kind != "metric":
            return torch.tensor(value) if log.kind == "tensor" else value
        metric = self.module.metrics[f"{self.program.logs.index(log)} {loader or 0}"]
        metric(torch.tensor(value))
        return metric


def _hooks(execution, owner, base):
    """Each hook that the owner logs in."""

    def hook_named(name):
        def hook(self, *args, **kwargs):
            execution.log_in(name, owner, self.log)

        return hook

    names = {log.hook for log in execution.program.logs if log.owner == owner}
    return {name: hook_named(name) for name in names if not name.endswith("_step")}


def _callback(execution, owner):
    base = execution.pl.Callback
    return type(owner.title(), (base,), _hooks(execution, owner, base))()


def _onlooker(execution):
    """A look refreshes Lightning's dicts, so it leaves some out, in which they could go stale."""
    calls = itertools.count()

    def hook_named(name):
        def hook(self, *args, **kwargs):
            if next(calls) % execution.program.looks_every == 0:
                execution.look(name)

        return hook

    moments = ("start", "batch_start", "batch_end", "end")
    names = [f"on_{stage}_{at}" for stage in ("train", "validation", "test") for at in moments]

    def on_train_epoch_end(self, trainer, module):
        execution.ends[trainer.current_epoch] = module.count

    hooks = {name: hook_named(name) for name in names} | {"on_train_epoch_end": on_train_epoch_end}
    return type("Onlooker", (execution.pl.Callback,), hooks)()


def _module(execution):
    program, base = execution.program, execution.pl.LightningModule

    def batches(sizes):
        items = [{"x": torch.ones(size), "index": index} for index, size in enumerate(sizes)]
        return torch.utils.data.DataLoader(items, batch_size=None)

    class Module(type("Logging", (base,), _hooks(execution, "module", base))):
        def __init__(self):
            super().__init__()
            self.batch_size, self.automatic_optimization = 2, program.optimizers == 1
            self.weights = torch.nn.Parameter(torch.zeros(1)), torch.nn.Parameter(torch.zeros(1))
            self.weights = torch.nn.ParameterList(self.weights)
            self.register_buffer("updates", torch.tensor(0))
            names = (f"{n} {loader}" for n in range(len(program.logs)) for loader in range(3))
            wanted = (n for n in names if program.logs[int(n.split()[0])].kind == "metric")
            self.metrics = torch.nn.ModuleDict({n: torchmetrics.MeanMetric() for n in wanted})

        @property
        def count(self):
            return int(self.updates)

        def on_before_batch_transfer(self, batch, dataloader_idx):
            is_one_of_several = not self.trainer.training and program.eval_sets > 1
            index, loader = batch.pop("index"), dataloader_idx if is_one_of_several else None
            self.position = (index, loader, len(batch["x"]))
            self.update_of_batch = self.count + 1
            is_fitting = self.trainer.training and not execution.is_tuning
            if is_fitting and self.count == program.crashes_at and not execution.attempt:
                raise CrashError
            return batch

        def training_step(self, batch, batch_idx):
            execution.log_in("training_step", "module", self.log)
            if self.automatic_optimization:
                return self.loss(batch, 0)
            for index, optimizer in enumerate(self.optimizers()):
                optimizer.zero_grad()
                self.manual_backward(self.loss(batch, index))
                optimizer.step()
            self.count_update()

        def loss(self, batch, index):
            return (batch["x"] - self.weights[index]).square().mean()

        def optimizer_step(self, *args, **kwargs):
            super().optimizer_step(*args, **kwargs)
            self.count_update()

        def on_save_checkpoint(self, checkpoint):
            calls = execution.calls_of_epoch.get(self.current_epoch, ())
            checkpoint["calls"] = [self.current_epoch, len(calls)]

        def on_load_checkpoint(self, checkpoint):
            if execution.attempt and execution.resumed_epoch is None:
                epoch, count = checkpoint["calls"]
                execution.resumed_epoch = execution.calls_of_epoch.get(epoch, [])[:count], epoch
                execution.calls_of_epoch = {}

        def count_update(self):
            self.updates += 1
            if self.count == program.stops_at and not execution.is_tuning:
                self.trainer.should_stop = True

        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            execution.log_in("validation_step", "module", self.log)

        def test_step(self, batch, batch_idx, dataloader_idx=0):
            execution.log_in("test_step", "module", self.log)

        def configure_optimizers(self):
            weights = self.weights[: program.optimizers]
            return [torch.optim.SGD([weight], 0.1) for weight in weights]

        def train_dataloader(self):
            return batches(program.sizes)

        def val_dataloader(self):
            sets = [batches([3, 1, 2][: 3 - index]) for index in range(program.eval_sets)]
            return dict(zip("abc", sets, strict=False)) if program.names_its_sets else sets

        test_dataloader = val_dataloader

    if program.optimizers > 1:
        del Module.optimizer_step
    if not program.eval_sets:
        with contextlib.suppress(AttributeError):
            del Module.validation_step, Module.val_dataloader
    return Module()
