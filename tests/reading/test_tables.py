"""Tables of metrics in the shapes that other tools write, and as people save them."""

import csv
import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import callbacks
from callbacks.cli.main import main
from callbacks.reading.formats.tables import reader
from callbacks.reading.key_choice import spellings_of, usual_key
from tests.support.datatables import table_curves
from tests.support.stored_runs import curves_of


def put(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    Path(path).write_text("".join(f"{text}\n" for text in texts))


def found(path="."):
    return {run.name: curves_of(run) for run in callbacks.read_runs(path)}


def notes_of(table):
    return table.schema.metadata[b"notes"].decode()


def test_ultralytics_padded_or_not_is_named_by_its_folder_and_has_its_settings():
    rows = [["epoch", "train/box_loss", "metrics/mAP50(B)"], [1, 2, 0.5], [2, 1, 0.75]]
    put("detect/train/results.csv", *(",".join(f"{cell:>23}" for cell in row) for row in rows))
    put("detect/train2/results.csv", "epoch,time,train/box_loss,metrics/mAP50(B)", "1,9.5,3,0.25")
    for name, seed in (("train", 0), ("train2", 1)):
        put(f"detect/{name}/args.yaml", f"name: {name}", f"seed: {seed}", f"save_dir: x/{name}")
    table = callbacks.compare("detect", best="metrics/mAP50(B)").to_pydict()
    assert (table["run"], table["step"], table["seed"]) == (["train", "train2"], [2, 1], [0, 1])
    assert table["metrics/mAP50(B)"] == [0.75, 0.25]
    assert callbacks.compare("detect", over="seed")["count"].to_pylist() == [2]


def test_detectron2s_json_lines():
    rows = [{"iteration": 19, "total_loss": 2.5}, {"iteration": 39, "total_loss": math.nan}]
    put("out/metrics.json", *rows, {"bbox/AP": 31, "iteration": 40}, '{"iteration": 5, "tot')
    Path("out/metrics.json").write_text(Path("out/metrics.json").read_text().rstrip())
    put("out/config.yaml", "SOLVER:", "  BASE_LR: 0.02")
    put("out/inference/coco_instances_results.json", [{"image_id": 1, "score": 0.5}])
    expected = {"total_loss": [(19, 2.5), (39, math.nan)], "bbox/AP": [(40, 31)]}
    np.testing.assert_equal(found(), {"out": expected})
    assert callbacks.read_run("out").config == {"SOLVER/BASE_LR": 0.02}


def test_words_among_jsons_numbers():
    put(
        "a.jsonl",
        *({"step": n, "x": x} for n, x in enumerate([1, "NaN", "n/a", "-Infinity", None])),
    )
    np.testing.assert_equal(found(), {"a": {"x": [(0, 1), (1, math.nan), (3, -math.inf)]}})


def test_mmengines_evaluations_which_count_epochs_are_put_at_their_iteration():
    rows = []
    for epoch in (1, 2):
        for step in (100 * epoch - 50, 100 * epoch):
            rows.append({"loss": 100 / step, "time": 1, "epoch": epoch, "iter": step, "step": step})
        rows.append({"coco/bbox_mAP": epoch / 4, "time": 3, "step": epoch})
    for name in ("scalars", "20240101_120000"):
        put(f"work_dirs/net/20240101_120000/vis_data/{name}.json", *rows)
    put(
        "work_dirs/net/20240101_120000/vis_data/config.py", "opt = dict(lr=0.1)", "x = open('made')"
    )
    (run,) = callbacks.read_runs(".")
    curves = curves_of(run)
    assert (run.name, run.config) == ("net", {"opt/lr": 0.1, "x": "open('made')"})
    assert curves["coco/bbox_mAP"] == [(100, 0.25), (200, 0.5)]
    assert (len(curves["loss"]), len(curves["time"]), len(curves["val/time"])) == (4, 4, 2)


def test_ray_tunes_trial_is_one_run_with_only_its_metrics():
    config = {"lr": 0.1, "layers": [[16, [4, 4], "a]"], {"b": [1]}]}
    added = {
        "done": False,
        "trial_id": "00001",
        "pid": 7,
        "timesteps_total": None,
        "config": config,
    }
    first = {"loss": 2, "training_iteration": 1, "timestamp": 1_700_000_000, **added}
    put("t/result.json", first, first | {"training_iteration": 2, "loss": 1, "late": {"a": 5}})
    put("t/params.json", {"lr": 0.1})
    header = "loss,done,training_iteration,trial_id,date,timestamp,node_ip,config/lr"
    put(
        "t/progress.csv",
        header,
        "2,False,1,3e481_00000,2023-11-14_22-13-20,1700000000,10.0.0.1,0.1",
    )
    assert found() == {"t": {"loss": [(1, 2), (2, 1)], "late/a": [(2, 5)]}}
    run = callbacks.read_run("t/progress.csv")
    assert (run.config, run.scalars()["time"].to_pylist()) == ({"lr": 0.1}, [1.7e9])
    assert curves_of(run) == {"loss": [(1, 2)]}


def test_charts_from_tensorboards_page_are_curves_named_by_their_files():
    put("run-a-tag-train_loss.csv", "Wall time,Step,Value", "1700000000.5,1,3", "1700000001,2,2")
    put("run-a-tag-val_loss.json", [[1700000002, 2, 2.5]])
    put("run-b_validation-tag-epoch_loss.csv", "Wall time,Step,Value", "1700000003,0,1")
    expected = {
        "a": {"train_loss": [(1, 3), (2, 2)], "val_loss": [(2, 2.5)]},
        "b": {"validation/epoch_loss": [(0, 1)]},
    }
    assert found() == found(sorted(Path().glob("run-*"))) == expected
    alone = callbacks.read_run("run-a-tag-train_loss.csv")
    assert (alone.name, alone.scalars()["time"].to_pylist()) == ("a", [1700000000.5, 1700000001])
    assert table_curves("run-a") == expected["a"]


def test_charts_from_wandbs_page_give_each_run():
    def chart(path, axis, key, *rows):
        ends = ("", "__MIN", "__MAX")
        names = [
            f"{run} - {k}{e}" for run in ("red-1", "a - b") for k in ("_step", key) for e in ends
        ]
        with open(path, "w") as file:
            rows = [[step, *(c for v in own for c in (9, 9, 9, v, v, v))] for step, *own in rows]
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows([[axis, *names], *rows])

    chart("wandb_export_1.csv", "Step", "loss", (0, 3, 4), (1, 2, ""))
    chart("wandb_export_2.csv", "trainer/global_step", "acc", (1, 0.5, 0.25))
    assert found() == {
        "red-1": {"loss": [(0, 3), (1, 2)], "acc": [(1, 0.5)]},
        "a - b": {"loss": [(0, 4)], "acc": [(1, 0.25)]},
    }
    assert table_curves("wandb_export_1.csv/red-1") == {"loss": [(0, 3), (1, 2)]}
    chart("minutes.csv", "Relative Time (Process)", "loss", (0.5, 3, 4))
    with pytest.raises(ValueError, match="Download the chart over its steps"):
        table_curves("minutes.csv/red-1")


BOTH_PHASES = {"train/loss": [(0, 4), (1, 2)], "val/loss": [(0, 5), (1, 3)]}


@pytest.mark.parametrize(
    "files",
    [
        {"log.csv": "epoch,phase,loss 0,train,4 0,val,5 1,train,2 1,val,3"},
        {"log.csv": "step,tag,value 0,train/loss,4 1,train/loss,2 0,val/loss,5 1,val/loss,3"},
        {"train.csv": "epoch,loss 0,4 1,2", "val.csv": "epoch,loss 0,5 1,3"},
        {"train_log.csv": "epoch,loss 0,4 1,2", "val_metrics.csv": "epoch,loss 0,5 1,3"},
        {"metrics.csv": "epoch,train/loss 0,4 1,2", "val_metrics.csv": "epoch,loss 0,5 1,3"},
        {"log.csv": "epoch,on,loss 0,train,4 0,val,5 1,train,2 1,val,3"},
        {"log.tsv": "#iter\ttrain/loss\tval/loss 0\t4\ttensor(5.) 1\t2\ttensor(3.,grad_fn=<A>)"},
        {"log.json": '[{"epoch":0,"train":{"loss":4},"val":{"loss":5}}, {"epoch":1,"train":{"loss":2},"val":{"loss":3}}]'},  # noqa: E501
        {"log.jsonl": '{"lr":1} {"step":0,"train/loss":4} {"epoch":0,"val/loss":5} {"step":1,"train/loss":2,"val/loss":3}'},  # noqa: E501
    ],
)  # fmt: skip
def test_hand_written_shapes(files, warned):
    for name, content in files.items():
        put(f"a/{name}", *content.split(" "))
    assert (found(), warned()) == ({"a": BOTH_PHASES}, [])


def test_settings_come_from_the_file_beside_each_log():
    for lr, path in enumerate(["a.json", "b_config.yaml", "c/.hydra/config.yaml", "d/any.yml"]):
        put(path, {"lr": lr})
    for path in ("a.csv", "b.csv", "c/log.csv", "d/log.csv"):
        put(path, "step,x", "1,1")
    put("e.json", {"step": 1, "x": 1}, {"step": 2, "x": 1})
    settings = {run.name: run.config.get("lr") for run in callbacks.read_runs(".")}
    assert settings == {"a": 0, "b": 1, "c": 2, "d": 3, "e": None}


def test_kerass_history_as_pandas_saves_it():
    put("wide.csv", ",loss,val_loss", "0,4,5", "1,2,3")
    assert found() == {"wide": {"loss": [(0, 4), (1, 2)], "val_loss": [(0, 5), (1, 3)]}}


ROWS = [
    ["epoch", "loss", "step", "val,x"],
    [0, 1.5, 9, ""],
    [1, "nan", 19, ""],
    [1, "", 1900, 1e-9],
]


def save(rows=ROWS, encoding="utf-8", above="", **dialect):
    with open("metrics.csv", "w", encoding=encoding, newline="") as file:
        file.write(above)
        csv.writer(file, **dialect).writerows(rows)


def beside(*cells):
    return {"rows": [[*row, cell] for row, cell in zip(ROWS, cells, strict=True)]}


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-8-sig"},
        {"delimiter": ";"},
        {"delimiter": ";", "above": "sep=;\r\n"},
        {"delimiter": "\t", "lineterminator": "\r"},
        {"above": 'My "runs, by epoch\n\n'},
        {"above": "# epoch, loss\n# lr=0.1\n"},
        {"rows": [["Epoch", "loss", "STEP", "val,x"], ["  "], *ROWS[1:]]},
        {"rows": [*ROWS[:2], ROWS[0], ["# resumed"], *ROWS[2:]]},
        {"quoting": csv.QUOTE_ALL},
        {"rows": [ROWS[0], *ROWS[:0:-1], [""] * 4]},
        {"rows": [[*row, "", ""] for row in ROWS]},
        {"rows": [*ROWS[:3], [1.0, " ", "1900.00", " 1.00E-09"]]},
        {"rows": [*ROWS[:3], [1, "n/a", "1,900", 1e-9]]},
        {
            "rows": [ROWS[0], [0, "1,5", 9, ""], ROWS[2], [1, "", "1.900", "1,0E-09"]],
            "delimiter": ";",
        },
        {"rows": [ROWS[0], [0, "150%", 9, "-"], *ROWS[2:]]},
        {"rows": [ROWS[0], [0, "1,5", 9, ""], ROWS[2], [1, "", 1900, "1.0e-9"]], "delimiter": ";"},
        beside("note", "first", "2", "so, so"),
        beside("date", "2024-01-02 03:04", "02.01.2024", "1/2/24"),
        beside("Date", 45352.5, 45353, 45354),
        beside("done", False, False, True),
    ],
)
def test_a_csv_as_people_save_it_gives_the_same(saved, warned):
    save(**saved)
    expected = {"loss": [(9, 1.5), (19, math.nan)], "val,x": [(1900, 1e-9)]}
    np.testing.assert_equal(list(found().values()), [expected])
    assert warned() == []


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ({"encoding": "utf-16"}, "CSV UTF-8"),
        ({"encoding": "cp1252", **beside("note", "é", "", "")}, "CSV UTF-8"),
        ({"rows": [["loss", "lr"], [1, 2]]}, "no column step"),
        ({"rows": [*ROWS, [2, "1,5", 2000, ""]], "delimiter": ";"}, "'1,5' for loss in row 5"),
        ({"rows": [["step", "a", "b", "n"], [1, "0,5", 0.5, "1.234"]]}, "'1.234' for n in row 2"),
        ({"rows": [["step", "tokens"], [1, "1,234"]]}, "'1,234' for tokens in row 2"),
        ({"rows": [*ROWS, [2, 1, "2.029", ""]]}, "'2.029' for step in row 5"),
        ({"rows": [*ROWS, [2, "#NAME?", 2000, ""]]}, "'#NAME\\?' for loss"),
        ({"rows": [*ROWS[:2], [1, 2], ROWS[3]]}, "Expected 4 columns"),
    ],
)
def test_or_else_a_message_that_names_the_cause(saved, words):
    save(**saved)
    with pytest.raises(ValueError, match=words):
        table_curves(".")


