"""Reads a report in the browser as a person would: a line's values come from the axes' labels."""

import math
import re
from pathlib import Path

import numpy as np
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

import callbacks

_CARD = """
const card = [...document.querySelectorAll(".card")]
  .find((one) => one.querySelector("h3").textContent === arguments[0]);
"""
_PICTURE = """
const picture = card.querySelector(".plot > svg");
const all = (root, selector) => [...root.querySelectorAll(selector)];
const labels = (name) =>
  all(picture, `text.${name}`).map((t) => [t.textContent, +t.getAttribute(name)]);
return picture && {
  x: labels("x"), y: labels("y"), title: picture.querySelector(".title").textContent,
  note: card.querySelector(":scope > .note").textContent,
  series: all(picture, ".series").map((group) => ({
    name: group.dataset.name, kind: group.classList[1], colour: getComputedStyle(group).color,
    paths: all(group, "path").map((path) => [[...path.classList].at(-1), path.getAttribute("d")]),
    counts: all(group, "text").map((text) => [text.textContent, +text.getAttribute("x")]),
  })),
};
"""
_FACTORS = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


def number_in(label):
    return float(label.rstrip("KMBT").replace(",", "")) * _FACTORS.get(label[-1], 1)


class Axis:
    """It fails unless every label stands where its number belongs."""

    def __init__(self, labels, is_log=False):
        self.labels, self.is_log = [text for text, _ in labels], is_log
        values = np.array([number_in(text) for text in self.labels])
        values, pixels = np.log10(values) if is_log else values, np.array([at for _, at in labels])
        self.origin = pixels[0], values[0]
        self.per_pixel = (values[-1] - values[0]) / (pixels[-1] - pixels[0])
        assert np.allclose(pixels[0] + (values - values[0]) / self.per_pixel, pixels, atol=0.01)

    def value(self, pixel):
        value = float(self.origin[1] + (pixel - self.origin[0]) * self.per_pixel)
        return 10**value if self.is_log else value

    def pixel(self, value):
        value = math.log10(value) if self.is_log else value
        return self.origin[0] + (value - self.origin[1]) / self.per_pixel


class Chart:
    def __init__(self, found, is_log):
        self.x, self.y = Axis(found["x"]), Axis(found["y"], is_log)
        self.title, self.note, self.series = found["title"], found["note"], found["series"]

    def names(self, kind="raw"):
        return sorted(one["name"] for one in self.series if one["kind"] == kind)

    def one(self, name, kind="raw"):
        (found,) = (one for one in self.series if (one["name"], one["kind"]) == (name, kind))
        return found

    def pieces(self, name, kind="raw", part="line"):
        """Each unbroken piece, as an array with a row of x and y for each corner."""
        paths = "".join(d for own, d in self.one(name, kind)["paths"] if own == part)
        corners = (re.findall(r"[ML]([-\d.e]+) ([-\d.e]+)", f"M{d}") for d in paths.split("M")[1:])
        return [
            np.array([(self.x.value(float(x)), self.y.value(float(y))) for x, y in own])
            for own in corners
        ]

    def points(self, name, kind="raw", part="line"):
        return np.concatenate([np.empty((0, 2)), *self.pieces(name, kind, part)])

    def marks(self, name, kind):
        return [round(x) for x, _ in self.points(name, "marks", kind)]


class Page:
    def __init__(self, browser):
        self.browser = browser

    def report(self, *arguments, **options):
        callbacks.report("runs", *arguments, **options).save("report.html")
        self.open()

    def open(self, path="report.html"):
        self.browser.get(Path(path).resolve().as_uri())
        if path == "report.html":
            self.until("return document.querySelector('#legend button')")

    def find(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        source = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.browser.execute_script(source, selector)

    def until(self, source, *arguments):
        wait = WebDriverWait(self.browser, 120, 0.05)
        return wait.until(lambda browser: browser.execute_script(source, *arguments))

    def type(self, selector, *keys):
        self.find(selector)[0].send_keys(*keys)

    def choose_axis(self, title):
        next(one for one in self.find("#axis option") if one.text == title).click()

    def card(self, key):
        """Scrolls to it, and waits for the frame in which the page hears of that."""
        source = "card.scrollIntoView({block: 'center'});"
        source += "requestAnimationFrame(() => requestAnimationFrame(() => arguments[1](card)))"
        card = self.browser.execute_async_script(_CARD + source, key)
        self.until("return arguments[0].querySelector('.plot > *, .figures > *')", card)
        return card

    def plot(self, key):
        return self.card(key).find_element("css selector", ".plot")

    def chart(self, key, is_log=False):
        self.card(key)
        return Chart(self.until(_CARD + _PICTURE, key), is_log)

    def spot(self, key, x, y):
        """Where that point of a chart is in the window."""
        chart, source = self.chart(key), "return arguments[0].getBoundingClientRect()"
        box = self.browser.execute_script(source, self.plot(key))
        return round(box["left"] + chart.x.pixel(x)), round(box["top"] + chart.y.pixel(y))

    def mouse(self, start, end=None):
        actions = ActionChains(self.browser, duration=0)
        pointer = actions.w3c_actions.pointer_action.move_to_location(*start)
        if end is not None:
            pointer.pointer_down().move_to_location(*end).pointer_up()
        actions.perform()

    def tooltip(self):
        """The heading, and then the chosen point's name and value."""
        return self.texts("#tooltip:not([hidden]) :is(.heading, .chosen span, .chosen b)")
