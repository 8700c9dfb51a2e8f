"""The page by keyboard, by touch, on paper and in the browser's history."""

import base64
import re
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

import callbacks
from tests.support.stored_runs import store

LOSS = "train/loss"
NAMES = "#runs tbody td:nth-child(2)"


@pytest.fixture
def sweep(page):
    others = {f"other/{number:02}": [1, number, 0] for number in range(21)}
    for lr in (10, 9, 11):
        curves = {LOSS: [lr + step % 3 for step in range(20)], "eval/loss": [lr, 1], **others}
        store(f"lr{lr}", curves, lr=lr, optimizer="adam", batch_size=64)
    page.report()
    return page


def test_the_filter_takes_the_spellings_of_compare_and_shared_settings_show(sweep):
    for text, keys in (
        ("val_loss", ["eval/loss"]),
        ("Loss/validation", ["eval/loss"]),
        ("train_lo", [LOSS]),
        ("loss", [LOSS, "eval/loss"]),
        ("other/?0", ["other/00", "other/10", "other/20"]),
        ("nothing(", []),
    ):
        sweep.type("#filter", Keys.CONTROL, "a", Keys.NULL, text)
        assert sweep.texts(".card:not([hidden]) h3") == keys
    assert sweep.find("#no-charts")[0].text == 'No key matches "nothing(".'
    assert [one.text for one in sweep.find("#shared dl div")] == ["optimizeradam", "batch_size64"]


def test_the_keyboard_alone_sorts_ticks_zooms_and_reads_values(sweep):
    def press(*keys):
        ActionChains(sweep.browser).send_keys(*keys).perform()

    def tab_to(selector):
        source = "return document.activeElement.matches(arguments[0])"
        assert any(
            press(Keys.TAB) or sweep.browser.execute_script(source, selector) for _ in range(30)
        )

    tab_to("th.setting button")
    press(Keys.ENTER)
    assert sweep.texts(NAMES) == ["lr9", "lr10", "lr11"]
    press(Keys.ENTER, Keys.TAB)
    assert sweep.texts(NAMES) == ["lr11", "lr10", "lr9"]
    sweep.type("#runs tbody input", Keys.SPACE)
    assert sweep.chart(LOSS).names() == ["lr10", "lr9"]
    tab_to(".plot")
    press(Keys.ARROW_RIGHT * 3)
    assert sweep.tooltip() == ["step 3", "lr10", "12"]
    press(Keys.ARROW_DOWN, Keys.ARROW_LEFT)
    assert sweep.tooltip() == ["step 2", "lr9", "10"]
    press("++")
    assert sweep.chart(LOSS).x.labels == ["1", "2", "3", "4", "5"]
    press(Keys.ARROW_RIGHT * 9)
    assert sweep.tooltip() == ["step 11", "lr9", "10"] and "11" in sweep.chart(LOSS).x.labels
    press(Keys.PAGE_DOWN)
    assert float(sweep.chart(LOSS).y.labels[-1]) <= 10.5
    press("0", Keys.END)
    assert sweep.tooltip() == ["step 20", "lr9", "10"] and sweep.chart(LOSS).y.labels[-1] == "12"


def test_going_back_finds_the_same_runs_ticked(sweep):
    sweep.find("th.setting button")[0].click()
    sweep.find("#runs tbody input")[0].click()
    sweep.choose_axis("minutes")
    Path("other.html").write_text("<p>Another page")
    sweep.open("other.html")
    for go in (sweep.browser.back, sweep.browser.refresh):
        go()
        sweep.until("return document.querySelector('#legend button')")
        chart = sweep.chart(LOSS)
        assert (chart.names(), chart.title) == (["lr10", "lr11"], "minutes")
        assert sweep.texts("tr:has(:checked) > td:nth-child(2)") == ["lr10", "lr11"]
        assert sweep.texts(NAMES) == ["lr9", "lr10", "lr11"]


def test_printing_draws_the_charts_that_were_never_on_the_screen(sweep):
    sweep.chart(LOSS)
    assert len(sweep.find(".plot > svg")) < 23
    pdf = base64.b64decode(sweep.browser.print_page())
    assert len(re.findall(rb"/Type /Page\b", pdf)) > 1
    lines = "[...document.querySelectorAll('.plot .line')].map((line) => line.getAttribute('d'))"
    assert [line.count("L") >= 1 for line in sweep.until(f"return {lines}")] == [True] * 23 * 3
    assert set(sweep.texts("#runs-on-paper th")) == set(sweep.texts("#runs th"))
    assert len(sweep.find("#runs-on-paper table")) > 1


def test_on_a_phone_a_swipe_scrolls_and_a_tap_reads_a_value(sweep):
    send = sweep.browser.execute_cdp_cmd

    def touch(*places):
        for number, (x, y) in enumerate(places):
            kind = "touchMove" if number else "touchStart"
            send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
        send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    send("Emulation.setDeviceMetricsOverride", phone)
    send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    try:
        sweep.open()
        assert sweep.until("return document.documentElement.scrollWidth") == 390
        labels, (x, y) = sweep.chart(LOSS).x.labels, sweep.spot(LOSS, 9, 13)
        touch((x, y))
        sweep.until("return !document.querySelector('#tooltip').hidden")
        assert sweep.tooltip() == ["step 9", "lr11", "13"]
        touch(*((x + 30 * move, y) for move in range(4)))
        before = sweep.until("return [scrollY]")
        touch(*((x + 5 * move, y + 150 - 40 * move) for move in range(4)))
        sweep.until("return scrollY > arguments[0]", *before)
        assert sweep.chart(LOSS).x.labels == labels
    finally:
        send("Emulation.setTouchEmulationEnabled", {"enabled": False})
        send("Emulation.clearDeviceMetricsOverride", {})


def test_the_page_follows_dark_mode_and_shows_in_a_notebooks_frame(page):
    store("a", {LOSS: [1, 2]})
    Path("cell.html").write_text(callbacks.report("runs")._repr_html_(), "utf-8")
    page.open("cell.html")
    page.browser.switch_to.frame(0)
    page.until("return document.querySelector('#legend button')")
    assert page.chart(LOSS).points("a").round(2).tolist() == [[1, 1], [2, 2]]
    page.report()
    page.chart(LOSS)
    for scheme, ground, ink in (
        ("dark", "20, 24, 31", "160, 169"),
        ("light", "255, 255", "89, 98"),
    ):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        assert ground in page.find("body")[0].value_of_css_property("background-color")
        assert ink in page.find("text.x")[0].value_of_css_property("fill")
