"""What the charts draw, read back in a real browser."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import Keys

import callbacks
from tests.support.loops import evaluate, fit_with_losses, running_fit
from tests.support.stored_runs import store

LOSS = "train/loss"


def assert_had(points, values, tolerance=0.01):
    """Each is the value of its step, where steps count from 1."""
    steps = np.rint(points[:, 0]).astype(int)
    assert len(points) and np.allclose(points[:, 0], steps, atol=0.01)
    assert np.allclose(points[:, 1], np.asarray(values)[steps - 1], atol=tolerance)


def test_a_one_step_spike_in_a_million_steps_is_drawn_as_it_was_at_every_zoom(page):
    losses = np.random.default_rng(0).uniform(1, 2, 1_000_000)
    losses[[654_320, 700_000]] = 900, math.nan
    store("long", {LOSS: losses}, seed=0), store("flat", {LOSS: losses * 0}, seed=1)
    store("empty", {})
    page.report()
    chart = page.chart(LOSS)
    line = chart.points("long")
    top = line[:, 1].argmax()
    assert line[top] == pytest.approx((654_321, 900), rel=1e-5)
    assert np.ptp(line[top - 1 : top + 2, 0]) <= chart.x.per_pixel
    assert chart.marks("long", "bad") == pytest.approx([700_001], abs=3)

    for control, key in (("#smoothing", Keys.ARROW_RIGHT), ("#bands", Keys.SPACE)):
        page.type(control, key)
        page.mouse(page.spot(LOSS, 654_321, 900))
        assert page.tooltip() == ["step 654,321", "long", "900"]
    page.plot(LOSS).send_keys("+" * 9)
    chart = page.chart(LOSS)
    (spike,) = (piece for piece in chart.pieces("long") if piece[:, 1].max() > 2.1)
    assert np.rint(spike[:, 0]).tolist() == [654_320, 654_321, 654_322]
    assert all(np.allclose(np.diff(piece[:, 0]), 1, atol=0.02) for piece in chart.pieces("long"))
    assert_had(chart.points("long", part="dots"), losses)
    assert not chart.pieces("flat, long", "band") and "lacks points between" in chart.note


def test_evaluations_inside_epochs_are_drawn_where_they_were(page):
    history = [{"step": 4 * n, "epoch": 0.4 * n, "eval_loss": 4 - n} for n in (1, 2, 3)]
    Path("runs/trainer").mkdir(parents=True)
    Path("runs/trainer/trainer_state.json").write_text(json.dumps({"log_history": history}))
    Path("runs/table.csv").write_text("step,epoch,val_loss\n4,0.4,3\n8,0.8,2\n12,1.2,1\n")
    with callbacks.CallbackList(callbacks.DatatableCallback(name="ours")) as hooks:
        for epoch, batches in enumerate((10, 3)):
            hooks.on_epoch_begin(epoch)
            for index in range(batches):
                hooks.on_train_batch_end(index, {"loss": 1})
                if (step := 10 * epoch + index + 1) % 4 == 0:
                    evaluate(hooks, result={"loss": step})
            if epoch == 0:
                hooks.on_epoch_end(epoch)
    with callbacks.SummaryWriter("runs/lightning") as writer:  # It counts steps from 0.
        for step in range(13):
            writer.add_scalar("epoch", step // 10, step)
            if step % 4 == 3:
                writer.add_scalar("val_loss", step, step)
    # One epoch that never ended could be of any length.
    store("unknown", {"eval/loss": {4: 1, 8: 2}})
    page.report()
    page.choose_axis("epochs")
    chart = page.chart("eval/loss")
    for name in ("trainer", "table", "ours", "lightning"):
        assert chart.points(name)[:, 0] == pytest.approx([0.4, 0.8, 1.2], abs=1e-4)
    assert (chart.title, chart.note) == ("epochs", "Not drawn, with no record of epochs: unknown.")


def test_a_band_breaks_and_gives_its_count_where_a_seed_ends(page):
    for seed, (value, steps) in enumerate(((1, 100), (3, 100), (11, 40))):
        apart = {step + seed: value for step in range(3, steps, 5)}
        store(f"s{seed}", {LOSS: [value] * steps, "return": apart}, seed=seed)
    page.report(over="seed")
    chart, name = page.chart(LOSS), "s0, s1, s2"
    three, two = chart.pieces(name, "band")
    assert [*three[0], *three[-1]] == pytest.approx([1, 5, 40, 5], abs=0.01)
    assert [*two[0], *two[-1]] == pytest.approx([41, 2, 100, 2], abs=0.01)
    heights = chart.pieces(name, "band", "area")[1][:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((2 - 2**0.5, 2 + 2**0.5), abs=0.01)
    counts = [(text, chart.x.value(x)) for text, x in chart.one(name, "band")["counts"]]
    assert counts == [("3 runs", pytest.approx(2, abs=1)), ("2 runs", pytest.approx(42, abs=1))]
    page.mouse(page.spot(LOSS, 70, 2))
    assert page.tooltip() == ["step 70", "s0, s1", "2 ± 1.4 (2 runs)"]

    chart = page.chart("return")  # No two of them have a step in common.
    assert [piece[:, 1].round(2).tolist() for piece in chart.pieces(name, "band")] == [
        [5, 5],
        [2, 2, 2, 2],
    ]
    assert "means over up to 16 steps" in chart.note


def test_smoothing_gives_one_value_at_a_step_whatever_the_runs_length(page):
    losses = 5 + np.random.default_rng(0).normal(size=100_000) + np.sin(np.arange(100_000) / 90)
    store("long", {LOSS: losses}), store("short", {LOSS: losses[:1000]})
    page.report()
    page.type("#smoothing", Keys.ARROW_RIGHT)
    chart = page.chart(LOSS)
    assert chart.names("smoothed") == ["short"] and chart.note.endswith("for this window: long.")
    page.type("#smoothing", Keys.ARROW_RIGHT * 6)
    assert page.texts("#controls output") == ["mean of 128 steps"]
    page.plot(LOSS).send_keys(Keys.HOME, "+" * 7)
    chart = page.chart(LOSS)
    means = [losses[max(step - 128, 0) : step].mean() for step in range(1, 1001)]
    assert_had(chart.points("short", "smoothed"), means, 1e-3)
    assert_had(chart.points("long", "smoothed", "dots"), means, 1e-3)


def test_any_key_that_only_grows_is_an_x_axis(page):
    tokens = np.cumsum(np.repeat([1000, 9000], 20_000))
    dips = np.arange(40_000.0)
    dips[20_005] -= 1.5  # Inside a stretch, whose min and max do not show it.
    evals = {10_000: 3, 20_000: 2, 40_000: 1}
    store("a", {"total_tokens": tokens, "dips": dips, "eval/loss": evals})
    store("b", {"eval/loss": evals})
    page.report(keys="val_loss")
    assert page.texts("#axis option") == ["step", "epochs", "minutes", "total_tokens"]
    page.choose_axis("total_tokens")
    chart = page.chart("eval/loss")
    assert chart.points("a")[:, 0] == pytest.approx([1e7, 2e7, 2e8], rel=1e-4)
    assert chart.note == "Not drawn, with no record of total_tokens: b."
    page.mouse(page.spot("eval/loss", 1e7, 3))
    assert page.tooltip() == ["step 10,000, total_tokens 10,000,000", "a", "3"]
    page.choose_axis("minutes")
    minutes = page.chart("eval/loss").points("a")[:, 0]
    assert minutes == pytest.approx([999.9, 1999.9, 3999.9], abs=0.02)


def test_a_zoom_moves_every_chart_and_log_labels_are_true(page):
    curves = {
        "narrow": np.linspace(0.91, 0.93, 200),
        "middling": np.geomspace(0.15, 30, 200),
        "wide": np.geomspace(1e-30, 1e9, 200),
        "signed": np.linspace(-1, 1, 200),
    }
    store("a", curves)
    page.report()
    page.type("#log", Keys.SPACE)
    for key in ("narrow", "middling", "wide"):
        points = page.chart(key, is_log=True).points("a")
        assert points[:, 1] == pytest.approx(curves[key], rel=1e-3, abs=0)
    assert "leaves out values of zero or less" in page.chart("signed", is_log=True).note
    page.type("#log", Keys.SPACE)
    page.mouse(page.spot("signed", 48, 0), page.spot("signed", 102, 0))
    for key in curves:
        assert page.chart(key).x.labels == ["50", "60", "70", "80", "90", "100"]
    page.find("#zoom-reset")[0].click()
    assert page.chart("wide").x.labels[-1] == "200"


def test_each_of_many_runs_has_its_own_colour_and_its_whole_name(page):
    names = [f"{'a-long-name-' * 12}{number:02}" for number in range(14)]
    for number, name in enumerate(names):
        store(name, {LOSS: [number, number + 0.5, number]})
    page.report()
    chart = page.chart(LOSS)
    colours = [chart.one(name)["colour"] for name in names]
    source = """return [...document.querySelectorAll("#legend button")].map((button) => [
        button.innerText, getComputedStyle(button.firstChild).backgroundColor])"""
    assert page.until(source) == [list(pair) for pair in zip(names, colours, strict=True)]
    rgb = np.array([re.findall(r"\d+", colour) for colour in colours], int)
    assert np.sort(np.linalg.norm(rgb[:, None] - rgb, axis=2))[:, 1].min() > 50
    source = "return [...document.querySelectorAll('#runs td, #legend button')]"
    assert not any(page.until(f"{source}.map((one) => one.scrollWidth > one.clientWidth)"))
    page.mouse(page.spot(LOSS, 2, 13.5))
    assert page.tooltip() == ["step 2", names[13], "13.5"]
    page.find("#legend button")[0].click()
    assert page.chart(LOSS).names() == names[1:]

    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        first_metric = "document.querySelectorAll('#runs th')[4]"
        assert page.until(f"return {first_metric}.textContent") == LOSS
        assert page.until(f"return {first_metric}.getBoundingClientRect().right") < 390
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_restarts_and_alerts_are_marked_and_the_table_has_the_goodput(page, warned):
    def suite():
        return [callbacks.DatatableCallback(name="ours"), callbacks.Goodput(), callbacks.Alerts()]

    with pytest.raises(MemoryError), callbacks.CallbackList(suite()) as hooks:
        for index in range(7):
            hooks.on_train_batch_end(index, {"loss": index})
            if index == 3:
                saved = hooks.state_dict()
        raise MemoryError
    hooks = callbacks.CallbackList(suite())
    hooks.load_state_dict(saved)
    with hooks:
        for index, loss in enumerate([1, 1, 1, math.inf, 1, 2]):
            hooks.on_train_batch_end(index + 4, {"loss": loss})
    assert len(warned()) == 1
    with callbacks.SummaryWriter("runs/theirs") as writer:
        for step in (1, 2, 3, 4, 3, 4, 5):
            writer.add_scalar(LOSS, 3, step)
    page.report()
    chart = page.chart(LOSS)
    marks = [chart.marks("ours", kind) for kind in ("restart", "alert", "bad", "failure")]
    assert (marks, chart.marks("theirs", "restart")) == ([[4], [8], [8], []], [3])
    assert [np.rint(piece[:, 0]).tolist() for piece in chart.pieces("ours")] == [
        [*range(1, 8)],
        [9, 10],
    ]
    goodput = callbacks.read_run("runs/ours").goodput
    assert page.texts("#runs tr > :nth-child(6)") == ["goodput", f"{goodput.fraction:.0%}", ""]
    assert f"ours, restarted from step 4. {goodput}" in page.texts("#problems > *")


def test_a_windows_max_is_a_dot_of_its_own_and_no_part_of_the_line(page):
    losses = [1] * 100
    losses[36] = 501
    fit_with_losses(losses, callbacks.TensorBoardCallback("runs", name="a", every=50))
    page.report()
    assert page.chart(LOSS).points("a").round(1).tolist() == [[50, 11], [100, 1]]
    page.mouse(page.spot(LOSS, 50, 501))
    assert page.tooltip() == ["step 50", "a", "501"]
    assert page.texts("#tooltip .note")[-1] == "max of the window that ends here"


def test_odd_curves_are_drawn_or_explained(page):
    curves = {
        "huge": [-1.7e308, 1.7e308, 0],
        "tiny": [1e-300, 2e-300, 3e-300],
        "close": [1e9 + 0.001, 1e9 + 0.002, 1e9 + 0.003],
        "constant": [0, 0, 0],
        "once": {7: 3},
        "never": [math.nan, math.inf],
    }
    store("a", curves, seed=0), store("b", curves, seed=1)
    page.report()
    assert page.chart("tiny").points("a")[:, 1] / 1e-300 == pytest.approx([1, 2, 3], rel=1e-3)
    assert page.chart("constant").points("a").round(2).tolist() == [[1, 0], [2, 0], [3, 0]]
    for key, value in (("close", "1,000,000,000.001"), ("huge", "-1.7e+308"), ("once", "3")):
        page.plot(key).send_keys(Keys.HOME)
        assert page.tooltip()[1:] == ["a", value]
    page.plot("never").send_keys(Keys.END)
    assert page.tooltip() == ["step 2", "a", "NaN or inf"]
    for control, key in (("#bands", Keys.SPACE), ("#log", Keys.SPACE)):
        page.type(control, key)
        assert not page.until("return [document.querySelector('#charts [d*=NaN]')]")[0]


def test_a_curve_over_episodes_keeps_its_own_axis_and_its_own_zoom(page):
    with callbacks.CallbackList(callbacks.DatatableCallback(name="a")) as hooks:
        for index in range(40):
            hooks.on_train_batch_end(index, {"loss": index})
            if index % 10 == 9:
                running_fit(hooks).log_episode(index // 10 + 1, {"return": index})
    page.report()
    page.plot(LOSS).send_keys(Keys.END, "++")
    assert page.chart(LOSS).x.labels[0] == "32"
    chart = page.chart("episode/return")
    assert (chart.title, chart.x.labels) == ("episode", ["1", "2", "3", "4"])
    page.choose_axis("train/loss")
    assert page.chart("episode/return").note == "No record of train/loss, so this is by episode."
