"""A fit that is killed and resumed has the losses of one that ran through."""

import multiprocessing
import signal
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
from torch.utils.data import TensorDataset

import callbacks
from callbacks.data import Pipeline
from callbacks.data.lightning import RestorePipeline
from tests.support.loops import Memory, run_script
from tests.support.versions import is_older
from tests.support.warm import run_warm

INPUTS = torch.randn(26, 4, generator=torch.Generator().manual_seed(0))
DATA = TensorDataset(INPUTS, INPUTS.sum(1, keepdim=True))
QUIET = {"logger": False, "enable_model_summary": False, "enable_progress_bar": False}
# Before, it loses count in a resumed epoch, and so evaluates at other steps than without a resume.
COUNTS_RESUMED_BATCHES = not is_older("lightning", "2.5")


def noisy(example, rng):
    return example[0] + torch.from_numpy(rng.standard_normal(4, "float32")), example[1]


def pipeline(**options):
    """Four batches an epoch."""
    return Pipeline(DATA, **{"batch_size": 6, "transforms": noisy, "num_workers": 0, **options})


def net_and_optimizer():
    torch.manual_seed(0)
    net = torch.nn.Linear(4, 1)
    return net, torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.9)


def prepared():
    net, optimizer = net_and_optimizer()
    model = callbacks.Model(net)
    model.prepare(optimizer, torch.nn.MSELoss())
    return model


class Regression(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.optimizer = net_and_optimizer()

    def training_step(self, batch, batch_idx):
        return {"loss": torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])}

    validation_step = training_step

    def configure_optimizers(self):
        return self.optimizer


def model_fit(train, evaluation, extra=(), epochs=3, ckpt_path=None, **options):
    memory = Memory()
    options |= {"callbacks": [memory, *extra], "ckpt_path": ckpt_path, "accelerator": "cpu"}
    prepared().fit(train, evaluation, epochs=epochs, **options)
    return memory.curves


