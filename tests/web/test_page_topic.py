"""One topic: its newest messages, the live tail, jumps, and its other tabs."""

from browser import WIDTHS
from site_data import FIRST_ORDER_MS, GROUPS, ORDERS, ask, new_topic, send

VALUES = "[aria-label=Value] pre"


def orders(tab):
    """The number of each order that is shown."""
    return [int(it.removeprefix("trace: t=")) for it in tab.each("[aria-label=Headers] pre")]


def until_orders(tab, numbers):
    tab.until_equal(lambda: orders(tab), list(numbers))


def test_a_topic_opens_on_its_newest_messages_and_the_focus_goes_on_to_older_ones(tab, url):
    tab.open(f"{url}/#topics")
    tab.click("td a", "orders")
    until_orders(tab, range(59, 34, -1))
    assert tab.each("time")[0] == "2096-10-02 07:07:39.000 UTC"
    tab.review("topic")
    for first, last in [(34, 10), (9, 0)]:
        tab.focus("button", "Older messages")
        tab.press("Enter")
        until_orders(tab, range(59, last - 1, -1))
        kind, text = tab.focused()
        assert kind == "article" and text.endswith(f"t={first}")
    assert tab.each(".summary, .more") == ["60 messages, newest first."]


def test_it_jumps_to_an_offset_and_to_a_time(tab, url):
    tab.open(f"{url}/#topic?topic=orders")
    if tab.width == WIDTHS["phone"]:
        tab.click("summary", "Jump to an offset or a time")
    tab.type("[name=partition]", "1")
    tab.type("[name=offset]", "2")
    tab.press("Enter")
    until_orders(tab, [5, 3, 1])
    tab.reload()
    until_orders(tab, [5, 3, 1])
    tab.click("a", "Newer messages")
    until_orders(tab, range(55, 5, -2))
    tab.click("a", "Newest messages")
    until_orders(tab, range(59, 9, -2))

    tab.choose("[name=partition]", "")
    tab.choose("[name=to]", "2096-10-02T07:06:43")
    tab.click("button", "Jump")
    until_orders(tab, [3, 2, 1, 0])
    tab.review("jump")
    tab.choose("[name=to]", "2001-01-01T00:00")
    tab.click("button", "Jump")
    tab.until_equal(".empty", ["No message is in that range."])
    tab.type("[name=partition]", "7")
    tab.press("Enter")
    tab.until_equal(".problem", [ask(url, "topics/orders/newest?partition=7")["error"]])


def test_the_live_tail_shows_new_messages_until_it_is_paused(tab, broker, url):
    def checks():
        sent = tab.value("1") and tab.events("Network.requestWillBeSent")
        return sum("/partitions" in it["request"]["url"] for it in sent)

    topic = new_topic(broker, "tailed", partitions=2)
    tab.open(f"{url}/#topic?topic={topic}")
    assert f"produce {topic} --broker {broker.address}" in tab.until(lambda: tab.each(".empty"))[0]
    tab.review("empty-topic")
    send(broker, topic, "A", partition=0, timestamp=1000)
    tab.until_equal(VALUES, ["A"])

    tab.click("button", "Live tail")
    tab.reload()
    tab.click("[aria-label=Value] button", "Hex")
    (as_hex,) = tab.each(VALUES)
    send(broker, topic, "B", partition=1, timestamp=2000)
    tab.until_equal(VALUES, ["B", as_hex])
    assert tab.focused() == ["button", "Hex"]
    tab.review("live")

    tab.click("button", "Live tail")
    before = checks()
    send(broker, topic, "C", partition=0, timestamp=3000)
    tab.until(lambda: checks() > before)
    assert tab.each(VALUES) == ["B", as_hex]
    tab.click("button", "Live tail")
    tab.until_equal(VALUES, ["C", "B", as_hex])


def test_its_partitions_settings_and_groups_are_shown(tab, url):
    tab.open(f"{url}/#topic?topic=orders&tab=partitions")
    node = ask(url, "cluster")["node_id"]
    rows = [[f"partition {it}", "0", "30", "0", f"node {node}", str(node)] for it in (0, 1)]
    tab.until_equal(tab.rows, rows)
    tab.review("partitions")

    tab.click(".tabs a", "Settings")
    retention = tab.until(lambda: tab.row("retention.ms"))
    assert (retention["Value"], retention["Set by"]) == ("6048000007 d", "default")
    assert tab.rows()[0] == ["index.headers", "trace", "this topic"]
    tab.review("settings")

    tab.click(".tabs a", "Groups")
    assert tab.until(lambda: tab.row("billing"))["Lag"] == str(ORDERS)
    assert len(tab.rows()) == len(GROUPS)
    tab.until_equal(".empty", ["No share group reads this topic."])
    tab.review("topic-groups")
    tab.open(f"{url}/#topic?topic=hostile&tab=groups")
    tab.until(lambda: len(tab.each(".empty")) == 2)
    tab.review("empty-topic-groups")


def test_a_topic_that_does_not_exist_is_named(tab, url):
    tab.open(f"{url}/#topic?topic=ordres")
    tab.until_equal(".problem", ["topic 'ordres': the topic does not exist"])
    assert tab.each(".empty") == []


def test_the_routes_of_a_topic_give_its_values(url):
    def places(query):
        page = ask(url, f"topics/orders/newest?{query}")
        return [(it["partition"], it["offset"]) for it in page["messages"]], page["cursor"]

    found, cursor = places("max=7")
    while cursor:
        more, cursor = places(f"max=7&cursor={cursor}")
        found += more
    assert found == [(it % 2, it // 2) for it in reversed(range(ORDERS))]
    assert places("partition=1&offset=1") == ([(1, 1), (1, 0)], None)
    since, until = FIRST_ORDER_MS + 3000, FIRST_ORDER_MS + 5000
    assert places(f"since={since}&until={until}") == ([(1, 2), (0, 2), (1, 1)], None)

    node = ask(url, "cluster")["node_id"]
    first = ask(url, "topics/orders/partitions?max=1")
    second = ask(url, f"topics/orders/partitions?cursor={first['cursor']}")
    common = {"leader": node, "replicas": [node], "in_sync": [node]}
    common |= {"start": 0, "stable": 30, "end": 30}
    both = first["partitions"] + second["partitions"]
    assert both == [common | {"partition": it} for it in (0, 1)] and second["cursor"] is None
