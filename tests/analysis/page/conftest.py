import pytest

from tests.support.browser import new_browser
from tests.support.page import Page


@pytest.fixture(scope="module")
def chromium():
    with new_browser() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    yield Page(chromium)
    assert [entry for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"] == []
