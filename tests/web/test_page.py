"""The page as a whole: its first screen, its policy, its users' rights, and a lost broker."""

import subprocess
from pathlib import Path

import pytest
from site_data import FILLERS, ask, own_broker, paused, send, sending, url_of

import deployment
import raw
import server

VIEWS = ["Overview", "Topics", "Groups", "Queues", "Transactions", "Clients", "Spikes"]
VIEWS += ["Cluster", "Search"]
ADMIN = {"KEELMQ_USER": "admin", "KEELMQ_PASSWORD": "open-sesame"}
# Of every other user.
PASSWORD = "a-password"


def run_in_shell(line, variables=None):
    """As a user who has pasted it, with `keelmq` for the binary under test."""
    script = f'keelmq() {{ "$0" "$@"; }}; {line}'
    command = ["sh", "-c", script, Path(server.BINARY).resolve()]
    return subprocess.check_output(command, env=variables or {}, text=True, timeout=raw.PATIENCE_S)


def test_an_empty_broker_gives_its_address_and_commands_that_work(tab):
    with own_broker() as broker:
        tab.open(url_of(broker))
        assert tab.copy(".listener .copy") == broker.address
        assert tab.each("figure") == []
        tab.review("empty-overview")
        produce, consume = (tab.copy(f".welcome > div:nth-of-type({it}) .copy") for it in (2, 3))
        run_in_shell(produce)
        assert run_in_shell(consume) == "hello\n"
        tab.until(lambda: len(tab.each("figure")) == 4 and not tab.each(".welcome"))


def test_every_view_of_an_empty_broker_says_so(one_tab):
    tab = one_tab
    with own_broker() as broker:
        tab.open(url_of(broker))
        assert tab.each("header nav a") == VIEWS
        for view, beginnings in [
            ("Topics", ["No topics"]),
            ("Groups", ["No groups"]),
            ("Queues", ["No queues"]),
            ("Transactions", ["No open transactions"]),
            ("Clients", ["No request has failed", "No client is connected", "No quota"]),
            ("Cluster", ["No backup"]),
            ("Search", []),
        ]:
            tab.click("header a", view)
            tab.until_equal("header [aria-current]", [view])
            tab.until_equal(lambda: len(tab.each(".empty")), len(beginnings))
            assert all(map(str.startswith, tab.each(".empty"), beginnings))
            assert tab.each(".problem") == []
            tab.review(f"empty-{view.lower()}")


@pytest.fixture
def traffic(broker):
    """Messages of 1,000 bytes, to two topics."""
    with sending(broker, "clicks", "clicks", "payments"):
        yield


def test_charts_follow_the_traffic_of_each_shard(one_tab, url, traffic):
    def is_busy(row):
        return row[4].endswith("kB") and row[7].endswith("s")

    tab = one_tab
    tab.open(url)
    rows = tab.until(lambda: sum(map(is_busy, it := tab.rows())) == 2 and it)
    assert [row[0] for row in rows] == ["shard 0", "shard 1", "shard 2"]
    for _, _, _, produced, bytes_in, fetched, *_ in filter(is_busy, rows):
        assert 0.99 < float(bytes_in.split()[0]) / float(produced) < 1.1 and fetched == "0"

    # The lines of the two busy shards leave the axis, on which that of the third stays.
    lines = "figure:first-child path"
    tab.until(lambda: all(tab.each(lines, "it.getBBox().width")))
    heights = sorted(tab.each(lines, "it.getBBox().y"))
    assert heights[1] < heights[2] == max(tab.each("figure line", "+it.getAttribute('y1')"))
    tab.review("overview")
    tab.point("figure svg")
    assert "shard 2" in tab.until(lambda: tab.each(".tip"))[0]

    tab.click(".legend button", "shard 1")
    assert len(tab.each(lines)) == 1
    tab.choose("[name=unit]", "bytes")
    tab.choose("[name=stage]", "sync")
    assert tab.each("figcaption span")[1:3] == ["bytes a second", "p99, sync"]

    tab.click("header a", "Topics")
    tab.until_equal("figure", [])
    tab.click("header a", "Overview")
    assert all(tab.until(lambda: tab.each(lines, "it.getBBox().width")))


def test_the_policy_stops_markup_that_a_bug_would_let_in(one_tab, url):
    tab = one_tab
    tab.open(url)
    attempt = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert tab.value(attempt) == "TypeError"
    tab.value("document.body.setAttribute('style', 'display: none')")
    assert tab.value("getComputedStyle(document.body).display") == "block"
    tab.until(lambda: tab.value("1") and len(tab.events("Log.entryAdded")) >= 2)
    tab.browser.events.clear()


def test_both_schemes_are_styled(one_tab, url):
    one_tab.open(url)
    for scheme, colour in [("dark", "rgb(15, 18, 24)"), ("light", "rgb(245, 246, 248)")]:
        one_tab.prefer(scheme)
        assert one_tab.value("getComputedStyle(document.body).backgroundColor") == colour