def test_what_is_left_out_of_a_table_is_named(warned):
    put("a.csv", "step,loss,memory", "1,2,3.5G", ",4,3.6G")
    assert table_curves("a.csv") == {"loss": [(1, 2)]}
    rows, column = warned()
    assert "1 row with no step" in rows and "'memory'" in column


def test_a_ranking_names_the_runs_that_it_lacks(warned, capsys):
    put("runs/good.csv", "epoch,val_loss", "0,2")
    put("runs/unranked.csv", "epoch,loss", "0,1")
    put("runs/stepless.csv", "loss,val_loss", "1,1")
    put("runs/labels.csv", "file,label", "a.png,1")
    put("runs/notes.txt", "epoch, loss and the rest", "are in the tables.", "")
    Path("runs/wide.csv").write_text("epoch,val_loss\n0,1\n", "utf-16")
    assert main(["export", "runs/good.csv", "-o", "runs/metrics.csv"]) == 0
    table = callbacks.compare("runs", best="val_loss")
    assert table["run"].to_pylist() == ["good", "unranked"]
    assert "1 of the runs had no finite val_loss: unranked." in notes_of(table)
    lacks = "It lacks 2 runs that could not be read: runs/stepless.csv, runs/wide.csv."
    assert lacks in notes_of(table)
    assert [message.split()[2] for message in warned()] == ["runs/stepless.csv", "runs/wide.csv"]
    assert (main(["compare", "runs"]), lacks in capsys.readouterr().out) == (1, True)


