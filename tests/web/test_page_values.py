"""How keys, values and headers are shown and copied."""

import base64
import itertools
import json

import pytest
from site_data import MARKUP, STEERING_SHOWN, new_topic, send

VALUE = "[aria-label=Value]"
# The place on the screen of a piece of text in an element.
PLACE = """(root, piece) => {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
  while (!walker.nextNode().data.includes(piece));
  const at = walker.currentNode.data.indexOf(piece);
  range.setStart(walker.currentNode, at);
  range.setEnd(walker.currentNode, at + piece.length);
  return range.getBoundingClientRect().toJSON();
}"""


@pytest.fixture
def show(tab, broker, url):
    """Opens a topic that has one message."""

    def show(value, **fields):
        topic = new_topic(broker, "values")
        send(broker, topic, value, **fields)
        tab.open(f"{url}/#topic?topic={topic}")
        tab.until(lambda: tab.each("h2") == [topic] and tab.each("article"))

    return show


def shown(tab):
    (text,) = tab.each(f"{VALUE} pre")
    return text


def runs_from_left(tab, selector, *pieces):
    """Whether the pieces are on one line, in this order."""
    (boxes,) = tab.each(selector, f"{json.dumps(pieces)}.map(piece => ({PLACE})(it, piece))")
    is_one_line = max(it["top"] for it in boxes) < min(it["bottom"] for it in boxes)
    return is_one_line and all(a["right"] <= b["left"] + 1 for a, b in itertools.pairwise(boxes))


def test_json_is_indented_with_exact_numbers_and_copied_as_it_was_sent(tab, show):
    lines = [
        {"sku": f"A-{it}", "note": 'a "b", {c}: [\\', "tags": [], "of": {}} for it in range(70)
    ]
    exact = '{"id":12345678901234567890,"price":1.10,"huge":1E400,"2":-0,"2":null,"lines":'
    value = exact + json.dumps(lines, separators=(",", ":")) + "}"
    show(value, key="order-1")
    head = '{\n  "id": 12345678901234567890,\n  "price": 1.10,\n  "huge": 1E400,\n  "2": -0,\n'
    tail = json.dumps({"lines": lines}, indent=2).removeprefix("{\n")
    assert shown(tab) == head + '  "2": null,\n' + tail
    assert tab.each(".size") == ["7 B", f"{len(value) / 1000:.3g} kB"] and len(value) > 4000
    tab.review("json")
    assert tab.copy(f"{VALUE} .copy") == value
    tab.click(f"{VALUE} button", "Text")
    assert shown(tab) == value
    assert tab.copy("[aria-label=Key] .copy") == "order-1"


def test_bytes_are_shown_in_hex_and_copied_without_a_label(tab, show):
    value = b"\xff\x00<b>keel" + bytes(range(128, 256))
    show(value, headers=[("sum", b"\xff\x00")])
    assert shown(tab).startswith("0000  ff 00 3c 62 3e 6b 65 65") and "..<b>kee" in shown(tab)
    assert tab.each(f"{VALUE} pre", "it.scrollWidth <= it.clientWidth") == [True]
    assert tab.each(".size") == ["137 B"]
    assert tab.each("[aria-label=Headers] pre") == ["sum: /wA="] and tab.each(".base64") == ["/wA="]
    tab.review("binary")
    assert tab.copy(f"{VALUE} .copy") == value.hex()
    tab.click(f"{VALUE} button", "Base64")
    # As over plain HTTP from another machine.
    tab.value("void Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    assert tab.copy(f"{VALUE} .copy") == shown(tab) == base64.b64encode(value).decode()


@pytest.mark.parametrize("is_escaped", [False, True])
def test_hebrew_in_json_keeps_its_order(tab, show, is_escaped):
    key = '{"שם":"דנה","גיל":7}'
    show(json.dumps({"ברכה": "שלום עולם", "גיל": 41}, ensure_ascii=is_escaped), key=key)
    # A key is left of its value, and a string's own words run from the right.
    assert runs_from_left(tab, f"{VALUE} pre", "ברכה", "עולם", "שלום")
    assert runs_from_left(tab, f"{VALUE} pre", "גיל", "41")
    tab.click("[aria-label=Key] button", "Text")
    assert runs_from_left(tab, "[aria-label=Key] pre", "{", "שם", "דנה", "גיל", "7")
    tab.review("hebrew")


def test_persian_keeps_its_order_and_overrides_are_still_shown(tab, show):
    headers = [("name", "a\u200cb"), ("file", "\u202egnp.exe")]
    show("من می\u200cخواهم", key="אחד\u202eשתיים", headers=headers)
    assert shown(tab) == "من می\u200cخواهم"
    assert runs_from_left(tab, f"{VALUE} pre", "خواهم", "می", "من")
    assert runs_from_left(tab, "[aria-label=Key] pre", "שתיים", "U+202E", "אחד")
    assert tab.each("[aria-label=Headers] pre") == ["name: aU+200Cbfile: U+202Egnp.exe"]
    assert runs_from_left(tab, "[aria-label=Headers] pre", "U+202E", "gnp", "exe")
    tab.review("persian")


def test_hostile_messages_stay_text(tab, url):
    tab.open(f"{url}/#topic?topic=hostile")
    fields = "[...it.querySelectorAll('pre')].map(it => it.textContent)"
    _binary, *texts = tab.until(lambda: tab.each("article", fields))
    assert texts == [
        [MARKUP, "null"],
        [MARKUP, "x" * 20_000 + "80,000 moreShow all"],
        [MARKUP, STEERING_SHOWN],
        [MARKUP, MARKUP, f"{MARKUP}: {MARKUP}empty: emptyabsent: null"],
    ]
    tab.review("hostile")
    tab.click("button", "Show all")
    assert tab.each(f"{VALUE} pre")[2] == "x" * 100_000 and tab.focused()[0] == "pre"


def test_deep_json_and_floods_of_controls_take_few_elements(tab, show):
    headers = [(f"h{it}", "v") for it in range(60)]
    show("[" * 5000 + '"\u202e",' * 5000 + "0" + "]" * 5000, key="\x01" * 10_000, headers=headers)
    assert tab.value("document.querySelectorAll('article *').length") < 1000
    assert max(map(len, shown(tab).splitlines()[:-1])) < 70
    assert tab.each("[aria-label=Key] pre") == ["‹U+0001›" * 10_000]
    tab.click("[aria-label=Headers] button", "Show all")
    assert len(tab.each("[aria-label=Headers] pre > div")) == 60
