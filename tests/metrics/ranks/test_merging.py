"""Real processes: one run, whose values are those of all ranks."""

import json
import re
from pathlib import Path

import pytest

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import run_script
from tests.support.ranks import PRELUDE, run_ranks, torchrun
from tests.support.regression import assert_same_curves, batches, expected_curves
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run

IMPATIENT = f"{PRELUDE}\ncallbacks.metrics.ranks.merger.LATE_SECONDS = 3\n"


def test_values_are_merged_by_key_and_step_with_their_weights_and_reductions():
    outputs = run_ranks(
        """
        suite = [tables, callbacks.TensorBoardCallback(), callbacks.WandbCallback(mode="offline")]
        with callbacks.CallbackList(suite) as hooks:
            for how in ("sum", "min", "max", "last"):
                callbacks.log({how: 2**60 + RANK}, reduce=how)
            logs = {"a": 1, "b": 100} if RANK else {"b": 100, "a": 1}
            logs |= {"loss": torch.tensor(1.0 + 2 * RANK), f"only_{RANK}": 5 + RANK}
            logs |= {"everywhere": callbacks.Text("x")}
            logs |= {"lost": callbacks.Text("y")} if RANK else {}
            hooks.on_train_batch_end(0, logs)
            time.sleep(2.5 * RANK)
            for name in "xy"[:: 1 - 2 * RANK]:
                evaluate(hooks, [{"loss": RANK, "batch_size": 3 if RANK else 10}], name=name)
            hooks.on_epoch_end(0, {"loss": RANK})
            hooks.on_train_batch_end(1, None if RANK else {"loss": 7})
            if RANK == 0:
                evaluate(hooks, result={"alone": 9})
            dist.destroy_process_group()
        """
    )
    at_1 = {"train/loss": 2, "train/a": 1, "train/b": 100, "train/only_0": 5, "train/only_1": 6}
    at_1 |= {"eval/x/loss": 3 / 13, "eval/y/loss": 3 / 13, "train/loss_epoch": 0.5}
    exact = {"sum": 2**61 + 1, "min": 2**60, "max": 2**60 + 1, "last": 2**60}
    at_1 |= {f"train/{how}": value for how, value in exact.items()}
    expected = {key: [(1, value)] for key, value in at_1.items()}
    expected["train/loss"].append((2, 7))
    expected["eval/alone"] = [(2, 9)]
    assert_same_curves(read_scalars(), expected)
    curves = wandb_run().curves
    assert {key: curves[key] for key in expected} == expected
    assert len(list(Path("runs").glob("*/events.out.tfevents.1*"))) == 1
    assert re.findall("LoggingWarning: (.*?), and", "".join(outputs)) == [
        "'train/lost' was not logged: only rank 1 had it"
    ]