@given(
    st.lists(st.integers(2, 4), min_size=1, max_size=4),
    st.integers(0, 1),
    st.booleans(),
    st.sampled_from([8, 30, 10**6]),
)
def test_appended_fits_keep_each_value_however_the_file_is_cut(lengths, first, is_json, at_once):
    epochs = [first + epoch for length in lengths for epoch in range(length)]
    rows = [{"epoch": e, "x": n} if is_json else f"{e},{n}" for n, e in enumerate(epochs)]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BYTES_AT_ONCE", at_once)
        put(f"{folder}/a.log", *["epoch,x"] * (not is_json), *rows)
        assert table_curves(folder) == {"x": [(first + n, n) for n in range(len(epochs))]}


def test_fits_of_one_epoch_count_on_and_a_resume_replaces(monkeypatch):
    put("a.csv", "epoch,x", "0,5", "0,6", "0,7")
    assert table_curves("a.csv") == {"x": [(0, 5), (1, 6), (2, 7)]}
    monkeypatch.setattr(reader, "BYTES_AT_ONCE", 20)
    put("b.csv", "step,x", *(f"{step},{step}" for step in range(50)), "30,-1")
    assert table_curves("b.csv") == {"x": [*((step, step) for step in range(30)), (30, -1)]}


@pytest.mark.parametrize(
    "key",
    [
        "validation/epoch_loss",
        "epoch/val_loss",
        "Loss/val",
        "ray/tune/val_loss",
        "val_loss_epoch",
        "Validation Loss",
    ],
)
def test_a_key_is_found_in_any_loggers_spelling(key):
    put("a.csv", f"step,{key},loss", "1,2,3")
    assert callbacks.compare(".", best="val_loss").column_names[3] == key
    assert {"val_loss", "eval/loss", key.lower()} <= set(spellings_of(key))
    assert {usual_key(name) for name in spellings_of(key)} == {"eval/loss"}


