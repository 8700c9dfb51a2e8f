"""Stored runs are whole, or say that they are not."""

import json
import random
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import callbacks
from callbacks.metrics.recording import sources
from callbacks.runs.tables import writing
from tests.support.datatables import table_curves
from tests.support.loops import Memory, fit_with_logs, running_fit

FILE = Path("runs/one/scalars-000001.arrows")


def slow_fit(steps, keys=1, steps_a_batch=1, **options):
    """Each write is what a second brings. It returns the curves."""
    chance, tables = random.Random(0), callbacks.DatatableCallback(continue_run="one")
    with callbacks.CallbackList([tables, memory := Memory()], **options) as hooks:
        for step in range(1, steps + 1):
            hooks.on_train_batch_end(step, {f"k{n}": chance.random() for n in range(keys)})
            if step % steps_a_batch == 0:
                running_fit(hooks).pipeline.flush()
    return memory.curves


def size():
    return sum(path.stat().st_size for path in FILE.parent.glob("scalars-*"))


def test_a_finished_run_that_is_cut_gives_what_is_sound_and_names_the_rest(warned):
    curve = slow_fit(2000, steps_a_batch=20)["train/k0"]
    FILE.write_bytes(FILE.read_bytes()[: size() // 2])
    found = table_curves()["train/k0"]
    assert found == curve[: len(found)] and len(found) >= 500
    (message,) = warned()
    assert str(FILE) in message and f"lacks steps {len(found) + 1} to 2000" in message
    FILE.unlink()
    assert table_curves() == {}
    assert ["is missing. It held steps 1 to 2000" in message for message in warned()] == [True]


@pytest.mark.parametrize("has_its_record", [True, False])
def test_every_flipped_bit_is_found_and_costs_its_own_batch_alone(has_its_record, warned):
    curves, chance = slow_fit(2000, keys=2, steps_a_batch=250), random.Random(1)
    if not has_its_record:
        Path("runs/one/tables.json").unlink()
    whole = FILE.read_bytes()
    seal = whole.rindex(b"sealed:")
    for at in [*chance.sample(range(len(whole)), 100), *range(0, 900, 9), *range(seal, seal + 51)]:
        damaged = bytearray(whole)
        damaged[at] ^= 1 << chance.randrange(8)
        FILE.write_bytes(damaged)
        found = table_curves("runs/one")
        (message,) = warned()
        first, last = re.search(r"(?:(\d+) to|up to|from) (\d+)", message).groups()
        first, last = (last, 2000) if " on." in message else (first or 1, last)
        lost = range(int(first), int(last) + 1)
        assert len(lost) <= 500
        assert found == {k: [p for p in curve if p[0] not in lost] for k, curve in curves.items()}


def test_damage_to_a_header_does_not_bring_replaced_steps_back(warned):
    with (
        pytest.raises(KeyError),
        callbacks.CallbackList(callbacks.DatatableCallback(name="one")) as hooks,
    ):
        for index in range(5):
            hooks.on_train_batch_end(index, {"k0": 9})
        raise KeyError
    slow_fit(4000, steps_a_batch=2000, step=2)
    later = FILE.with_name("scalars-000002.arrows")
    later.write_bytes(later.read_bytes().replace(b"replaces_from", b"replaces_frog"))
    assert [step for step, _ in table_curves()["train/k0"]] == [*range(1, 4003)]
    assert ["is cut short or damaged" in message for message in warned()] == [True]


@pytest.mark.parametrize("keys", [1, 20])
def test_a_scalar_takes_at_most_16_bytes_at_one_step_a_write(keys, monkeypatch):
    monkeypatch.setattr(writing, "_BATCHES_A_FILE", 1000 if keys == 1 else 100)
    curves = slow_fit(steps := 1000 if keys == 1 else 200, keys)
    assert size() <= 16 * steps * keys and table_curves() == curves
    plain = [pa.ipc.open_stream(path).read_all() for path in FILE.parent.glob("scalars-*")]
    assert sum(map(len, plain)) == steps * keys


def test_a_killed_attempts_file_is_compacted_when_the_run_ends(monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(writing, "compact", lambda path: None)
        curves = slow_fit(100, keys=20)
    record = json.loads((path := Path("runs/one/tables.json")).read_text())
    del record["notes"]["contents"]
    path.write_text(json.dumps(record))
    FILE.write_bytes(FILE.read_bytes() + b"\xff\xff\xff\xff\x10")
    assert size() > 16 * 2000
    slow_fit(0, step=100)
    assert size() < 16 * 2000 and table_curves() == curves


def test_what_a_loss_of_power_has_cut_before_a_checkpoint_is_named(warned):
    with callbacks.CallbackList(callbacks.DatatableCallback("live", continue_run="one")) as hooks:
        for step in range(1, 11):
            hooks.on_train_batch_end(step, {"k0": step})
            running_fit(hooks).pipeline.flush()
        hooks.state_dict()
        running_fit(hooks).pipeline.flush()
        shutil.copytree("live", "runs")
    FILE.write_bytes(FILE.read_bytes()[: size() // 2])
    slow_fit(1, step=10)
    steps = [step for step, _ in table_curves()["train/k0"]]
    assert [f"lacks steps {steps[-2] + 1} to 10" in message for message in warned()] == [True]


def test_two_writers_in_a_store_lose_nothing_and_a_lost_object_is_named(warned, tmp_path):
    url = f"memory://{tmp_path.name}"
    with callbacks.MetricWriter(url) as one, callbacks.MetricWriter(url) as other:
        for step in range(5):
            for key, writer in (("a", one), ("b", other)):
                writer.write_scalars(step, {key: step})
                writer.flush()
        curve = [(step, step) for step in range(5)]
        assert table_curves(f"{url}/train") == {"a": curve, "b": curve}
        (callbacks.read_run(url).path / "scalars-000003.arrows").unlink()
        table_curves(f"{url}/train")
    assert ["Data file number 3 is missing" in message for message in warned()] == [True]


def test_a_copied_folder_is_written_to_and_not_its_original():
    for name in ("first", "copy"):
        with callbacks.MetricWriter("runs", name) as writer:
            writer.write_scalars(0, {name: 1})
        if name == "first":
            shutil.copytree("runs/first", "runs/copy")
    assert [[*table_curves(f"runs/{name}")] for name in ("first", "copy")] == [
        ["first"],
        ["first", "copy"],
    ]


def test_a_key_that_holds_the_step_costs_in_proportion_and_is_named(warned):
    with callbacks.CallbackList(callbacks.DatatableCallback(name="one")) as hooks:
        for step in range(4000):
            hooks.on_train_batch_end(step, {f"loss_{step}": 1})
            if step % 10 == 0:
                running_fit(hooks).pipeline.flush()
    assert size() < 4000 * 30 and len(table_curves()) == 4000
    assert ["of the form 'train/loss_<n>'" in message for message in warned()] == [True]


def test_keys_past_the_limit_are_cut_with_one_warning(monkeypatch, warned):
    monkeypatch.setattr(sources, "MAX_KEYS", 300)
    logs = {f"layer{n}": n for n in range(400)} | {"note": callbacks.Text("a")}
    fit_with_logs([logs] * 2, memory := Memory())
    assert [len(row.values) for row in memory.rows] == [300, 300]
    assert ["300 keys, so 'train/layer300'" in message for message in warned()] == [True]
