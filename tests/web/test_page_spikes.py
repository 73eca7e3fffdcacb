"""Spikes and their causes.

A busy machine adds spikes of its own, so no test counts the real ones.
"""

import json
import re
import time
from pathlib import Path

from site_data import (
    FIRST_ORDER_MS,
    MARKUP,
    STEERING,
    STEERING_SHOWN,
    ask,
    new_topic,
    own_broker,
    paused,
    producer,
    sending,
    url_of,
)

import deployment
import raw

TRACE_SOURCE = Path(__file__).parents[2] / "src" / "trace"
CARD = """({
  cause: it.querySelector('h3').textContent,
  time: it.querySelector('time').textContent,
  evidence: [...it.querySelectorAll('.evidence li')].map(it => it.textContent),
  stages: [...it.querySelectorAll('.stages li > span')].map(it => it.textContent),
  ...Object.fromEntries([...it.querySelectorAll('dt')].map(
    it => [it.textContent, it.nextSibling.textContent])),
})"""
# The page gets `window.spikes` from the route, on a broker whose clock says `window.now`.
STAND_IN = """{
  const send = fetch;
  window.fetch = async (url, options) => {
    if (!url.pathname.endsWith('/spikes')) return send(url, options);
    const headers = {'content-type': 'application/json', date: new Date(now).toUTCString()};
    return new Response(JSON.stringify({spikes, complete: true, cursor: null}), {headers});
  };
}"""


def card(tab, cause):
    return next((it for it in tab.each(".spike", CARD) if it["cause"] == cause), None)


def variants(file):
    """Of the enum in a file, as JSON spells them."""
    names = re.findall(r"^    ([A-Z]\w+),$", (TRACE_SOURCE / file).read_text(), re.MULTILINE)
    return [re.sub(r"\B([A-Z])", r"_\1", it).lower() for it in names]


def made_up(age_s, **fields):
    spike = {"unix_us": (FIRST_ORDER_MS - 1000 * age_s) * 1000, "length_us": 50_000 + age_s}
    spike |= {"requests": 1200, "worst_us": 40_000, "cause": "slow_sync", "evidence": []}
    spike |= {"node": 0, "shard": 0, "user": None, "client_id": None, "topic": None}
    return spike | {"path_us": {}} | fields


def open_with(tab, url, view, spikes):
    tab.open(f"{url}/#search")
    tab.value(f"window.now = {FIRST_ORDER_MS}; window.spikes = {json.dumps(spikes)}; {STAND_IN}")
    tab.click("header a", view)


def test_a_pause_is_noticed_on_the_overview_and_named_in_the_view(one_tab):
    def causes_after_a_pause():
        with paused(broker):
            time.sleep(1)
        return [it["cause"] for it in ask(url, "spikes?threshold_ms=500")["spikes"]]

    tab = one_tab
    with own_broker() as broker:
        url = url_of(broker)
        with sending(broker, new_topic(broker, "steady")):
            tab.until(lambda: any(it["produced_messages"] for it in ask(url, "shards")["shards"]))
            # On a busy machine, a wait that overlaps the pause may be longer and name the cause.
            tab.until(lambda: "paused" in causes_after_a_pause())
        tab.open(url)
        tab.until(lambda: tab.each(".spiked a") and tab.each("figure"))
        tab.review("overview-spiked")
        tab.each(".spiked a", "it.focus()")
        tab.press("Enter")
        tab.until_equal("header [aria-current]", ["Spikes"])
        tab.open(f"{url}/#spikes?threshold_ms=500")
        shown = tab.until(lambda: card(tab, "Paused process or host"))
        assert any("did not run" in it for it in shown["evidence"])
        assert "Caused by client" not in shown
        tab.review("spikes-paused")