@pytest.mark.parametrize("at_once", [30, 10**6])
@pytest.mark.parametrize("is_interleaved", [False, True])
@pytest.mark.parametrize("is_json", [False, True])
def test_a_table_of_several_runs_is_split(is_json, is_interleaved, at_once, monkeypatch, warned):
    monkeypatch.setattr(reader, "BYTES_AT_ONCE", at_once)
    runs = [(name, lr, seed) for name in ("sgd", "adam") for lr in (1, 2) for seed in (0, 1)]
    cells = [(*run, epoch, f"day {n}{epoch}") for n, run in enumerate(runs) for epoch in (0, 1)]
    cells.sort(key=lambda row: row[3] * is_interleaved)
    columns = ("optimizer", "lr", "seed", "epoch", "at", "loss")
    rows = [(*row, len(row[0]) * row[1] + row[2] - row[3] / 2) for row in cells]
    if is_json:
        put("all.log", *(dict(zip(columns, row, strict=True)) for row in rows))
    else:
        put("all.log", *(",".join(map(str, row)) for row in [columns, *rows]))
    table = callbacks.compare(".", best="loss", over="seed").to_pydict()
    assert (table["optimizer"], table["lr"]) == (["sgd", "adam"] * 2, [1, 1, 2, 2])
    assert (table["loss"], table["count"], warned()) == ([3, 4, 6, 8], [2] * 4, [])
    assert table_curves("all.log/optimizer=adam,lr=2,seed=1") == {"loss": [(0, 9), (1, 8.5)]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("seed,step,x 0,1,1 1,1,2", {"seed=0": [(1, 1)], "seed=1": [(1, 2)]}),
        ("run,step,x a,0,1 b,0,2 c,5,3", {"a": [(0, 1)], "b": [(0, 2)], "c": [(5, 3)]}),
        ("model,epochs,x a,10,1 b/c,20,2", {"a": [(10, 1)], "b_c": [(20, 2)]}),
        ("seed,step,x 0,1,1 seed,step,x 1,1,2", {"seed=0": [(1, 1)], "seed=1": [(1, 2)]}),
        ("Name,epoch,x a,9,1 b,4,2", {"a": [(9, 1)], "b": [(4, 2)]}),
        ("run_id,step,x a,0,1 a,1,2 b,1,3", {"all": [(0, 1), (1, 3)]}),
        ("name,step,x first,0,1 second,1,2", {"all": [(0, 1), (1, 2)]}),
        ("at,epoch,x 1h,0,1 2:00,1,2 3h,0,3 4h,1,4", {"all": [(0, 1), (1, 2), (2, 3), (3, 4)]}),
    ],
)
def test_only_rows_of_different_runs_are_split(content, expected):
    put("all.csv", *content.split(" "))
    assert {name: curves["x"] for name, curves in found().items()} == expected


