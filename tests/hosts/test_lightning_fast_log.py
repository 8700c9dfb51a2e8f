"""Nothing but the clock can tell the fast `self.log`. tests/differential has the random cases."""

import copy
import functools
import io
import json
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import torchmetrics
from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultMetric
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch._dynamo.testing import CompileCounter

import callbacks
from callbacks.hosts.lightning.self_log import fast as lightning_fast_log
from tests.hosts.test_lightning import Given, given, trainer_with
from tests.support.loops import Memory, run_script
from tests.support.reads import counting_reads

LOSSES = (3, 1, 4, 1, 5, 9)


class Logs(Given):
    def __init__(self):
        super().__init__()
        self.mean = torchmetrics.MeanMetric()

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.mean(loss.detach())
        self.log("shown", loss, True)
        self.log("both", loss / 3, on_step=True, on_epoch=True)
        self.log("metric", self.mean, on_epoch=True)
        self.log_dict({"half": loss.bfloat16()[None], "number": batch_idx / 7}, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch) + [3, 1, 2, 2, 2, 2][self.current_epoch])


class Onlooker(pl.Callback):
    def __init__(self):
        self.seen = []

    def look(self, trainer, *_):
        found = (trainer.callback_metrics, trainer.logged_metrics, trainer.progress_bar_metrics)
        self.seen.append([{key: describe(value) for key, value in one.items()} for one in found])

    on_train_batch_end = on_validation_end = on_train_end = look


def describe(value):
    if isinstance(value, torch.Tensor):
        return repr(value.tolist()), value.dtype, value.requires_grad
    return value


def seen_in(module, *suite, **options):
    trainer = trainer_with(*suite, onlooker := Onlooker(), **{"max_epochs": 2, **options})
    trainer.fit(module, given(*LOSSES, sizes=[1, 2, 3, 1, 2, 3]), given(1, 2, 4))
    return onlooker.seen


@pytest.fixture
def lightnings_calls(monkeypatch):
    """The names in the calls that reach Lightning's own checks."""
    results = pl.trainer.connectors.logger_connector.result._ResultCollection
    names, original = [], results.log

    def log(self, hook, name, *arguments, **options):
        names.extend([name] if hook != "probe" else [])
        original(self, hook, name, *arguments, **options)

    monkeypatch.setattr(results, "log", log)
    return names


def test_only_an_epochs_first_batch_goes_through_lightning(lightnings_calls):
    seen = seen_in(Logs(), Memory(), num_sanity_val_steps=0)
    assert sorted(lightnings_calls) == sorted(
        ["shown", "both", "metric", "half", "number"] * 2 + ["val_loss"]
    )
    assert seen == seen_in(Logs(), num_sanity_val_steps=0)


def test_threads_that_log_and_look_at_once_get_true_values(monkeypatch):
    class InThreads(Given):
        def training_step(self, batch, batch_idx):
            def log(number):
                value = 100 * number + batch_idx
                self.log(f"v{number}", value, on_step=True, on_epoch=True, batch_size=batch_idx + 1)
                if batch_idx and number > 6:  # In the first, Lightning's own dict of records grows.
                    assert self.trainer.callback_metrics[f"v{number}"] == value

            with ThreadPoolExecutor(4) as pool:
                list(pool.map(log, range(1, 9)))
            return self.loss(batch)

    for name in ("empty", "stack"):  # Other threads run while torch works, and here they surely do.
        work = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda *a, f=work, **k: time.sleep(0.001) or f(*a, **k))
    trainer = trainer_with(memory := Memory())
    trainer.fit(InThreads(), given(*range(7)))
    for number in range(1, 9):
        assert memory.curves[f"train/v{number}"] == [(n + 1, 100 * number + n) for n in range(7)]
        assert trainer.callback_metrics[f"v{number}_epoch"] == 100 * number + 4


def test_the_switch_turns_it_off(monkeypatch, lightnings_calls):
    monkeypatch.setenv("CALLBACKS_FAST_LOG", "0")
    seen_in(Logs(), memory := Memory())
    assert lightnings_calls.count("shown") == len(memory.curves["train/shown"]) == 12


