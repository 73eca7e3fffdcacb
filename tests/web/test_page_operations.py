"""Queues, transactions, clients and the backup."""

from site_data import (
    MARKUP,
    ask,
    new_topic,
    open_transaction,
    own_broker,
    producer,
    send,
    url_of,
)

import deployment
import queues
import raw


def test_a_queue_shows_its_figures_and_its_own_dead_letters(one_tab):
    def fail(queue, values):
        queue.send([*values, b"fine", b"last"])
        worker = queue.worker()
        good = (b"fine", b"last")
        queues.work_until(
            worker, b"last", lambda it: queues.ACCEPT if it.value() in good else queues.REJECT
        )
        worker.close()

    tab = one_tab
    with (
        own_broker() as broker,
        queues.Queue(broker.address, "jobs") as jobs,
        queues.Queue(broker.address, "mail") as mail,
    ):
        url = url_of(broker)
        for queue in [jobs, mail]:
            queue.create({"errors.deadletterqueue.topic.name": "dlq.jobs"})
        fail(jobs, [b'{"image": "cat.png"}', MARKUP])
        tab.open(f"{url}/#queues")
        tab.until(lambda: tab.row("jobs").get("Problem") == "dead letters wait")
        tab.click("td a", "jobs")
        tab.until(lambda: any("Its dead letters wait" in it for it in tab.each(".problem")))
        tab.review("queue-blocked")

        jobs.create_dead_letter_topic()
        fail(mail, [b"another queue's"])
        jobs.send([b"waiting"] * 3)
        figures = {"ready": 3, "in_flight": 0, "accepted": 2, "dead": 2, "dropped": 0}
        figures |= {"dead_letter_topic": "dlq.jobs", "problem": None}
        tab.until(lambda: figures.items() <= ask(url, "queues?topic=jobs")["queues"][0].items())
        tab.until(lambda: ask(url, "queues?prefix=m")["queues"][0]["dead"] == 1)
        tab.until_equal("[aria-label=Value] pre", [MARKUP, '{\n  "image": "cat.png"\n}'])
        shown = {"Ready": "3", "In flight": "0", "Delayed": "0", "Accepted": "2"}
        shown |= {"Dead letters": "2", "Dropped": "0"}
        tab.until(lambda: shown.items() <= tab.tiles().items())
        assert tab.each(".problem") == []
        tab.review("queue")

        tab.click(".trail a")
        tab.until_equal(tab.names, ["jobs", "mail"])
        assert shown.items() <= tab.row("jobs").items()
        tab.review("queues")
        tab.click("header a", "Groups")
        assert tab.until(lambda: tab.row("mail").get("Lag")) == "–"
        tab.click("td a", "mail")
        tab.until_equal(tab.names, ["mail"])
        assert tab.each("h2") == ["Queues"]
        tab.open(f"{url}/#topic?topic=mail&tab=groups")
        tab.until_equal(lambda: tab.names("#topic-queues"), ["mail"])
        tab.open(f"{url}/#queue?group=job&topic=jobs")
        tab.until_equal(".empty", ["No such queue to show."])


def test_an_open_transaction_is_listed_with_what_it_holds_back(tab, broker, url):
    topic = new_topic(broker, "held", partitions=2)
    client = open_transaction(broker, MARKUP, topic, "open")
    (listed,) = ask(url, "transactions")["transactions"]
    assert listed["partitions"] == [{"topic": topic, "partition": 0}]
    assert (listed["transactional_id"], listed["timeout_ms"]) == (MARKUP, 600_000)
    assert 0 <= listed["age_ms"] < 600_000

    tab.open(f"{url}/#topic?topic={topic}&tab=partitions")
    tab.click("[data-title='Held back'] a", "1")
    row = tab.until(lambda: tab.row(MARKUP))
    assert (row["State"], row["Time-out"]) == ("Ongoing", "10 min")
    assert (row["Producer id"], row["Writes to"]) == (
        listed["producer_id"],
        f"{topic}partition 0",
    )
    tab.review("transactions")
    tab.click("td a", topic)
    tab.until_equal("article .badge", ["pending"])

    client.abort_transaction()
    tab.until(lambda: ask(url, "transactions")["transactions"] == [])
    tab.click("header a", "Transactions")
    tab.until_equal(".empty", ["No open transactions to show."])


