"""The page at /, used as a person uses it."""

import os
import subprocess
import threading

import pytest
from site_data import FILLERS, GROUPS, MARKUP, ORDERS, producer, url_of

import server

STEERING_SHOWN = "U+001B[2JU+202Egnp.exeU+0000"
FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture
def traffic(broker):
    """Messages of 1,000 bytes, to two topics."""
    stop, client = threading.Event(), producer(broker)

    def send():
        while not stop.wait(0.01):
            for topic in ["clicks", "clicks", "payments"]:
                client.produce(topic, b"x" * 1000)
            client.poll(0)

    thread = threading.Thread(target=send)
    thread.start()
    yield
    stop.set()
    thread.join()
    client.flush()


def find(tab, topic, by, text):
    tab.type("[name=topic]", topic)
    tab.choose("[name=by]", by)
    tab.type("[name=text]", text)
    tab.click("button", "Find")
    return found(tab)


def found(tab):
    """Each message's key, value and headers."""
    tab.until(lambda: tab.each(".summary") != ["Searching…"])
    return tab.each("article", "[...it.querySelectorAll('pre')].map(it => it.textContent)")


def test_charts_follow_the_traffic_of_each_shard(tab, url, traffic):
    def is_busy(row):
        return row[4].endswith("kB") and row[7].endswith("s")

    tab.open(url)
    rows = tab.until(lambda: sum(map(is_busy, it := tab.rows())) == 2 and it)
    assert [row[0] for row in rows] == ["0", "1", "2"]
    for _, _, _, produced, bytes_in, fetched, *_ in filter(is_busy, rows):
        assert 0.99 < float(bytes_in.split()[0]) / float(produced) < 1.1 and fetched == "0"

    # The lines of the two busy shards leave the axis, on which that of the third stays.
    lines = "figure:first-child path"
    tab.until(lambda: all(tab.each(lines, "it.getBBox().width")))
    heights = sorted(tab.each(lines, "it.getBBox().y"))
    assert heights[1] < heights[2] == max(tab.each("figure line", "+it.getAttribute('y1')"))
    tab.point("figure svg")
    assert "shard 2" in tab.until(lambda: tab.each(".tip"))[0]
    tab.photograph("shards")

    tab.click(".legend button", "shard 1")
    assert len(tab.each(lines)) == 1
    tab.choose("[name=unit]", "bytes")
    tab.choose("[name=stage]", "sync")
    assert tab.each("figcaption span")[1:3] == ["bytes a second", "p99, sync"]
    tab.resize(390)
    tab.until(FITS)
    tab.photograph("narrow")


def test_topics_are_paged_and_filtered_and_lead_to_the_search(tab, url):
    def names():
        return [row[0] for row in tab.rows()]

    tab.open(f"{url}/#topics")
    assert tab.until(names) == ["clicks", "hostile", "orders", "payments", *FILLERS[:96]]
    assert tab.rows()[2][:3] == ["orders", "2", str(ORDERS)]
    tab.photograph("topics")
    tab.click("button", "Next")
    tab.until(lambda: names() == FILLERS[96:])
    tab.type("input[type=search]", "none")
    tab.until(lambda: tab.each(".empty") == ["No topics to show."])
    tab.type("input[type=search]", "ord")
    tab.click(".link", "orders")
    assert tab.until(lambda: tab.each("[name=topic]", "it.value")) == ["orders"]


def test_groups_show_their_lag_and_their_names_stay_text(tab, url):
    tab.open(f"{url}/#groups")
    rows = tab.until(tab.rows)
    lags = {row[0]: int(row[4]) for row in rows}
    shown = ["billing", MARKUP, STEERING_SHOWN, 'a"} 1U+000Ab\\', ".."]
    assert [lags[name] for name in shown] == [ORDERS - 2 * number for number in range(5)]
    assert len(rows) == len(GROUPS) and tab.value(FITS)

    for number, name in list(enumerate(shown))[::-1]:
        tab.click(".link", name)
        partitions = [["orders", it, str(number), "30", str(30 - number)] for it in "01"]
        tab.until(lambda partitions=partitions: tab.rows(".detail") == partitions)
        assert tab.each(".detail h2") == [name]
    tab.photograph("groups")


def test_messages_are_found_by_key_header_and_id(tab, url):
    tab.open(f"{url}/#search")
    assert len(find(tab, "orders", "key", "order+1&2")) == 25
    for _ in range(2):
        tab.click("button", "Older messages")
        messages = found(tab)
    assert [it[2] for it in messages] == [f"trace: t={it}" for it in range(ORDERS)][::-1]
    assert tab.each(".summary, .more") == ["60 messages, newest first."]

    seventh = ["order+1&2", '{"order": 7, "status": "paid", "total": "52.90 €"}', "trace: t=7"]
    assert find(tab, "orders", "header", "trace=t=7") == [seventh]
    assert find(tab, "orders", "id", tab.each("article code")[0]) == [seventh]
    assert tab.each("time") == ["2096-10-02 07:06:40.007 UTC"]
    assert find(tab, "orders", "key", "none") == []
    assert tab.each(".summary, .problem") == ["No message matches."]


