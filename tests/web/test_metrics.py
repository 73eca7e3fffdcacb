"""/metrics as Prometheus's own tool judges it, and as its page describes it."""

import re
import subprocess
from pathlib import Path

from site_data import GROUPS, ORDERS, get, url_of

import clusters
import server

DOCS = Path(__file__).parents[2] / "docs" / "monitoring.md"


def complaints(promtool, *arguments, text=b""):
    done = subprocess.run([promtool, "check", *arguments], input=text, capture_output=True)
    return done.returncode, done.stderr.decode()


def test_promtool_finds_nothing_with_hostile_names_or_with_none(promtool, url):
    assert complaints(promtool, "metrics", text=get(f"{url}/metrics")) == (0, "")
    with server.running() as empty:
        assert complaints(promtool, "metrics", text=get(f"{url_of(empty)}/metrics")) == (0, "")


def test_each_group_has_one_line_of_lag_and_no_raw_control_character(url):
    text = get(f"{url}/metrics").decode()
    assert not re.search("[\0-\t\v-\x1f\u202e]", text)
    lags = dict(re.findall(r'keelmq_group_lag_messages{group="(.*)",topic="orders"} (\d+)', text))
    assert sorted(map(int, lags.values())) == [ORDERS - 2 * n for n in range(len(GROUPS))][::-1]
    assert lags[r"a\"} 1\nb\\"] == str(ORDERS - 6)


def test_the_docs_name_every_metric_and_no_other(url, promtool):
    with clusters.running() as cluster:
        of_member = get(f"http://127.0.0.1:{cluster.running[0].http_port}/metrics")
    assert complaints(promtool, "metrics", text=of_member) == (0, "")
    served = set(re.findall(r"# TYPE (\w+)", (get(f"{url}/metrics") + of_member).decode()))
    named = re.findall(r"\b((?:keelmq|process)_\w+?)(?:_bucket)?\b", DOCS.read_text())
    assert set(named) == served
