"""One filled broker and one Chromium for the whole run.

A test whose program is missing is skipped, or fails if CI is set.
"""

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


@pytest.fixture
def tab(chromium):
    """Whatever a test does, no script may fail or be injected, and nothing else may be loaded."""
    tab = browser.Tab(chromium)
    yield tab
    assert tab.value("window.hacked ?? document.querySelector('main img, main script')") is None
    assert tab.events("Runtime.exceptionThrown") == []
    logged = [it["entry"] for it in tab.events("Log.entryAdded")]
    assert [it for it in logged if it["source"] != "network" and it["level"] == "error"] == []
    for sent in tab.events("Network.requestWillBeSent"):
        is_own = sent["type"] in ["Document", "Fetch"] and "127.0.0.1:" in sent["request"]["url"]
        assert is_own or sent["request"]["url"].startswith("data:"), sent
    tab.close()