def hold_replies(tab, *, failing=False):
    """Requests for lists and messages wait until `release`, or fail."""
    tab.value(
        """window.send ??= fetch; window.held = []; window.read = 0;
        window.fetch = async (url, options) => {
          if (url.pathname.endsWith("shards")) return send(url, options);
          if (FAILING) throw new Error();
          const reply = await send(url, options), body = await reply.text();
          await new Promise((resolve) => held.push(resolve));
          return { ok: reply.ok, text: async () => (read++, body) };
        }""".replace("FAILING", str(failing).lower())
    )


def release(tab):
    count = tab.until("held.length")
    tab.value("window.fetch = send; held.forEach((resolve) => resolve())")
    tab.until(f"read >= {count}")


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("change", ["link", "topic", "text"])
def test_results_never_show_under_another_topic_or_search(tab, url, change, is_late):
    tab.open(f"{url}/#search")
    assert len(find(tab, "orders", "key", "order+1&2")) == 25
    if is_late:
        hold_replies(tab)
        tab.click("button", "Older messages")
        tab.until("held.length")
        tab.value("window.fetch = send")
    if change == "link":
        tab.click("a", "Topics")
        tab.click(".link", "clicks")
        assert tab.until(lambda: tab.each("[name=topic]", "it.value")) == ["clicks"]
    else:
        tab.type(f"[name={change}]", "clicks")
    if is_late:
        release(tab)
    assert not any(tab.each("article, .more, .summary"))


def test_a_list_shows_nothing_of_the_last_selection_while_it_waits(tab, url):
    tab.open(f"{url}/#groups")
    tab.until(tab.rows)
    # The page refreshes nothing by itself while it is hidden.
    tab.value("void Object.defineProperty(document, 'hidden', { value: true })")
    hold_replies(tab, failing=True)
    tab.click(".link", "billing")
    tab.until(lambda: tab.each(".detail .problem"))
    hold_replies(tab)
    tab.click(".link", "..")
    assert tab.each(".detail .problem") == []
    tab.type("input[type=search]", "bill")
    assert tab.rows() == []
    tab.until("held.length === 2")
    release(tab)
    assert [row[0] for row in tab.rows()] == ["billing", "orders", "orders"]


def test_hostile_messages_stay_text(tab, url):
    tab.open(f"{url}/#search")
    assert find(tab, "hostile", "key", MARKUP) == [
        [MARKUP, "null"],
        [MARKUP, "x" * 1000 + "99,000 more Show all"],
        [MARKUP, STEERING_SHOWN],
        [MARKUP, MARKUP, f"{MARKUP}: {MARKUP}empty: emptyabsent: null"],
    ]
    tab.photograph("search")
    tab.click("button", "Show all")
    assert found(tab)[1][1] == "x" * 100_000 and tab.value(FITS)
    assert find(tab, "hostile", "base64", "/wA=") == [["base64/wA=", "base64/jxiPg=="]]
    for topic, by, cause in [
        (MARKUP, "key", f"topic '{MARKUP}': the topic does not exist"),
        ("hostile", "base64", "That is not base64."),
    ]:
        assert find(tab, topic, by, "!") == [] and tab.each(".problem") == [cause]


def test_the_policy_stops_markup_that_a_bug_would_let_in(tab, url):
    tab.open(url)
    attempt = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert tab.value(attempt) == "TypeError"
    tab.value("document.body.setAttribute('style', 'display: none')")
    assert tab.value("getComputedStyle(document.body).display") == "block"
    tab.until(lambda: tab.value("1") and len(tab.events("Log.entryAdded")) >= 2)
    tab.browser.events.clear()


def test_both_schemes_are_styled_and_a_lost_broker_is_reported(tab):
    with server.running() as started:
        tab.open(url_of(started))
        tab.until(lambda: " · up " in tab.each("#status")[0])
    for scheme, colour in [("dark", "rgb(15, 18, 24)"), ("light", "rgb(245, 246, 248)")]:
        tab.prefer(scheme)
        assert tab.value("getComputedStyle(document.body).backgroundColor") == colour
    tab.until(lambda: tab.each("#status") == ["not connected"])
    assert len(tab.each(".problem")) == 1


def test_it_works_behind_a_password(tab, tmp_path):
    (tmp_path / "password").write_text("open-sesame")
    binary = os.environ.get("KEELMQ_TEST_BINARY", server.TARGET / "debug" / "keelmq")
    command = [binary, "serve", "--data-dir", tmp_path / "data", "--http", server.ANY_PORT]
    command += ["--cpus", str(min(os.sched_getaffinity(0))), "--memory", "40MiB"]
    command += ["--listen", f"sasl_plaintext://{server.ANY_PORT}", "--admin", "admin"]
    command += ["--admin-password-file", tmp_path / "password"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "HTTP is at" in line).split()[-1]
            tab.open(url.replace("//", "//admin:open-sesame@"))
            tab.until(lambda: " · up " in tab.each("#status")[0])
            tab.click("a", "Groups")
            tab.until(lambda: tab.each(".empty") == ["No groups to show."])
        finally:
            process.kill()
