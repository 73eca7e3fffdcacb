"""One filled broker and one Chromium for the whole run.

A test whose program is missing is skipped, or fails if CI is set.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "clients"))

import browser
import site_data

import server


def program(*names):
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


@pytest.fixture(scope="session")
def promtool():
    return program("promtool")


@pytest.fixture(scope="session")
def broker():
    with server.running() as started:
        site_data.fill(started)
        yield started


@pytest.fixture(scope="session")
def url(broker):
    return site_data.url_of(broker)


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    found = program("chromium", "chromium-browser", "google-chrome")
    with browser.running(found, tmp_path_factory.mktemp("profile")) as started:
        yield started


@contextlib.contextmanager
def checked_tab(chromium, width):
    """Whatever a test does, no script may fail or be injected, and nothing else may be loaded."""
    chromium.events.clear()
    with contextlib.closing(browser.Tab(chromium, width)) as tab:
        yield tab
        assert tab.value("window.hacked ?? document.querySelector('main img, main script')") is None
        assert tab.events("Runtime.exceptionThrown") == []
        logged = [it["entry"] for it in tab.events("Log.entryAdded")]
        assert [it for it in logged if it["source"] != "network" and it["level"] == "error"] == []
        for sent in tab.events("Network.requestWillBeSent"):
            address = sent["request"]["url"]
            is_own = sent["type"] in ["Document", "Fetch"] and "127.0.0.1:" in address
            assert is_own or address.startswith("data:"), sent
            assert sent["request"]["method"] == "GET"


@pytest.fixture(params=browser.WIDTHS)
def tab(request, chromium):
    """A test runs at each width."""
    with checked_tab(chromium, browser.WIDTHS[request.param]) as opened:
        yield opened


@pytest.fixture
def one_tab(chromium):
    """For a test that is slow to set up, and sees both widths through `review`."""
    with checked_tab(chromium, browser.WIDTHS["desktop"]) as opened:
        yield opened