HOSTS = """
import os, sys, time, torch, callbacks
from torch.utils.data import TensorDataset
from torch.nn.functional import mse_loss
from tests.support.regression import *

def main(host, world):
    # The ranks take turns, so each global batch of eight is the same for any number of them.
    data, held_out = (TensorDataset(*map(torch.cat, zip(*batches([8] * n, n)))) for n in (3, 1))
    net, suite, size = new_net(), [callbacks.DatatableCallback()], 8 // world
    optimizer = torch.optim.SGD(net.parameters(), LR)
    if host == "accelerate":
        import accelerate

        accelerator = accelerate.Accelerator(cpu=True)
        loaders = (torch.utils.data.DataLoader(part, size) for part in (data, held_out))
        net, optimizer, *loaders = accelerator.prepare(net, optimizer, *loaders)
        with callbacks.CallbackList(suite, model=net, optimizer=optimizer) as hooks:
            HandWritten().train(hooks, net, optimizer, *loaders, 2, 1, accelerator.backward)
    elif host == "transformers":
        import transformers
        from tests.support.other_hosts import Regressor

        arguments = transformers.TrainingArguments(
            "out", num_train_epochs=2, optim="sgd", learning_rate=LR, lr_scheduler_type="constant",
            max_grad_norm=0, eval_strategy="epoch", save_strategy="no", use_cpu=True,
            per_device_train_batch_size=size, per_device_eval_batch_size=size, ddp_backend="gloo",
            train_sampling_strategy="sequential",
        )
        data, held_out = ([{"x": x, "labels": y} for x, y in part] for part in (data, held_out))

        class LateAtTheEnd(transformers.TrainerCallback):
            def on_log(self, args, state, control, logs, **_):
                if "train_runtime" in logs:
                    time.sleep(1.5 * state.is_world_process_zero)  # The other rank's come first.
                    callbacks.log({"rank": args.process_index})

        suite.insert(0, LateAtTheEnd())
        transformers.Trainer(
            Regressor(net), arguments, None, data, held_out, callbacks=suite
        ).train()
    else:
        model = callbacks.Model(net)
        model.prepare(optimizer, mse_loss, mae)
        options = {"strategy": host, "devices": world, "accelerator": "cpu"}
        loader = callbacks.data.Pipeline(
            data, batch_size=8, shuffle=False, num_epochs=1, num_workers=0
        )
        model.fit(loader, held_out, size, 2, suite, **options)

if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
"""