def trainer_fit(train, evaluation, extra=(), epochs=3, ckpt_path=None, **options):
    memory = Memory()
    options |= {"callbacks": [memory, *extra], "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = pl.Trainer(max_epochs=epochs, devices=1, **QUIET | options)
    trainer.fit(Regression(), train, evaluation, ckpt_path=ckpt_path)
    return memory.curves


class SavesEverywhere(pl.Callback):
    """Leaves what a kill could leave: a checkpoint from each moment at which Lightning saves."""

    def __init__(self, steps):
        self.steps, self.saved = steps, {}

    def save(self, moment, trainer):
        if trainer.global_step in self.steps and not trainer.sanity_checking:
            path = f"{moment}-{trainer.global_step}.ckpt"
            self.saved[path] = trainer.global_step
            trainer.save_checkpoint(path)

    def on_train_batch_end(self, trainer, *_):
        self.save("batch", trainer)

    def on_validation_end(self, trainer, _):
        self.save("validation", trainer)

    def on_train_epoch_end(self, trainer, _):
        self.save("epoch", trainer)


def after(step, curve):
    return [point for point in curve if point[0] > step]


@pytest.mark.parametrize("fit", [model_fit, trainer_fit])
@pytest.mark.parametrize("evaluates", [False, True])
@pytest.mark.parametrize(
    ("num_epochs", "options"),
    [
        (1, {}),
        (1, {"max_steps": 12}),
        (None, {"max_steps": 12, "val_check_interval": 4}),
        (None, {"max_steps": 12, "limit_train_batches": 4}),
    ],
    ids=["epochs", "epochs and steps", "endless", "endless in cut epochs"],
)
def test_lightning_resumes_exactly_from_every_kind_of_checkpoint(
    fit, evaluates, num_epochs, options
):
    def run(**more):
        evaluation = pipeline(num_epochs=1, shuffle=False, transforms=()) if evaluates else None
        epochs = 9 if "max_steps" in options else 3
        return fit(pipeline(num_epochs=num_epochs), evaluation, epochs=epochs, **options, **more)

    saver = SavesEverywhere({4, 6})
    whole = run(extra=[saver])
    assert len(whole["train/loss"]) == 12
    assert {"batch-4.ckpt", "batch-6.ckpt"} <= saver.saved.keys()
    for path, step in saver.saved.items():
        rest = run(ckpt_path=path)
        assert rest["train/loss"] == after(step, whole["train/loss"]), path
        if evaluates and COUNTS_RESUMED_BATCHES:
            assert after(step, rest["eval/loss"]) == after(step, whole["eval/loss"]), path


@pytest.mark.parametrize("fit", [model_fit, trainer_fit])
@pytest.mark.parametrize("num_epochs", [1, None])
@pytest.mark.parametrize("stop", [4, 6])
def test_a_fit_that_stopped_at_max_steps_goes_on_with_the_next_batch(fit, num_epochs, stop):
    def run(steps, **more):
        return fit(pipeline(num_epochs=num_epochs), None, epochs=9, max_steps=steps, **more)

    run(stop, extra=[SavesEverywhere({stop})])
    rest = run(12, ckpt_path=f"epoch-{stop}.ckpt")["train/loss"]
    assert rest == after(stop, run(12)["train/loss"])


@pytest.mark.parametrize("fit", [model_fit, trainer_fit])
@pytest.mark.parametrize("options", [{}, {"max_steps": 99}])
def test_a_resume_at_an_epochs_end_keeps_the_epochs_and_a_random_evaluation(fit, options):
    def run(*extra, **more):
        mends = [RestorePipeline()] if fit is trainer_fit and options else []
        data = pipeline(num_epochs=1), pipeline(num_epochs=1)
        return fit(*data, [*extra, *mends], **options, **more)

    whole, rest = run(SavesEverywhere({4})), run(ckpt_path="epoch-4.ckpt")
    for key in ("train/loss", "eval/loss")[: 2 if COUNTS_RESUMED_BATCHES or not options else 1]:
        assert rest[key] == after(4, whole[key])


@pytest.mark.parametrize("moment", ["batch", "epoch"])
def test_a_trainer_that_is_resumed_again_and_again_loses_no_batch(moment):
    def run(*extra, **more):
        curves = trainer_fit(pipeline(num_epochs=1), None, extra, epochs=99, max_steps=14, **more)
        return curves.get("train/loss", [])

    whole, path, step = run(), None, 0
    while step < 14:
        saver = SavesEverywhere(range(step + 1, 15))
        assert run(saver, ckpt_path=path) == whole[step:], path
        path, step = next(saved for saved in saver.saved.items() if moment in saved[0])


def test_a_second_model_fit_takes_new_passes_and_its_checkpoints_resume():
    data = pipeline(num_epochs=1)
    first = model_fit(data, None)["train/loss"]
    second = model_fit(data, None, [SavesEverywhere({4})])["train/loss"]
    rest = model_fit(pipeline(num_epochs=1), None, ckpt_path="epoch-4.ckpt")["train/loss"]
    assert first != second
    assert rest == second[4:]


def test_cut_epochs_without_max_steps_resume_in_model_and_warn_in_a_trainer():
    whole = model_fit(pipeline(), None, [SavesEverywhere({3})], limit_train_batches=3)
    options = {"ckpt_path": "epoch-3.ckpt", "limit_train_batches": 3}
    assert model_fit(pipeline(), None, **options)["train/loss"] == whole["train/loss"][3:]
    trainer_fit(pipeline(), None, [SavesEverywhere({3})], limit_train_batches=3)
    with pytest.warns(UserWarning, match="set Trainer.max_steps"):
        trainer_fit(pipeline(), None, **options)


def hand_written(data, saved=None):
    """Returns the losses, and a checkpoint from after each batch and each epoch."""
    (net, optimizer), memory, checkpoints = net_and_optimizer(), Memory(), []
    hooks = callbacks.CallbackList(memory)
    parts = {"net": net, "optimizer": optimizer, "data": data, "hooks": hooks}
    for name, state in (torch.load(saved, weights_only=True) if saved else {}).items():
        parts[name].load_state_dict(state)

    def save():
        if not saved:
            checkpoints.append((f"{len(checkpoints)}.pt", hooks.loop.step))
            torch.save({name: p.state_dict() for name, p in parts.items()}, checkpoints[-1][0])

    with hooks:
        for _ in range(data.passes_done, 3):
            for i, (x, y) in enumerate(data):
                loss = torch.nn.functional.mse_loss(net(x), y)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                hooks.on_train_batch_end(i, {"loss": loss})
                save()
            save()
    return memory.curves.get("train/loss", []), checkpoints


def test_a_hand_written_loop_resumes_exactly_from_anywhere():
    whole, checkpoints = hand_written(pipeline(num_epochs=1, num_workers=2))
    assert len(checkpoints) == 15
    for path, step in checkpoints:
        assert hand_written(pipeline(num_epochs=1), path)[0] == whole[step:]


def test_every_host_sees_the_same_batches():
    whole = hand_written(pipeline(num_epochs=1))[0]
    assert model_fit(pipeline(num_epochs=1), None)["train/loss"] == whole
    assert trainer_fit(pipeline(num_epochs=1), None)["train/loss"] == whole


def test_a_process_that_is_killed_mid_epoch_resumes_with_other_workers():
    done = run_script(
        """
        import os, signal
        from tests.data.test_hosts import SavesEverywhere, model_fit, pipeline, pl

        class Kills(pl.Callback):
            def on_train_batch_start(self, trainer, *_):
                if trainer.global_step == 7:
                    os.killpg(0, signal.SIGKILL)

        if __name__ == "__main__":
            model_fit(pipeline(num_epochs=1, num_workers=2), None, [SavesEverywhere({6}), Kills()])
        """,
        check=False,
        start_new_session=True,
    )
    assert done.returncode == -signal.SIGKILL, done.stderr
    rest = model_fit(pipeline(num_epochs=1, num_workers=1), None, ckpt_path="batch-6.ckpt")
    assert rest["train/loss"] == model_fit(pipeline(num_epochs=1), None)["train/loss"][6:]


@pytest.mark.parametrize("fit", [model_fit, trainer_fit])
def test_a_fit_that_stops_or_fails_leaves_no_worker(fit):
    class Fails(pl.Callback):
        def on_train_batch_end(self, *_):
            raise OSError("disk full")

    before, data = set(multiprocessing.active_children()), pipeline(num_workers=2)
    fit(data, None, max_steps=2)
    assert set(multiprocessing.active_children()) <= before
    with pytest.raises(OSError, match="disk full") as kept:
        fit(data, None, [Fails()], max_steps=2)
    assert set(multiprocessing.active_children()) <= before, kept


def test_an_endless_fit_is_evaluated_at_its_end():
    curves = model_fit(pipeline(), pipeline(num_epochs=1), epochs=1, max_steps=7)
    assert [step for step, _ in curves["eval/loss"]] == [7]


def test_lightnings_progress_bar_copes_with_an_endless_pipeline():
    curves = trainer_fit(pipeline(), None, max_steps=5, enable_progress_bar=True)
    assert len(curves["train/loss"]) == 5


def test_evaluate_takes_every_example_of_a_pipeline():
    data, model = pipeline(transforms=(), num_epochs=1, batch_drop_remainder=False), prepared()
    next(iter(data))
    assert model.evaluate(data, callbacks=[]) == pytest.approx(model.evaluate(DATA, callbacks=[]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.fit(pipeline(), epochs=2), "max_steps="),
        (lambda model: model.fit(DATA, {"a": pipeline()}), "limit_val_batches="),
        (lambda model: model.evaluate(pipeline(), phase="test"), "limit_test_batches="),
        (lambda model: model.fit(pipeline(batch_size=None)), "single examples"),
    ],
)
def test_model_refuses_a_pipeline_that_it_cannot_run(call, words):
    with pytest.raises(ValueError, match=words):
        call(prepared())


def test_the_example_has_the_same_losses_with_and_without_its_crash():
    example = Path(__file__).parents[2] / "examples/resumable_pipeline.py"
    done = run_warm([example])
    assert done.returncode == 0, done.stderr
    assert "The two curves are identical" in done.stdout
