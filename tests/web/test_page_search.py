"""The search, and its place in the address."""

import pytest
from site_data import MARKUP, ORDERS, new_topic, open_transaction

HEADERS = "[aria-label=Headers] pre"


def find(tab, topic, by, text):
    tab.type("[name=topic]", topic)
    tab.choose("[name=by]", by)
    tab.choose("[name=text]", text)
    tab.click("button", "Find")
    tab.until(lambda: tab.each("article, .empty, .problem"))


def traces(numbers):
    return [f"trace: t={it}" for it in numbers]


def test_messages_are_found_by_key_header_and_id(tab, url):
    tab.open(f"{url}/#topic?topic=orders")
    tab.click("a", "Find by key, header or ID")
    tab.until_equal(lambda: tab.each("[name=topic]", "it.value"), ["orders"])
    find(tab, "orders", "key", "order+1&2")
    for shown in [50, ORDERS]:
        tab.click("button", "Older messages")
        tab.until_equal(HEADERS, traces(reversed(range(ORDERS)))[:shown])
    assert tab.each(".summary, .more") == ["60 messages, newest first."]

    find(tab, "orders", "header", "trace=t=7")
    assert tab.each(HEADERS) == traces([7])
    find(tab, "orders", "id", tab.each(".facts code")[0])
    assert tab.each(HEADERS) == traces([7])
    find(tab, "hostile", "base64", "/wA=")
    assert len(tab.each("article")) == 1
    find(tab, "orders", "key", "none")
    assert tab.each(".empty, .problem") == ["No message matches."]
    tab.review("no-match")


def test_a_search_without_a_text_gives_the_newest_and_each_has_a_link_of_its_own(tab, url):
    tab.open(f"{url}/#search")
    find(tab, "orders", "key", "")
    assert tab.each(HEADERS) == traces(range(59, 34, -1))
    tab.click(".facts a", "partition 0, offset 28")
    tab.until_equal(HEADERS, traces([56]))


@pytest.mark.parametrize("text", ["order+1&2", ""])
def test_a_search_between_two_dates_is_in_the_address(tab, url, text):
    tab.open(f"{url}/#search")
    tab.choose("[name=from]", "2096-10-02T07:07")
    tab.choose("[name=to]", "2096-10-02T07:07:02")
    find(tab, "orders", "key", text)
    assert tab.each(HEADERS) == traces([22, 21, 20])
    tab.review("search")
    shared, fields = tab.value("location.href"), tab.each("input, select", "it.value")

    find(tab, "orders", "header", "trace=t=21")
    assert tab.each(HEADERS) == traces([21])
    tab.value("history.back()")
    tab.until_equal(HEADERS, traces([22, 21, 20]))

    # Whoever it is sent to may be anywhere.
    tab.call("Emulation.setTimezoneOverride", timezoneId="Asia/Tehran")
    tab.reload()
    tab.until_equal(HEADERS, traces([22, 21, 20]))
    assert (tab.value("location.href"), tab.each("input, select", "it.value")) == (shared, fields)


def test_a_preset_fills_in_the_time(tab, url):
    tab.open(f"{url}/#search?topic=hostile&to=2001-01-01T00:00")
    tab.click("button", "Last hour")
    tab.until(lambda: len(tab.each("article")) == 5)
    since, until = tab.each(
        "[name=from], [name=to]", "Date.now() - Date.parse(it.value + 'Z') || 0"
    )
    assert 3_600_000 <= since < 3_700_000 and until == 0


def test_mistakes_are_named(tab, url):
    for query, cause in [
        ("by=base64&text=!", "That is not base64."),
        ("by=key&from=yesterday", "From must be a time such as 2026-01-31T09:00:00."),
        ("by=key&from=2026-02-01T00:00&to=2026-01-01T00:00", "From is after To."),
        ("by=colour&text=red", "A search is by key, base64, header or id."),
    ]:
        tab.open(f"{url}/#search?topic=orders&{query}")
        tab.until_equal(".problem", [cause])
    find(tab, MARKUP, "key", "k")
    assert tab.each(".problem") == [f"topic '{MARKUP}': the topic does not exist"]


@pytest.mark.parametrize("field", ["topic", "text"])
def test_results_never_show_under_another_search(tab, url, field):
    tab.open(f"{url}/#search")
    find(tab, "orders", "key", "order+1&2")
    tab.hold_replies("messages")
    tab.click("button", "Older messages")
    tab.stop_holding()
    tab.type(f"[name={field}]", "clicks")
    tab.release_replies()
    assert tab.each("article, .more, .summary") == []


def test_aborted_and_pending_messages_are_marked(tab, broker, url):
    def marked():
        script = "[it.querySelector('[aria-label=Value] pre'), it.querySelector('.badge')]"
        return tab.each("article", f"{script}.map(it => it?.textContent ?? null)")

    topic = new_topic(broker, "ledger")
    client = open_transaction(broker, topic, topic, "kept")
    for end, value in [(client.commit_transaction, "undone"), (client.abort_transaction, "open")]:
        end()
        client.begin_transaction()
        client.produce(topic, value, "key")
        client.flush()
    everything = [["open", "pending"], ["undone", "aborted"], ["kept", None]]

    tab.open(f"{url}/#search")
    find(tab, topic, "key", "key")
    assert marked() == [["kept", None]]
    tab.click("[name=uncommitted]")
    tab.click("button", "Find")
    tab.until_equal(marked, everything)

    tab.open(f"{url}/#topic?topic={topic}&partition=0&live=on")
    tab.until_equal(marked, [["kept", None]])
    assert "holds 1 offset back" in tab.until(lambda: tab.each(".notice"))[0]
    tab.click("[name=uncommitted]")
    tab.until_equal(marked, everything)
    tab.review("uncommitted")
    client.commit_transaction()
    tab.until_equal(marked, [["open", None], *everything[1:]])
    assert tab.each(".notice") == []