@pytest.mark.parametrize("column", ["step", "batch"])
def test_steps_that_begin_again_with_each_epoch_are_one_fit(column):
    put("a.csv", f"epoch,{column},loss", *(f"{n // 3},{n % 3},{n}" for n in range(9)))
    assert found() == {"a": {"loss": [(n, n) for n in range(9)]}}
    assert "fits" not in notes_of(callbacks.compare("."))


def test_mmcvs_evaluations_are_at_the_end_of_their_epoch():
    rows = [{"seed": 0}]
    for epoch in (1, 2):
        rows += [{"mode": "train", "epoch": epoch, "iter": n, "loss": 1} for n in (50, 100)]
        rows.append({"mode": "val", "epoch": epoch, "iter": 25, "mAP": epoch})
    put("a.log.json", *rows)
    assert table_curves(".")["val/mAP"] == [(100, 1), (200, 2)]


@pytest.mark.parametrize("indent", [None, 2])
def test_kerass_history_as_json(indent, warned):
    put("a/history.json", json.dumps({"loss": [4, 2], "val_loss": [5, 3]}, indent=indent))
    put("a/train_config.json", json.dumps({"layers": [4, 2], "loss": "mse"}, indent=indent))
    put("b/history.json", json.dumps({"loss": [4, 2], "val_loss": [5]}, indent=indent))
    assert found() == {"a": {"loss": [(0, 4), (1, 2)], "val_loss": [(0, 5), (1, 3)]}}
    put("c_history.json", json.dumps({"loss": [4, 2]}, indent=indent))
    assert callbacks.read_run("c_history.json").config == {}
    assert "lists differ in length" in "".join(warned())


def test_data_and_predictions_are_no_runs_and_warnings_are_few(warned):
    put("runs/a/summary.csv", "epoch,loss", "0,2")
    put("runs/a/val_predictions.csv", "epoch,id,loss", "0,1,0.5", "0,2,0.1")
    put("data/sim/payments.csv", "step,amount", "1,5", "2,6")
    put("data/stats.csv", "column,mean", "a,1")
    put("data/b/progress.csv", "step,x", "1,5")
    assert (sorted(found()), warned()) == (["a", "b"], [])
    assert list(found("data/sim")) == ["payments"]
    for number in range(20):
        put(f"evals/{number:02}/results.csv", "task,acc", "a,1")
    assert sorted(found()) == ["a", "b"]
    assert len(messages := warned()) == 6 and "evals/19/results.csv" in messages[-1]


def test_a_note_calls_a_run_as_the_table_does():
    put("a/v0/log.csv", "epoch,loss", "0,1", "0,2")
    put("b/v0/log.csv", "epoch,loss", "0,1")
    assert "a/v0 begins 2 times" in notes_of(callbacks.compare("."))