def test_clients_are_listed_with_their_errors_and_quotas(one_tab):
    tab = one_tab
    with own_broker() as broker:
        url = url_of(broker)
        for line in [
            "topic create small -c max.message.bytes=2000",
            "quota set --for-client importer producer_byte_rate=10000 request_percentage=50",
            "quota set --each-user max_partitions=500",
        ]:
            deployment.keelmq(broker.address, *line.split())
        importer, careless = (producer(broker, {"client.id": it}) for it in ["importer", MARKUP])
        for client, size, times in [(careless, 3000, 3), (importer, 1500, 10)]:
            for _ in range(times):
                client.produce("small", bytes(size))
                assert client.flush(raw.PATIENCE_S) == 0

        (error,) = (it for it in ask(url, "errors")["recent_errors"] if it["client_id"] == MARKUP)
        expected = {"api": "Produce", "error": "MESSAGE_TOO_LARGE", "topic": "small", "count": 3}
        assert (expected | {"user": "ANONYMOUS", "address": "127.0.0.1"}).items() <= error.items()
        assert error["first_timestamp"] <= error["last_timestamp"]
        busiest = ask(url, "clients")["clients"][0]
        assert busiest["client_id"] == "importer" and 15_000 < busiest["received_bytes"] < 20_000

        tab.open(f"{url}/#clients")
        row = tab.until(lambda: tab.row("MESSAGE_TOO_LARGE", "#errors"))
        assert (row["Times"], row["Request"], row["Topic"]) == ("3", "Produce", "small")
        assert row["Client"] == f"{MARKUP}ANONYMOUS at 127.0.0.1"
        tab.until_equal(lambda: tab.names("#connected"), ["importer", MARKUP])
        assert tab.row("importer", "#connected")["Address"] == "127.0.0.1"
        quotas = [
            ["client id importer", "producer_byte_rate10 kB/srequest_percentage50%"],
            ["user (default)", "max_partitions500"],
        ]
        tab.until_equal(lambda: sorted(tab.rows("#quotas")), quotas)
        tab.review("clients")


def test_a_backup_that_falls_behind_is_a_problem_in_every_view(one_tab, tmp_path):
    tab, bucket = one_tab, tmp_path / "bucket"
    bucket.mkdir()
    with own_broker("--tier", f"file://{bucket}", "--tier-interval", "3s") as broker:
        url = url_of(broker)
        deployment.keelmq(broker.address, "topic", "create", "kept")
        send(broker, "kept", "first")
        tab.until(lambda: (ask(url, "backup")["backup"] or {}).get("objects"))
        backup = ask(url, "backup")["backup"]
        assert backup["interval_ms"] == 3000 and backup["bytes"] > 0 and backup["point_unix_ms"]
        tab.open(f"{url}/#cluster")
        tab.until(lambda: tab.tiles().get("State") == "Up to date")
        tab.until_equal("#health .badge", ["healthy"])
        (row,) = tab.until(tab.rows)
        assert row[1:] == ["up", broker.address, "–", "1", "1"]
        tab.review("cluster-of-one")

        tab.click("header a", "Topics")
        bucket.rename(tmp_path / "away")
        bucket.touch()
        send(broker, "kept", "second")
        tab.click("#status a", "1 problem")
        tab.until_equal("#health .badge", ["backup_behind"])
        tab.until(lambda: tab.tiles().get("State") == "Behind" and tab.each("#backup .problem"))
        tab.review("backup-behind")
        bucket.unlink()
        (tmp_path / "away").rename(bucket)
