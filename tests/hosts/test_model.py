import lightning
import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import torchmetrics
from torch.utils.data import TensorDataset

import callbacks
from tests.support.loops import HookLog, Memory

INPUTS = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
TARGETS = (INPUTS[:, 0] + INPUTS[:, 1] ** 2 > 1).long()
DATA = TensorDataset(INPUTS, TARGETS)


def accuracy(outputs, targets):
    return (outputs.argmax(1) == targets).float().mean()


def prepared(metrics=None, lr=0.1):
    torch.manual_seed(0)
    model = callbacks.Model(torch.nn.Linear(4, 2))
    model.prepare(torch.optim.SGD(model.net.parameters(), lr), torch.nn.CrossEntropyLoss(), metrics)
    return model


def test_fit_takes_datasets_and_one_callback_and_trains():
    model, memory = prepared(accuracy), Memory()
    model.fit(DATA, DATA, batch_size=16, epochs=5, callbacks=memory)
    assert [step for step, _ in memory.curves["eval/accuracy"]] == [4, 8, 12, 16, 20]
    assert memory.curves["eval/loss"][-1][1] < memory.curves["eval/loss"][0][1]
    wanted = {"batch_size": 16, "epochs": 5, "optimizer/name": "SGD", "optimizer/lr": 0.1}
    assert wanted.items() <= memory.config.items()


def test_evaluate_returns_the_means_over_all_examples():
    model = prepared([accuracy])
    outputs = model.net(INPUTS)
    loss = torch.nn.functional.cross_entropy(outputs, TARGETS)
    expected = {"loss": loss.item(), "accuracy": accuracy(outputs, TARGETS).item()}
    assert model.evaluate(DATA, batch_size=16, callbacks=[]) == pytest.approx(expected)


def test_a_torchmetrics_object_is_computed_over_each_whole_set():
    metric = torchmetrics.AUROC("multiclass", num_classes=2)
    model, memory = prepared({"auc": metric}, lr=0.0), Memory()
    sets = {"head": TensorDataset(*DATA[:30]), "all": DATA}
    model.fit(DATA, sets, batch_size=25, epochs=2, callbacks=memory, shuffle=False)

    def auc(part):
        return pytest.approx(metric(model.net(INPUTS[part]), TARGETS[part]).item())

    assert memory.curves["eval/head/auc"] == [(2, auc(slice(30))), (4, auc(slice(30)))]
    whole = [(2, auc(slice(50))), (4, auc(slice(50)))]
    assert memory.curves["eval/all/auc"] == memory.curves["train/auc_epoch"] == whole
    assert memory.curves["train/auc"][1] == (2, auc(slice(25, 50)))
    assert model.evaluate(sets, callbacks=[])["head/auc"] == auc(slice(30))


def test_a_metric_collection_keeps_its_names():
    collection = torchmetrics.MetricCollection(
        {"f1": torchmetrics.F1Score("multiclass", num_classes=2)}
    )
    assert prepared(collection).evaluate(DATA, callbacks=[]).keys() == {"loss", "f1"}


def test_a_metric_that_is_no_number_gives_a_warning(warned):
    memory = Memory()
    prepared({"errors": lambda outputs, targets: outputs[:, 0]}).fit(DATA, callbacks=memory)
    assert memory.curves.keys() == {"train/loss", "train/lr"}
    assert ["'errors' was not logged" in message for message in warned()] == [True]


def test_the_test_phase_has_its_own_keys():
    model, memory, log = prepared(accuracy), Memory(), HookLog()
    model.fit(DATA, batch_size=25, callbacks=memory)
    results = model.evaluate(DATA, callbacks=[memory, log], phase="test")
    assert memory.curves["test/loss"] == [(2, pytest.approx(results["loss"]))]
    assert log.arguments("eval_begin") == [
        ({"phase": "test", "steps": 2, "metrics": ["loss", "accuracy"]},)
    ]


