"""The lists of topics and groups, by mouse and by keyboard."""

from site_data import FILLERS, GROUPS, MARKUP, ORDERS, STEERING_SHOWN, ask, new_topic

import deployment


def test_topics_are_paged_and_filtered_and_a_reload_keeps_the_place(tab, url):
    tab.open(f"{url}/#topics")
    orders = tab.until(lambda: tab.row("orders"))
    assert (orders["Partitions"], orders["Messages"]) == ("2", str(ORDERS))
    tab.review("topics")
    tab.type("input[type=search]", "none")
    tab.until_equal(".empty", ["No topic's name starts with that."])
    tab.type("input[type=search]", "sensor")
    tab.until_equal(tab.names, FILLERS[:50])
    tab.click("button", "Next")
    tab.until_equal(tab.names, FILLERS[50:100])
    tab.reload()
    tab.until_equal(tab.names, FILLERS[50:100])
    assert tab.each("input", "it.value") == ["sensor"]


def test_the_focus_stays_on_the_pager_and_follows_into_a_topic_and_back(tab, url):
    tab.open(f"{url}/#topics?prefix=sensor")
    tab.focus("button", "Next")
    for page in [FILLERS[50:100], FILLERS[100:], FILLERS[100:]]:
        tab.press("Enter")
        tab.until_equal(tab.names, page)
        assert tab.focused() == ["button", "Next"] and tab.is_in_view(".pager")

    tab.focus("td a", "sensor-104")
    tab.press("Tab")
    tab.press("Enter")
    tab.until_equal(tab.focused, ["h2", "sensor-105"])
    tab.focus(".tabs a", "Partitions")
    tab.press("Enter")
    tab.until_equal(tab.names, ["partition 0"])
    assert tab.focused() == ["a", "Partitions"]
    tab.value("history.go(-2)")
    tab.until_equal(tab.focused, ["a", "sensor-105"])


def test_the_focus_stays_with_its_topic_while_others_come_and_go(tab, broker, url):
    stem = f"shifting{tab.width}"
    middle, last = (new_topic(broker, f"{stem}-{it}") for it in "mz")
    tab.open(f"{url}/#topics?prefix={stem}")
    tab.focus("td a", middle)
    first = new_topic(broker, f"{stem}-a")
    tab.until_equal(tab.names, [first, middle, last])
    tab.press("Enter")
    tab.until_equal(tab.focused, ["h2", middle])

    tab.value("history.back()")
    tab.until_equal(tab.focused, ["a", middle])
    deployment.keelmq(broker.address, "topic", "delete", middle)
    tab.until_equal(tab.names, [first, last])
    tab.press("Enter")
    assert tab.focused()[0] == "div" and tab.each("h2") == ["Topics"]


def test_each_group_has_its_name_and_its_lag_on_one_line(tab, url):
    tab.open(f"{url}/#groups")
    lags = {row[0]: row[-1] for row in tab.until(tab.rows)}
    shown = ["billing", MARKUP, STEERING_SHOWN, 'a"} 1U+000Ab\\', "..", "long" * 128]
    assert [int(lags[name]) for name in shown] == [ORDERS - 2 * it for it in range(len(GROUPS))]
    boxes = "[it.firstChild, it.lastChild].map(it => it.getBoundingClientRect().toJSON())"
    for name, lag in tab.each("tbody tr", boxes):
        assert name["top"] == lag["top"] and name["right"] <= lag["left"] < lag["right"] < tab.width
    tab.review("groups")


def test_a_group_shows_its_partitions_whatever_its_name(tab, url):
    tab.open(f"{url}/#groups")
    for number, name in enumerate(["billing", MARKUP, STEERING_SHOWN, 'a"} 1U+000Ab\\', ".."]):
        tab.click("td a", name)
        tab.until_equal(
            tab.rows, [["orders", it, str(number), "30", str(30 - number)] for it in "01"]
        )
        assert tab.focused() == ["h2", name]
        if name == MARKUP:
            tab.review("group")
        tab.click(".trail a")
        tab.until_equal("h2", ["Consumer groups"])

    tab.click("td a", "..")
    tab.click("[data-title=Committed] a")
    tab.until(lambda: tab.each(".facts a")[:1] == ["partition 0, offset 4"])
    tab.open(f"{url}/#group?group=nobody")
    tab.until_equal(".problem", [ask(url, "offsets?group=nobody")["error"]])


def test_a_late_answer_for_an_earlier_filter_is_dropped(tab, url):
    tab.open(f"{url}/#topics")
    tab.until(tab.rows)
    tab.hold_replies("topics")
    tab.type("input[type=search]", "clicks")
    assert tab.rows() == []
    tab.stop_holding()
    tab.type("input[type=search]", "orders")
    tab.until_equal(tab.names, ["orders"])
    tab.release_replies()
    assert tab.names() == ["orders"]