@pytest.mark.parametrize("change", ["updates", "arguments", "attribute"])
def test_an_unknown_lightning_turns_it_off_and_says_so_once(
    change, monkeypatch, lightnings_calls, warned
):
    if change == "updates":
        update = _ResultMetric.update

        def counting_calls(self, value, batch_size):
            self.calls = getattr(self, "calls", 0) + 1
            update(self, value, batch_size)

        monkeypatch.setattr(_ResultMetric, "update", counting_calls)
    elif change == "arguments":
        monkeypatch.setattr(lightning_fast_log, "_LOG_PARAMETERS", ("self", "name", "value"))
    else:
        monkeypatch.setattr(lightning_fast_log.BatchMetrics, "_end_batch", property())
    for _ in range(2):
        seen_in(Logs(), memory := Memory())
    assert (lightnings_calls.count("shown"), len(memory.curves["train/shown"])) == (24, 12)
    assert ["CALLBACKS_FAST_LOG=0" in message for message in warned()] == [True]


def test_a_newer_lightning_gets_the_fast_path(monkeypatch, lightnings_calls):
    monkeypatch.setattr("lightning.__version__", "2.60.0")
    seen_in(Logs(), memory := Memory())
    assert lightnings_calls.count("shown") < len(memory.curves["train/shown"]) == 12


def test_a_repeat_reads_no_tensor_until_a_bar_looks():
    class Shows(Given):
        def training_step(self, batch, batch_idx):
            self.log("shown", self.loss(batch), prog_bar=True, on_epoch=True)
            return self.loss(batch)

    def reads(steps, *suite):
        with counting_reads() as counted:
            trainer_with(*suite).fit(Shows(), given(*range(steps)))
        return len(counted)

    assert reads(30, Memory()) == reads(3, Memory()) < reads(30)