def is_beside(tab, button):
    """Whether the problem is in the foot that has this button, and both are in view."""
    return tab.is_in_view(f".foot:has({button}) .problem") and tab.is_in_view(button)


def test_a_paused_broker_is_reported_by_the_button_while_the_page_still_waits(tab, broker, url):
    tab.open(f"{url}/#topics?prefix=sensor")
    tab.until_equal(tab.names, FILLERS[:50])
    assert tab.each("#status") == ["connected"]
    with paused(broker):
        tab.click("button", "Next")
        # So neither has come from the request's time-out.
        for place in ["#warning", ".problem"]:
            assert "Still waiting" in tab.until(lambda place=place: tab.each(place))[0]
        assert tab.each("#status") == ["not connected"] and tab.is_in_view("#warning")
        assert is_beside(tab, ".pager") and tab.names() == FILLERS[:50]
        tab.review("paused")
    tab.until_equal(tab.names, FILLERS[50:100])
    tab.until_equal("#status, #warning, .problem", ["connected"])


def test_a_stopped_broker_is_reported_by_the_button_and_what_was_read_stays(tab):
    with own_broker() as broker:
        send(broker, "events", *[str(it) for it in range(30)], partition=0)
        tab.open(f"{url_of(broker)}/#topic?topic=events")
        tab.until(lambda: tab.each(".more"))
    tab.until_equal("#status", ["not connected"])
    tab.click("button", "Older messages")
    tab.until_equal(".problem", ["The broker does not answer."])
    assert is_beside(tab, ".more") and tab.focused() == ["button", "Older messages"]
    assert tab.is_in_view("#warning") and len(tab.each("article")) == 25
    tab.review("stopped")


def administer(broker, line):
    deployment.keelmq(
        broker.address, *line.split(), login=ADMIN | {"KEELMQ_NEW_PASSWORD": PASSWORD}
    )


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Bob may consume `orders` in the group `billing`, and nothing else."""
    password = tmp_path_factory.mktemp("guarded") / "password"
    password.write_text(ADMIN["KEELMQ_PASSWORD"])
    flags = ["--admin", "admin", "--admin-password-file", password]
    with own_broker(*flags, scheme="sasl_plaintext://") as broker:
        for line in [
            "topic create orders",
            "topic create salaries",
            "user add bob",
            "acl add bob --consumer --topic orders --group billing",
        ]:
            administer(broker, line)
        yield broker


def signed_in(broker, user, password):
    return url_of(broker).replace("//", f"//{user}:{password}@")


def statuses(tab):
    return {it["response"]["status"] for it in tab.events("Network.responseReceived")}


def test_a_consumer_first_sees_its_topics_and_no_refusal(tab, guarded):
    tab.open(signed_in(guarded, "bob", PASSWORD))
    tab.until_equal(tab.names, ["orders"])
    assert tab.each("#status") == ["connected · bob"]
    views = ["Topics", "Groups", "Queues", "Transactions", "Search"]
    assert tab.each("header nav a") == views
    tab.review("consumer")
    for view in views[1:4]:
        tab.click("header a", view)
        tab.until_equal("header [aria-current]", [view])
        tab.until(lambda: tab.each(".empty"))
    # Links that an operator has shared.
    for view in ["spikes", "cluster"]:
        tab.value(f"location.hash = '{view}'")
        tab.until("location.hash === '#topics'")
    tab.click("td a", "orders")
    tab.until(lambda: tab.each(".empty, article"))
    assert tab.each(".problem") == [] and 403 not in statuses(tab)

    tab.click(".tabs a", "Settings")
    assert "is not allowed" in tab.until(lambda: tab.each(".problem"))[0]


def test_an_administrator_sees_every_view_and_a_command_with_the_login(one_tab, guarded):
    tab = one_tab
    assert "give a user and password" in ask(url_of(guarded), "cluster")["error"]
    tab.open(signed_in(guarded, "admin", "open-sesame") + "/#topic?topic=salaries")
    assert tab.each("header nav a") == VIEWS
    run_in_shell(tab.copy(".empty .copy"), {"KEELMQ_PASSWORD": "open-sesame"})
    tab.until_equal("[aria-label=Value] pre", ["hello"])


def test_the_views_follow_a_users_rights_until_the_user_is_deleted(one_tab, guarded):
    tab = one_tab
    administer(guarded, "user add carol")
    tab.open(signed_in(guarded, "carol", PASSWORD))
    tab.until_equal(".empty", ["No topics to show."])
    administer(guarded, "acl add carol --cluster --operation describe-configs")
    tab.click("header a", "Clients")
    tab.until_equal("h3, .empty, .problem", ["Quotas", "No quota is set."])
    administer(guarded, "acl add carol --cluster --operation describe")
    tab.until_equal("header nav a", VIEWS)
    assert 403 not in statuses(tab)
    administer(guarded, "user delete carol")
    tab.until(lambda: tab.each("#warning"))
