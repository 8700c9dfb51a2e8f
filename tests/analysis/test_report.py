"""The page, in a real browser."""

import math
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import callbacks
from callbacks.cli.main import main
from tests.support.browser import new_browser
from tests.support.loops import fit_with_logs
from tests.support.stored_runs import store

HOSTILE = "<img src=x onerror=alert(1)>\"'%{x}<b>&amp;"


@pytest.fixture(scope="module")
def chromium():
    with new_browser() as browser:
        yield browser


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path="report.html"):
        self.browser.get(Path(path).resolve().as_uri())

    def find(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        return [element.get_property("textContent") for element in self.find(selector)]

    def until(self, expression):
        """Waits for a true value. `plot` is the first chart that is shown."""
        source = "const plot = document.querySelector('section:not([hidden]) .plot');"
        source += f"return plot?.layout && ({expression})"
        return WebDriverWait(self.browser, 120, 0.05).until(lambda b: b.execute_script(source))


@pytest.fixture
def page(chromium):
    yield Page(chromium)
    assert [entry for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"] == []


def test_a_one_step_spike_and_a_nan_in_a_million_steps_show_beside_an_empty_run(page):
    losses = np.random.default_rng(0).uniform(1, 2, 1_000_000)
    losses[[654_320, 700_000]] = 900, math.nan
    store("long", {"train/loss": losses}), store("empty", {})
    assert main(["report", "runs"]) == 0
    page.open()
    line, crosses = page.until("plot.data.map(({x, y}) => ({x, y}))")
    assert max(zip(line["y"], line["x"], strict=True)) == (900, 654_321)
    assert (len(line["x"]) <= 4096, crosses["x"]) == (True, [700_001])
    assert page.until("plot.layout.yaxis.range[1]") > 900
    assert page.texts("tbody td:nth-child(2)") == ["empty", "long"]

    (plot,) = page.find(".plot")
    plot.send_keys("+", Keys.ARROW_RIGHT)
    assert page.until("plot.layout.xaxis.range[0] > 3e5 && plot.layout.xaxis.range[1] < 9e5")
    plot.send_keys("0")
    assert page.until("plot.layout.xaxis.range[1] > 99e4")
    ActionChains(page.browser).move_to_element(plot).drag_and_drop_by_offset(None, 90, 1).perform()
    assert page.until("plot.layout.xaxis.range[0] > 3e5")


def test_the_table_sorts_and_the_controls_work_by_keyboard(page):
    for lr, seed in ((10, 0), (10, 1), (9, 0), (9, 1)):
        store(f"{lr}-{seed}", {"loss": [lr + 2 * seed, 4] * 10, "other": [1]}, lr=lr, seed=seed)
    callbacks.report("runs", "loss").save("report.html")
    page.open()
    page.until("plot.data.length == 4")
    (by_rate,) = (button for button in page.find("th button") if button.text == "lr")
    for expected in (["9-0", "9-1", "10-0", "10-1"], ["10-0", "10-1", "9-0", "9-1"]):
        by_rate.send_keys(Keys.ENTER)
        assert page.texts("tbody td:nth-child(2)") == expected

    page.find("#bands")[0].send_keys(Keys.SPACE)
    low, high, mean = page.until("plot.data.length == 10 && plot.data.slice(4, 7).map(t => t.y[0])")
    assert (low, mean, high) == pytest.approx((10 - 2**0.5, 10, 10 + 2**0.5))
    page.find("#bands")[0].send_keys(Keys.SPACE)
    for box in page.find("tbody input")[1:]:
        box.send_keys(Keys.SPACE)
    page.find("#smoothing")[0].send_keys(Keys.ARROW_RIGHT * 50)
    assert page.until("plot.data.length == 2 && plot.data[1].y.slice(0, 2)") == [10, 6]
    page.find("#log")[0].send_keys(Keys.SPACE)
    page.until("plot.layout.yaxis.type == 'log'")
    for axis, last in (("epochs", 2), ("minutes", 1.9)):
        page.find("#axis")[0].send_keys(Keys.ARROW_DOWN)
        assert (
            page.until(f"plot.layout.xaxis.title.text == '{axis}' && plot.data[0].x.at(-1)") == last
        )
    page.find("#filter")[0].send_keys("OTH")
    assert page.texts("section:not([hidden]) h3") == ["other"]


def test_hostile_names_stay_text_and_images_alerts_and_failures_show(page, warned):
    key = f"</script>{HOSTILE}"
    suite = [
        callbacks.DatatableCallback(name=HOSTILE, config={key: key}),
        callbacks.Alerts(),
        callbacks.FailureReport(),
    ]
    pictures = [callbacks.Image(np.full((n, n), 0.5)) for n in (4, 6)]
    logs = [{key: 1, f"{key}/picture": pictures[0]}, {key: math.nan, f"{key}/picture": pictures[1]}]
    fit_with_logs(logs, suite), store("other", {})
    assert len(warned()) == 2
    callbacks.report("runs").save("report.html")
    page.open()
    hover = "Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])"
    page.until(f"({hover}, plot.querySelector('.hovertext'))")
    assert page.texts(".hovertext")[0].startswith(HOSTILE)
    assert {HOSTILE, key} <= set(page.texts("td")) and key in page.texts("#charts h3")
    assert [image.get_property("naturalWidth") for image in page.find("img")] == [6]
    alert, failure = page.texts("summary")
    assert f"alerts/non_finite at step 2: {key} is nan" in alert and "failure.txt" in failure


def test_the_page_follows_dark_mode_and_shows_in_a_notebooks_frame(page):
    store("a", {"loss": [1, 2]})
    Path("cell.html").write_text(callbacks.report("runs")._repr_html_(), "utf-8")
    page.open("cell.html")
    page.browser.switch_to.frame(0)
    assert page.until("plot.data[0].y") == [1, 2]
    page.browser.switch_to.default_content()
    callbacks.report("runs").save("report.html")
    page.open()
    for scheme, ground, font in (
        ("dark", "20, 24, 31", "#a0a9b8"),
        ("light", "255, 255", "#596274"),
    ):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        page.until(f"plot.layout.font.color == '{font}'")
        assert ground in page.find("body")[0].value_of_css_property("background-color")


def test_only_an_earlier_report_is_replaced(capsys):
    store("a", {"loss": [1]})
    Path("mine.html").write_text("mine")
    commands = ["report runs", "report runs", "report runs -o mine.html"]
    assert [main(command.split()) for command in commands] == [0, 0, 2]
    assert (Path("mine.html").read_text(), "--force" in capsys.readouterr().err) == ("mine", True)