@pytest.mark.parametrize(
    ("value", "options", "error"),
    [
        (torch.ones(2), {}, ValueError),
        ({"a": 1.0}, {}, (ValueError, AttributeError)),
        ("text", {}, ValueError),
        (None, {}, ValueError),
        (torch.ones(()), {"on_epoch": True}, MisconfigurationException),
        (torch.ones(()), {"colour": "red"}, TypeError),
    ],
)
def test_a_late_mistake_gets_lightnings_error(value, options, error):
    class Errs(Given):
        def training_step(self, batch, batch_idx):
            if batch_idx == 3:
                self.log("x", value, **options)
            self.log("x", self.loss(batch))
            return self.loss(batch)

    messages = []
    for suite in ([], [Memory()]):
        with pytest.raises(error) as caught:
            trainer_with(*suite).fit(Errs(), given(*LOSSES))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_values_that_change_their_form_or_are_overwritten():
    class Changes(Logs):
        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            forms = [
                loss,
                loss.double(),
                loss.long(),
                loss > 2,
                loss[None, None],
                1e300,
                np.float32(0.1),
                7,
            ]
            self.log("form", forms[self.global_step // 2 % 8], on_epoch=True)
            self.log("kept", reused := loss.detach().clone())
            reused.zero_()
            return loss

    assert seen_in(Changes(), memory := Memory(), max_epochs=3) == seen_in(Changes(), max_epochs=3)
    assert [value for _, value in memory.curves["train/kept"]] == [*LOSSES] * 3


@pytest.mark.parametrize("seed", range(4))
def test_an_epochs_sums_have_lightnings_bits_whatever_is_logged_and_read_when(seed):
    class Varies(Given):
        def training_step(self, batch, batch_idx):
            draw, loss = random.Random(seed * 100 + self.global_step), self.loss(batch)
            for _ in range(6):
                how = draw.choice(["mean", "mean", "sum", "max"])
                size = draw.choice([3, 3, 7, torch.tensor(5)])
                options = {"on_epoch": True, "reduce_fx": how, "batch_size": size}
                tensors = [loss.detach() * draw.random() for _ in range(2)]
                values = {f"{how}/a": tensors[0], f"{how}/b": tensors[1], f"{how}/c": tensors[0]}
                values |= {f"{how}/{n}": draw.random() for n in range(draw.choice([1, 3]))}
                if draw.random() < 0.5:
                    self.log_dict(values, **options)
                else:
                    self.log(*draw.choice(list(values.items())), **options)
                tensors[0].zero_()
                if draw.random() < 0.2:
                    record = draw.choice(self.trainer._results.result_metrics)
                    look = draw.choice([lambda one: one, copy.copy, lambda one: one.to("cpu")])
                    self.looks.append(describe(look(record).value))
                if draw.random() < 0.2:
                    for value in self.trainer.callback_metrics.values():
                        self.looks.append(describe(value))
            self.log_dict({f"many/{n}": n / 7 + batch_idx for n in range(130)}, on_epoch=True)
            return loss

    def fit(*suite):
        (module := Varies()).looks = []
        seen = seen_in(module, *suite)
        return (
            seen,
            module.looks,
            set(map(type, module.trainer.fit_loop.epoch_loop._results.values())),
        )

    assert fit(Memory()) == fit()


def test_a_log_dict_that_changes_a_tensor_between_two_keys():
    class Doubles(Given):
        def log_dict(self, values):
            for name, value in values.items():
                self.log(name, value.mul_(2))

        def training_step(self, batch, batch_idx):
            self.log_dict(dict.fromkeys("ab", self.loss(batch).detach().clone()))
            return self.loss(batch)

    trainer_with(memory := Memory()).fit(Doubles(), given(*LOSSES))
    assert [value for _, value in memory.curves["train/b"]] == [4 * loss for loss in LOSSES]


def test_checkpoints_early_stopping_and_a_plateau_decide_the_same():
    class Plateaus(Logs):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
            return [optimizer], [{"scheduler": plateau, "monitor": "both", "interval": "step"}]

    def decisions(folder, *suite):
        best = pl.callbacks.ModelCheckpoint(folder, "{epoch}-{val_loss}", "val_loss")
        step = pl.callbacks.ModelCheckpoint(folder, "{step}", "shown", every_n_train_steps=1)
        stopping = pl.callbacks.EarlyStopping("val_loss", patience=2)
        options = {"enable_checkpointing": True, "max_epochs": 6}
        seen = seen_in(module := Plateaus(), *suite, best, step, stopping, **options)
        saved = sorted(path.name for path in Path(folder).iterdir())
        return saved, stopping.stopped_epoch, module.optimizers().param_groups[0]["lr"], seen

    theirs = decisions("theirs")
    assert theirs[1] == 3 and theirs[2] < 0.5
    assert decisions("ours", Memory()) == theirs


def test_a_module_that_overrides_log_gets_every_call():
    class Renames(Logs):
        def log(self, name, value, *flags, **options):
            super().log(f"own_{name}", value, *flags, **options)

    assert seen_in(Renames(), memory := Memory()) == seen_in(Renames())
    assert [value for _, value in memory.curves["train/own_shown"]] == [*LOSSES] * 2


def scaled(original):
    @functools.wraps(original)
    def log(*arguments, **options):
        if isinstance(arguments[-1], torch.Tensor):
            arguments = (*arguments[:-1], arguments[-1] * 100)
        original(*arguments, **options)

    return log


@pytest.mark.parametrize("place", ["instance", "class", "class, mid-fit", "mock, mid-fit"])
def test_a_wrapper_of_log_gets_every_call(place, monkeypatch):
    def fit(*suite):
        class Wrapped(Given):
            def training_step(self, batch, batch_idx):
                if batch_idx == 3 and "mid-fit" in place:
                    Wrapped.log = mock.Mock() if "mock" in place else scaled(Wrapped.log)
                self.log("x", self.loss(batch))
                return self.loss(batch)

        module = Wrapped()
        if place == "instance":
            module.log = scaled(module.log)
        trainer_with(*suite, onlooker := Onlooker()).fit(module, given(*LOSSES))
        return onlooker.seen

    if place == "class":
        monkeypatch.setattr(pl.LightningModule, "log", scaled(pl.LightningModule.log))
    assert fit(memory := Memory()) == fit()
    assert memory.curves["train/x"][-1] == ((3, 4) if "mock" in place else (6, 900))


def test_log_keeps_its_name_and_an_alias_of_it_is_copied():
    class Aliases(Given):
        def training_step(self, batch, batch_idx):
            self.record = self.log
            self.record(self.log.__name__, self.loss(batch), batch_size=np.array(2), on_epoch=True)
            assert (twin := copy.deepcopy(self)).record.__self__ is twin
            return self.loss(batch)

    trainer_with(memory := Memory()).fit(Aliases(), given(1, 2, 3))
    assert memory.curves["train/log_epoch"] == [(3, 2)]


def test_a_look_at_an_epochs_metric_does_not_freeze_it():
    class UpdatesLate(Logs):
        def on_train_epoch_end(self):
            self.mean.update(torch.tensor(100.0))

    class Looks(callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            assert "metric" in logs

    assert seen_in(UpdatesLate(), Memory(), Looks()) == seen_in(UpdatesLate())


def test_a_vector_for_the_bar_gets_lightnings_error_at_once(warned):
    class PerClass(Given):
        def __init__(self):
            super().__init__()
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3, average=None)

        def training_step(self, batch, batch_idx):
            self.accuracy(torch.arange(3), torch.arange(3))
            self.log("accuracy", self.accuracy, prog_bar=True)
            return self.loss(batch)

    with pytest.raises(ValueError, match="does not contain a single element"):
        trainer_with(Memory()).fit(PerClass(), given(*LOSSES))
    assert ["shape (3,)" in message for message in warned()] == [True]


def through_torch(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "copy_of", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch]
)
def test_a_copy_made_mid_fit_is_a_plain_module(copy_of):
    copies = []

    class Copies(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            if batch_idx == 3:
                copies.append(copy_of(module))

    assert seen_in(Logs(), Memory(), Copies()) == seen_in(Logs(), Copies())
    ours, theirs = copies[0], copies[-1]
    assert (vars(ours).keys(), ours.log.__self__) == (vars(theirs).keys(), ours)


@pytest.mark.parametrize("crashes", [False, True])
def test_everything_is_as_it_was_after_the_fit(crashes):
    class Ends(Logs):
        def on_train_epoch_end(self):
            if crashes:
                raise KeyError("mine")

    def left_behind(*suite):
        trainer, module = trainer_with(other := pl.Callback(), *suite), Ends()
        try:
            trainer.fit(module, given(*LOSSES), given(1))
        except KeyError:
            assert crashes
        assert other.log == module.log == pl.LightningModule.log.__get__(module)
        loop = trainer.fit_loop.epoch_loop
        parts = (module, trainer._logger_connector, loop._results, loop.val_loop)
        return [sorted(vars(part)) for part in parts], trainer.progress_bar_metrics

    before = dict(vars(pl.LightningModule))
    assert left_behind(Memory()) == left_behind()
    assert dict(vars(pl.LightningModule)) == before


def test_a_compiled_module_gives_the_same_and_is_not_recompiled():
    class Small(Given):
        def training_step(self, batch, batch_idx):
            loss = self.loss(batch)
            self.log("shown", loss, prog_bar=True)
            self.log("twice", loss * 2, on_epoch=True)
            self.log_dict({"thrice": loss * 3})
            return loss + 1

    def fit(module, *suite):
        trainer_with(*suite, onlooker := Onlooker(), max_epochs=2).fit(module, given(*LOSSES))
        return onlooker.seen

    torch._dynamo.reset()
    counter, memory = CompileCounter(), Memory()
    compiled = torch.compile(Small(), backend=counter)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert fit(compiled, memory) == fit(Small())
    assert counter.frame_count == 4  # One between each two calls.
    assert memory.curves["train/thrice"] == [(n, 3 * loss) for n, loss in enumerate(LOSSES * 2, 1)]


def test_sync_dist_on_two_ranks(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run_script(
        """
        import json, lightning, torch, torchmetrics, callbacks
        from tests.hosts.test_lightning_fast_log import Given, Onlooker, trainer_with

        class Synced(Given):
            def __init__(self):
                super().__init__()
                self.mean = torchmetrics.MeanMetric()

            def training_step(self, batch, batch_idx):
                loss = self.loss(batch.float())
                for how in ("mean", "sum", "max"):
                    self.log(how, loss, True, on_epoch=True, reduce_fx=how, sync_dist=True)
                self.mean(loss)
                self.log("metric", self.mean, on_epoch=True)
                self.log("own", loss)
                if self.global_rank == 0:
                    self.log("first", loss, rank_zero_only=True)
                return loss

            def validation_step(self, batch, batch_idx):
                self.log("val_loss", batch.float().mean(), sync_dist=True)

        def seen(*suite):
            trainer = trainer_with(
                *suite, onlooker := Onlooker(), devices=2, strategy="ddp_fork", max_epochs=2
            )
            Onlooker.teardown = lambda self, trainer, *_, **__: open(
                f"{len(suite)}-{trainer.global_rank}.json", "w"
            ).write(json.dumps(self.seen, default=str))
            data = torch.utils.data.DataLoader(range(8))
            trainer.fit(Synced(), data, data)

        seen()
        seen(callbacks.DatatableCallback())
        """
    )
    for rank in range(2):
        theirs, ours = (json.loads(Path(f"{n}-{rank}.json").read_text()) for n in range(2))
        assert len(theirs) == 12 and ours == theirs
    scalars = callbacks.read_run("runs").scalars().to_pylist()
    assert [row["value"] for row in scalars if row["key"] == "train/sum_epoch"] == [28, 28]
