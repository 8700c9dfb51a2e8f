"""Media, failures, users' text and the page's size, in a real browser."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import Keys

import callbacks
from callbacks.analysis.page import document
from callbacks.cli.main import main
from tests.support.loops import fit_with_logs
from tests.support.stored_runs import store

HOSTILE = "<img src=x onerror=alert(1)>\"'%{x}<b>&amp;"
FIRST_PIXELS = """
return [...arguments[0].querySelectorAll("img")].every((image) => image.complete)
  && [...arguments[0].querySelectorAll("img")].map((image) => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(image, 0, 0);
    return canvas.getImageData(0, 0, 1, 1).data[0];
  })
"""


def texts_in(card, selector):
    return [one.get_property("textContent") for one in card.find_elements("css selector", selector)]


def test_text_histograms_and_images_are_seen_over_the_steps(page):
    def logs(step):
        pictures = np.full((2, 6, 6, 3), 10 * step, np.uint8)
        return {
            "m/samples": callbacks.Image(pictures, caption=[f"cat {step}", f"dog {step}"]),
            "m/weights": callbacks.Histogram(np.array([0, 0, 0, 2]) + step, bins=2),
            "m/answer": callbacks.Text(f"answer {step}"),
            "m/guesses": callbacks.Table({"word": [f"w{step}"] * 25}),
            "m/sound": callbacks.Audio(np.zeros(8), 8000),
        }

    chatter = ({"m/chatter": callbacks.Text(str(step))} for step in range(1, 201))
    fit_with_logs(map(logs, (1, 2, 3)), callbacks.DatatableCallback(name="a"))
    fit_with_logs(chatter, callbacks.DatatableCallback(name="b"))
    page.report()

    def card_at(key, step):
        card = page.card(key)
        card.find_element("css selector", "input").send_keys(Keys.HOME, Keys.RIGHT * (step - 1))
        assert texts_in(card, ".figures > figure > figcaption") == [f"a, step {step}"]
        return card

    for step in (1, 3):
        card = card_at("m/samples", step)
        assert page.until(FIRST_PIXELS, card) == [10 * step] * 2
        assert texts_in(card, ".pictures figcaption") == [f"cat {step}", f"dog {step}"]
        card = card_at("m/weights", step)
        assert texts_in(card, "rect") == [
            f"3 values from {step} to {step + 1}",
            f"1 value from {step + 1} to {step + 2}",
        ]
        three, one = (bar.rect["height"] for bar in card.find_elements("css selector", "rect"))
        assert three / one == pytest.approx(3, rel=0.05)
        assert texts_in(card_at("m/answer", step), "pre") == [f"answer {step}"]
    card = card_at("m/guesses", 2)
    assert texts_in(card, "td") == ["w2"] * 20 and "the first 20 of 25 rows" in card.text
    assert texts_in(page.card("m/chatter"), "pre") == ["200"]
    assert page.texts("#left-out li") == [
        "Some values of m/chatter (150 of 200).",
        "Kinds of value that it cannot show: m/sound (audio).",
    ]


def test_each_failed_run_has_its_errors_line_and_its_step(page, warned):
    def crash(destination, steps, *monitors):
        call = {}
        for depth in range(150):
            source = f"def f{depth}():\n    f{depth + 1}()"
            exec(compile(source, f"{'a/long/path/' * 8}{depth}.py", "exec"), call)
        exec("def f150():\n    raise ValueError('bad batch\\nof 3 rows')", call)
        with pytest.raises(ValueError), callbacks.CallbackList([destination, *monitors]) as hooks:
            for index in range(steps):
                hooks.on_train_batch_end(index, {f"loss{n}": index for n in range(40)})
            call["f0"]()

    crash(callbacks.DatatableCallback(name="reported"), 30, callbacks.FailureReport())
    crash(callbacks.DatatableCallback(name="bare"), 7)
    crash(callbacks.TensorBoardCallback("runs", name="board"), 5)
    crash(callbacks.WandbCallback(dir="runs", name="offline", mode="offline"), 4)
    crash(callbacks.DatatableCallback(name="released"), 9, callbacks.FailureReport())
    record = json.loads((path := Path("runs/released/tables.json")).read_text())
    del record["notes"]["error"]  # As release 0.2.0 wrote it.
    path.write_text(json.dumps(record))
    store("silent", {"train/loss0": [1, 2]}, "failed")
    assert len(warned()) == 2
    page.report()
    assert sorted(page.texts("#problems > p, #problems summary")) == [
        "bare, failed after step 7: ValueError: bad batch",
        "board, failed after step 5: ValueError: bad batch",
        "offline, failed after step 4: ValueError: bad batch",
        "released, failed after step 9: ValueError: bad batch",
        "reported, failed after step 30: ValueError: bad batch",
        "silent, failed after step 2: Its log does not say why.",
    ]
    (report,) = (text for text in page.texts("#problems pre") if "after step 30" in text)
    assert "characters are left out]" in report and "ValueError: bad batch\nof 3 rows" in report
    assert page.chart("train/loss0").marks("bare", "failure") == [7]


def test_users_text_stays_text_everywhere(page, warned):
    key = f"</script>{HOSTILE}"
    config = {key: key, f"shared{key}": key}
    suite = [callbacks.DatatableCallback(name=HOSTILE, config=config), callbacks.Alerts()]
    media = {
        f"{key}/picture": callbacks.Image(np.zeros((4, 4)), caption=key),
        f"{key}/text": callbacks.Text(key),
        f"{key}/table": callbacks.Table({key: [key]}),
        f"{key}/array": callbacks.Array(np.zeros(2)),
    }
    logs = [{key: 1, f"{key}/grows": 1}, {key: 2, f"{key}/grows": 2, **media}, {key: math.nan}]
    fit_with_logs(logs, suite), store("other", {}, **{f"shared{key}": key})
    assert len(warned()) == 1
    page.report()
    page.choose_axis(f"{key}/grows")
    page.mouse(page.spot(key, 1, 1))
    assert page.tooltip() == [f"step 1, {key}/grows 1", HOSTILE, "1"]
    for kind, selector in (("picture", ".pictures figcaption"), ("text", "pre"), ("table", "td")):
        assert texts_in(page.card(f"{key}/{kind}"), selector) == [key]
    assert {HOSTILE, key} <= set(page.texts("#runs td")) and page.texts("dd") == [key]
    assert f"alerts/non_finite at step 3: {key} is nan" in page.texts("#problems > *")[0]
    assert f"{key}/array (array)" in page.texts("#left-out")[0]
    assert not page.find("[onerror]") and len(page.find("img")) == 1


def test_a_hundred_long_runs_stay_under_6_mb(page, capsys):
    random = np.random.default_rng(0)
    for number in range(100):
        curves = {f"k/{key}": random.normal(size=5000) for key in range(5)}
        store(f"{number:03}", curves, text=random.bytes(20_000).hex())
    noise = ({"m/noise": callbacks.Image(random.random((300, 300, 3)))} for _ in range(40))
    fit_with_logs(noise, callbacks.DatatableCallback(name="images"))
    assert main(["report", "runs"]) == 0
    assert 3e6 < Path("report.html").stat().st_size < 6e6
    page.open()
    assert len(page.texts("#charts h3")) == 5 and len(page.texts("#legend button")) == 101
    thinned, images = page.texts("#left-out li")
    assert thinned.endswith("k/3, k/4.") and images.startswith("Some values of m/noise (")


def test_what_does_not_fit_is_named(page, monkeypatch):
    monkeypatch.setattr(document, "_BYTES", 300_000)
    random = np.random.default_rng(0)
    store("a", {f"k/{key:02}": random.normal(size=1000) for key in range(40)})
    page.report(best="k/39", direction="min")
    charted, (left_out, _) = page.texts("#charts h3"), page.texts("#left-out li")
    assert Path("report.html").stat().st_size < 300_000 and charted[0] == "k/39"
    absent = sorted({f"k/{key:02}" for key in range(40)} - set(charted))
    assert absent and left_out == f"The charts of {', '.join(absent)}."


def test_only_an_earlier_report_is_replaced(capsys):
    store("a", {"loss": [1]})
    Path("mine.html").write_text("mine")
    commands = ["report runs", "report runs", "report runs -o mine.html"]
    assert [main(command.split()) for command in commands] == [0, 0, 2]
    assert (Path("mine.html").read_text(), "--force" in capsys.readouterr().err) == ("mine", True)