def test_trainer_options_reach_lightning():
    model, memory = prepared(), Memory()
    before = torch.nn.utils.parameters_to_vector(model.net.parameters())
    options = {"gradient_clip_val": 0.01, "accumulate_grad_batches": 5, "precision": "bf16-mixed"}
    model.fit(DATA, batch_size=10, callbacks=memory, **options)
    change = torch.nn.utils.parameters_to_vector(model.net.parameters()) - before
    assert change.norm().item() == pytest.approx(0.1 * 0.01, rel=1e-2)
    assert len(memory.curves["train/loss"]) == 1
    assert memory.config["precision"] == "bf16-mixed"


def test_lightnings_own_callbacks_can_stop_save_and_resume():
    memory = Memory()
    stopper = pl.callbacks.EarlyStopping("eval/loss", patience=1)
    saver = pl.callbacks.ModelCheckpoint("saved", "last")
    prepared(lr=0.0).fit(DATA, DATA, batch_size=25, epochs=9, callbacks=[memory, stopper, saver])
    prepared().fit(DATA, batch_size=25, epochs=3, callbacks=memory, ckpt_path="saved/last.ckpt")
    assert [step for step, _ in memory.curves["train/loss"]] == [1, 2, 3, 4, 5, 6]


def test_the_default_prints_progress_and_nothing_of_lightnings(capfd, tmp_path):
    prepared().fit(DATA)
    out, err = capfd.readouterr()
    assert "finished at step 2" in out
    assert err == ""
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_stays_a_keyboard_interrupt():
    class Interrupts(callbacks.Callback):
        def on_update(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepared().fit(DATA, callbacks=Interrupts())


def test_a_net_left_in_eval_mode_is_trained_in_training_mode():
    model, modes = prepared(), []
    model.net.eval().register_forward_hook(lambda net, *_: modes.append(net.training))
    model.fit(DATA, DATA, batch_size=50, epochs=2, callbacks=[])
    assert modes == [True, False, True, False]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: callbacks.Model(len), TypeError, "torch.nn.Module"),
        (lambda: callbacks.Model(torch.nn.Identity()).fit(DATA), RuntimeError, "prepare"),
        (lambda: callbacks.Model(torch.nn.Identity()).evaluate(DATA), RuntimeError, "prepare"),
        (lambda: prepared().prepare("adam", accuracy), TypeError, "torch optimizer"),
        (lambda: prepared().prepare(None, torch.nn.MSELoss), TypeError, r"MSELoss\(\)"),
        (lambda: prepared("accuracy"), TypeError, "function of"),
        (lambda: prepared([accuracy, accuracy]), ValueError, "in a dict"),
        (lambda: prepared().fit(DATA, epochs=0), ValueError, "epochs=0"),
        (lambda: prepared().fit(DATA, max_epochs=2), TypeError, "epochs="),
        (lambda: prepared().fit(DATA, batch_size=0.5), ValueError, "batch_size"),
        (lambda: prepared().fit([]), ValueError, "empty"),
        (lambda: prepared().fit((INPUTS, TARGETS)), TypeError, "TensorDataset"),
        (lambda: prepared().fit([{"x": INPUTS[0]}]), ValueError, "target="),
        (lambda: prepared().fit([INPUTS[0]]), TypeError, r"\(inputs, targets\)"),
        (lambda: prepared().fit(DATA, callbacks=[print]), TypeError, "not a callback"),
        (lambda: prepared().evaluate(DATA, phase="val"), ValueError, "phase"),
    ],
)
def test_bad_input_names_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_max_steps_takes_as_many_epochs_as_it_needs_and_numpy_metrics_count():
    net, memory = torch.nn.Linear(1, 1), Memory()
    data = torch.utils.data.TensorDataset(torch.ones(4, 1), torch.ones(4, 1))
    model = callbacks.Model(net)
    model.prepare(
        torch.optim.SGD(net.parameters(), 0), torch.nn.MSELoss(), lambda *_: np.float32(2)
    )
    stop = lightning.pytorch.callbacks.EarlyStopping("eval/b/metric", patience=9)
    model.fit(data, {"a": data, "b": data}, batch_size=2, callbacks=[memory, stop], max_steps=5)
    assert (len(memory.curves["train/loss"]), stop.best_score) == (5, 2)
    assert model.evaluate(data, callbacks=[])["metric"] == 2
    with pytest.raises(ValueError, match="used up after one epoch"):
        model.fit(iter(data), epochs=2)


