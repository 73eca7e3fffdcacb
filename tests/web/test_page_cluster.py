"""Three nodes, seen through one of them."""

import collections

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from site_data import FIRST_ORDER_MS, ask, open_transaction

import clusters
import queues
import raw

PARTITIONS = 6


def url_of(node):
    return f"http://127.0.0.1:{node.http_port}"


def fill(cluster):
    """Each partition has a log of its own and one message, so every node leads some."""
    clusters.create_topic(cluster, "spread", {"partition.groups": PARTITIONS}, PARTITIONS)
    client = Producer(clusters.settings(cluster))
    for number in range(PARTITIONS):
        client.produce("spread", str(number), partition=number, timestamp=FIRST_ORDER_MS + number)
    assert client.flush(raw.PATIENCE_S) == 0


def check_nodes(tab, cluster):
    def leaders_agree():
        partitions = admin.list_topics("spread").topics["spread"].partitions.values()
        led = collections.Counter(it.leader for it in partitions)
        return {it["node"]: it["led_partitions"] for it in ask(url, "nodes")["nodes"]} == led

    own, admin = cluster.nodes[1], AdminClient(clusters.settings(cluster))
    url = url_of(own)
    tab.until(leaders_agree)
    tab.open(f"{url}/#cluster")
    tab.until_equal("#health .badge", ["healthy"])
    rows = tab.until(tab.rows)
    assert sorted(it[2] for it in rows) == sorted(it.address for it in cluster.nodes)
    assert [(it[1], it[4]) for it in rows] == [("up", str(PARTITIONS))] * 3
    assert tab.row(f"node {ask(url, 'cluster')['node_id']}this one")["Address"] == own.address
    tab.review("cluster")


def check_that_each_node_shows_what_others_lead(tab, cluster):
    with queues.Queue(cluster.nodes[0].address, "jobs") as jobs:
        jobs.create()
        jobs.send([b"first", b"last"])
        queues.work_until(jobs.worker(), b"last")
    client = open_transaction(cluster.nodes[0], "hanging", "jobs", "open")
    for url in map(url_of, cluster.nodes):
        tab.open(f"{url}/#topic?topic=spread")
        tab.until_equal("[aria-label=Value] pre", list("543210"))
        tab.open(f"{url}/#queues")
        tab.until(lambda: tab.row("jobs").get("Accepted") == "2")
        tab.open(f"{url}/#transactions")
        tab.click("td a", "jobs")
        tab.until_equal("article .badge", ["pending"])
    client.abort_transaction()


def check_losses(tab, cluster):
    second_lost, own, lost = cluster.nodes
    url, lost_id = url_of(own), ask(url_of(lost), "cluster")["node_id"]
    lost.kill()
    tab.open(f"{url}/#cluster")
    tab.until_equal("#health .badge", ["node_down", "under_replicated_partitions"])
    tab.until(lambda: tab.row(f"node {lost_id}").get("State") == "down")
    tab.until_equal("#status", ["2 problems"])
    tab.review("cluster-ailing")
    tab.open(f"{url}/#topic?topic=spread&tab=partitions")
    tab.until_equal("td .bad", [f"{lost_id} out of sync"] * PARTITIONS)
    tab.until_equal("[data-title=End]", ["1"] * PARTITIONS)
    tab.review("partitions-ailing")

    second_lost.kill()
    tab.open(f"{url}/#cluster")
    tab.until(lambda: "no_quorum" in tab.each("#health .badge"))
    tab.review("cluster-without-quorum")
    tab.open(f"{url}/#topic?topic=spread")
    tab.until(lambda: "Messages may be missing" in "".join(tab.each(".problem")))
    tab.review("topic-without-leaders")


def test_any_node_shows_the_whole_cluster_and_the_loss_of_others(one_tab):
    with clusters.running() as cluster:
        fill(cluster)
        check_nodes(one_tab, cluster)
        check_that_each_node_shows_what_others_lead(one_tab, cluster)
        check_losses(one_tab, cluster)