@pytest.mark.parametrize(
    ("host", "world_size"),
    [("accelerate", 4), ("transformers", 2), ("ddp", 2), ("ddp_spawn", 2)],
)
def test_the_merged_curves_are_those_of_one_process(host, world_size, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    if host.startswith("ddp"):
        assert "LoggingWarning" not in run_script(HOSTS, host, str(world_size)).stderr
    else:
        torchrun(HOSTS, world_size, host, str(world_size))
    expected, found = expected_curves(batches([8] * 3, 3), batches([8], 1), 2, 1), table_curves()
    expected |= {"train/rank": [(6, 0.5)]} if host == "transformers" else {}
    assert_same_curves({key: found[key] for key in expected}, expected)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_model_evaluate_counts_each_example_once(strategy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    source = """
        import json, sys, torch, callbacks

        if __name__ == "__main__":
            data = torch.utils.data.TensorDataset(torch.zeros(5), torch.tensor([10.0, 0, 0, 0, 0]))
            model = callbacks.Model(torch.nn.PReLU())
            model.prepare(loss=torch.nn.L1Loss())
            options = {"strategy": sys.argv[1], "devices": 2, "accelerator": "cpu"}
            print(json.dumps(model.evaluate(data, 2, callbacks.DatatableCallback(), **options)))
        """
    printed = re.findall("{.*?}", run_script(source, strategy).stdout)
    assert {json.loads(line)["loss"] for line in printed} == {2}
    assert table_curves() == {"eval/loss": [(0, 2)]}


@pytest.mark.parametrize("fault", ["late", "dead", "absent"])
def test_a_rank_that_is_late_or_dead_is_left_out_and_hangs_nobody(fault):
    first, _ = run_ranks(
        """
        from tests.support.datatables import table_curves
        from tests.support.loops import eventually

        def written(step):
            eventually(lambda: len(table_curves().get("train/loss", ())) >= step)

        fault = sys.argv[1]
        with callbacks.CallbackList([] if RANK and fault == "absent" else tables) as hooks:
            dist.barrier()
            for step in (1, 2, 3):
                if RANK and step == 2:
                    written(1)
                    os._exit(0) if fault == "dead" else written(2)
                if RANK == 0 and step == 3:
                    written(2)
                    eventually(lambda: fault != "late" or os.path.exists("back"))
                hooks.on_train_batch_end(step, {"loss": RANK})
        open("back", "w").close()
        """,
        2,
        fault,
        prelude=IMPATIENT,
    )
    merged = {"late": [0.5, 0, 0.5], "dead": [0.5, 0, 0], "absent": [0, 0, 0]}[fault]
    assert [value for _, value in table_curves()["train/loss"]] == merged
    assert first.count("Rank 1 is late, dead or has no callbacks") == 1


def test_ranks_can_be_kept_apart(monkeypatch):
    monkeypatch.setenv("CALLBACKS_RANKS", "apart")
    outputs = run_ranks(
        """
        with callbacks.CallbackList(tables) as hooks:
            hooks.on_train_batch_end(0, {"loss": RANK})
        """
    )
    assert (table_curves(), "LoggingWarning" in str(outputs)) == ({"train/loss": [(1, 0)]}, False)


def test_a_failure_and_an_alert_on_another_rank_are_reported_with_the_rank():
    run_ranks(
        """
        suite = [tables, callbacks.Alerts(), callbacks.FailureReport()]
        with callbacks.CallbackList(suite) as hooks:
            hooks.on_train_batch_end(0, {"loss": float("nan") if RANK else 1})
            1 / (1 - RANK)
        """,
        codes=[0, 1],
    )
    run = callbacks.read_run("runs/run")
    assert [item.value.text for item in run.items()] == [
        "train/loss is nan at step 1 on rank 1.",
        "Rank 1 failed at step 1 (ZeroDivisionError: division by zero).",
    ]
    assert "1 / (1 - RANK)" in (run.path / "artifacts/failure-rank1.txt").read_text()
    assert run.status == "failed"


def test_self_log_keeps_its_weights_and_reductions_across_ranks():
    run_ranks(
        """
        import lightning
        from tests.support.hosts import QUIET

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch, batch_idx):
                for sync in (False, True):
                    options = {"sync_dist": sync, "on_epoch": True, "batch_size": len(batch)}
                    self.log(f"mean_{sync}", batch.mean(), on_step=False, **options)
                    self.log(f"sum_{sync}", float(len(batch)), reduce_fx="sum", **options)
                    self.log(f"max_{sync}", batch.max(), reduce_fx="max", **options)
                return self.weight * 0

            validation_step = training_step

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0)

        class Batches:
            def __iter__(self):
                yield torch.ones(3) if RANK else torch.zeros(10)

        trainer = lightning.Trainer(callbacks=[tables], devices=2, max_epochs=1, **QUIET)
        trainer.fit(Module(), Batches(), Batches())
        """
    )
    curves = table_curves()
    for sync in (False, True):
        for how, value in {"mean": pytest.approx(3 / 13), "sum": 13, "max": 1}.items():
            assert curves[f"eval/{how}_{sync}"] == [(1, value)]
            assert curves[f"train/{how}_{sync}_epoch"] == [(1, value)]
        assert curves[f"train/sum_{sync}"] == [(1, 13)]


def test_model_fit_under_a_launcher_is_one_job():
    source = HOSTS.replace('"strategy": host, "devices": world, ', "")
    torchrun(source, 2, "launched", "2")
    expected, found = expected_curves(batches([8] * 3, 3), batches([8], 1), 2, 1), table_curves()
    assert_same_curves({key: found[key] for key in expected}, expected)


def test_ranks_that_count_from_other_steps_are_lined_up_and_any_may_be_preempted():
    first, _ = run_ranks(
        """
        import signal

        hooks = callbacks.CallbackList(tables, step=0 if RANK else 5)
        signal.signal(signal.SIGTERM, lambda *_: None)
        with hooks:
            hooks.on_train_batch_end(0, {"loss": RANK})
            evaluate(hooks, [{"loss": RANK}])
            if RANK:
                signal.raise_signal(signal.SIGTERM)
                torch.save(hooks.state_dict(), "state.pt")
        dist.barrier()
        callbacks.CallbackList().load_state_dict(torch.load("state.pt"))
        """
    )
    assert table_curves() == {"train/loss": [(6, 0.5)], "eval/loss": [(6, 0.5)]}
    assert callbacks.read_run("runs").status == "preempted"
    assert "Rank 1 began at step 0 and rank 0 at step 5" in first
    assert "state was saved on rank 1" in first