def test_a_throttled_client_is_blamed_and_its_request_has_stages(one_tab):
    def causes_after_a_message():
        client.produce(topic, bytes(4000))
        assert client.flush(raw.PATIENCE_S) == 0
        return [it["cause"] for it in ask(url, "spikes?threshold_ms=100")["spikes"]]

    tab = one_tab
    with own_broker() as broker:
        url, topic = url_of(broker), new_topic(broker, "limited")
        quota = ["quota", "set", "--for-client", MARKUP, "producer_byte_rate=10000"]
        deployment.keelmq(broker.address, *quota)
        client = producer(broker, {"client.id": MARKUP})
        tab.until(lambda: "client_quota" in causes_after_a_message())
        tab.open(f"{url}/#spikes?threshold_ms=100")
        shown = tab.until(lambda: card(tab, "Client quota"))
        assert (shown["Caused by client"], shown["User"]) == (MARKUP, "ANONYMOUS")
        assert "throttle" in shown["stages"]
        tab.review("spikes-throttled")
        tab.click(".spike a", topic)
        tab.until_equal("h2", [topic])


def test_the_empty_view_says_what_a_spike_is_at_each_threshold(tab, url):
    open_with(tab, url, "Spikes", [])
    assert "10 times as long" in tab.until(lambda: tab.each(".empty"))[0]
    tab.review("empty-spikes")
    tab.press("Tab")
    for _ in range(2):
        tab.press("ArrowDown")
    tab.until(lambda: "took at least 100 ms" in "".join(tab.each(".empty")))
    assert tab.value("location.hash") == "#spikes?threshold_ms=100"

    tab.open(f"{url}/#spikes?threshold_ms=soon")
    tab.reload()
    assert "must be a whole number" in tab.until(lambda: tab.each(".problem"))[0]


def test_every_cause_and_stage_has_words_and_names_stay_text(one_tab, url):
    tab, causes, stages = one_tab, variants("cause.rs"), variants("path.rs")
    assert "slow_sync" in causes and "sync" in stages
    spikes = [made_up(age_s, cause=it) for age_s, it in enumerate(causes)]
    spikes[0] |= {"client_id": MARKUP + "long" * 100, "user": STEERING, "topic": "t" * 249}
    spikes[0] |= {"evidence": [MARKUP, STEERING], "path_us": dict.fromkeys(stages, 3000)}
    spikes[1] |= {"client_id": "", "path_us": {"turn": 5, "write": 10_000, "sync": 30_000}}
    open_with(tab, url, "Spikes", spikes)
    first, second, *_ = shown = tab.until(lambda: tab.each(".spike", CARD))
    assert len(shown) == len(causes) and not {it["cause"] for it in shown} & set(causes)
    assert (first["time"], first["Length"]) == ("2096-10-02 07:06:40 UTC", "50 ms")
    assert (first["Caused by client"], first["User"]) == (spikes[0]["client_id"], STEERING_SHOWN)
    assert (first["evidence"], first["stages"]) == ([MARKUP, STEERING_SHOWN], stages)
    assert all(tab.each(".stages small"))
    assert "whichever stage" in tab.each(".stages .note")[0]
    assert (second["Caused by client"], second["Slow requests"]) == ("empty", "1,200")
    write, sync = tab.each(".spike:nth-child(2) .track span", "it.offsetWidth")
    assert round(sync / write) == 3
    tab.review("spikes-of-every-cause")

    tab.focus(".spike a", "t" * 249)
    tab.value(f"spikes.forEach(it => it.unix_us += 7); spikes.unshift({json.dumps(made_up(-1))})")
    tab.until(lambda: len(tab.each(".spike")) == len(causes) + 1)
    assert tab.focused() == ["a", "t" * 249]


def test_the_notice_covers_five_minutes_of_the_brokers_clock(one_tab, url):
    tab = one_tab
    spikes = [made_up(10), made_up(200, length_us=600_000, cause="election"), made_up(400)]
    open_with(tab, url, "Overview", spikes)
    tab.until_equal(".spiked a", ["2 spikes in the last 5 min · Longest: 600 ms · Election"])
    tab.value("now += 600_000")
    tab.until_equal(".spiked a", [])