def test_whatever_torchmetrics_offers_is_logged():
    kinds, classes = torchmetrics.classification, {"num_classes": 3}
    metrics = [
        torchmetrics.MetricCollection({"f1": kinds.MulticlassF1Score(3)}, prefix="macro_"),
        {
            "recall": kinds.MulticlassRecall(3, average=None),
            "named": torchmetrics.ClasswiseWrapper(
                kinds.MulticlassRecall(3, average=None), ["a", "b", "c"], "r_"
            ),
            "confusion": kinds.MulticlassConfusionMatrix(3),
            "roc": kinds.MulticlassROC(**classes),
            "error": 1 - kinds.MulticlassAccuracy(3, average="micro"),
            "extremes": torchmetrics.MinMaxMetric(kinds.MulticlassAccuracy(3)),
            "spread": torchmetrics.BootStrapper(
                kinds.MulticlassAccuracy(3), 3, sampling_strategy="multinomial"
            ),
        },
    ]
    torch.manual_seed(0)
    inputs, labels, net = torch.randn(12, 2), torch.arange(12) % 3, torch.nn.Linear(2, 3)
    model, data, memory = callbacks.Model(net), list(zip(inputs, labels, strict=True)), Memory()
    model.prepare(torch.optim.SGD(net.parameters(), 0.1), torch.nn.CrossEntropyLoss(), metrics)
    model.fit(data, data, batch_size=6, callbacks=memory, accelerator="cpu")
    results = model.evaluate(data, batch_size=5, callbacks=[], accelerator="cpu")

    confusion = kinds.MulticlassConfusionMatrix(3)(net(inputs), labels)
    for name in ("recall/1", "named/r_b"):
        assert results[name] == pytest.approx(confusion[1, 1].item() / 4)
    assert results["error"] == pytest.approx(1 - confusion.trace().item() / 12)
    for name in ("macro_f1", "recall/2", "named/r_c", "error", "extremes/max", "spread/std"):
        key = name if "/" in name else f"train/{name}"
        assert {f"eval/{name}", key, f"{key}_epoch"} <= memory.curves.keys()
    arrays = {item.key: item.value.data for item in memory.items}
    assert arrays["eval/confusion"].tolist() == confusion.tolist()
    assert {"eval/roc/0/2", "train/confusion_epoch"} <= arrays.keys()


@pytest.mark.parametrize(
    ("forward", "example", "target"),
    [
        (lambda self, x: self.layer(x), {"features": 0, "label": 1}, None),
        (lambda self, a, b: self.layer(a + 0 * b), {"b": 0, "a": 0, "id": 1, "y": 1}, None),
        (lambda self, batch: self.layer(batch["a"]), {"a": 0, "b": 0, "price": 1}, "price"),
    ],
)
def test_batches_may_be_dicts(forward, example, target):
    net = type("Net", (torch.nn.Module,), {"forward": forward})()
    net.layer, columns = torch.nn.Linear(2, 1), (torch.randn(5, 2), torch.randn(5, 1))
    model = callbacks.Model(net)
    model.prepare(loss=torch.nn.MSELoss(), target=target)
    data = [{name: columns[at][row] for name, at in example.items()} for row in range(5)]
    loss = torch.nn.functional.mse_loss(net.layer(columns[0]), columns[1]).item()
    assert model.evaluate(data, 2, [], accelerator="cpu") == {"loss": pytest.approx(loss)}


def test_a_metric_that_is_named_for_one_phase_keeps_its_values_of_the_others_apart():
    metric = torchmetrics.Accuracy("multiclass", num_classes=2)
    model, memory = prepared({"val_acc": metric, "train_f": accuracy}), Memory()
    model.fit(DATA, DATA, batch_size=25, callbacks=memory)
    steps = {key: [step for step, _ in points] for key, points in memory.curves.items()}
    assert steps["eval/acc"] == steps["eval/train_f"] == steps["train/val_acc_epoch"] == [2]
    assert steps["train/val_acc"] == steps["train/f"] == [1, 2]
