"""The rules and the dashboard in packaging/monitoring, held to promtool and to real scrapes."""

import json
import re
import subprocess

import pytest
import scrapes
import yaml

from tools import ROOT

SHIPPED = ROOT / "packaging" / "monitoring"
GROUPS = yaml.safe_load((SHIPPED / "alerts.yaml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
# By the heading of the runbook.
ALERTS = {it["annotations"]["runbook"].partition("#")[2]: it for it in RULES if "alert" in it}
DASHBOARD = json.loads((SHIPPED / "dashboard.json").read_text())
TARGETS = [it for panel in DASHBOARD["panels"] for it in panel.get("targets", [])]
METRIC = r"\b(keelmq[_:][\w:]+|process_\w+|up)\b"

SHARD, QUEUE = 'shard="0"', 'group="packers",topic="orders"'
TOO_LARGE = 'keelmq_request_errors_total{api="Produce",error="MESSAGE_TOO_LARGE"}'
DROPPED = f"keelmq_queue_dropped_messages_total{{{QUEUE}}}"
DROPPED_ELSEWHERE = f'keelmq_queue_dropped_messages_total{{{QUEUE},instance="b"}}'
LAG = f"keelmq_group_lag_messages{{{QUEUE}}}"


def disk(free):
    sizes = {"keelmq_disk_size_bytes": 1000, "keelmq_disk_reserve_bytes": 50}
    return sizes | {"keelmq_disk_free_bytes": free}


def histogram(name, labels, quick_percent):
    """The others take from half a second to a second."""
    counts = {"0.01": quick_percent, "0.5": quick_percent, "1": 100, "+Inf": 100}
    return {f'{name}_bucket{{{labels},le="{le}"}}': f"0+{it}x60" for le, it in counts.items()}


def syncs(quick_percent):
    return histogram("keelmq_sync_duration_seconds", SHARD, quick_percent)


def requests(api, quick_percent):
    return histogram("keelmq_request_duration_seconds", f'api="{api}"', quick_percent)


def budget(name, used):
    labels = f'{{{SHARD},budget="{name}"}}'
    return {f"keelmq_budget_used_bytes{labels}": used, f"keelmq_budget_limit_bytes{labels}": 100}


def one(series, fires, *stays_quiet, beside=None):
    """The cases of an alert that differ in one series."""
    cases = [{series: values} | (beside or {}) for values in [fires, *stays_quiet]]
    return cases[:1], cases[1:]


# For each alert, the hours in which it fires, and those in which it must not. An hour has a value
# of each series for each minute, in promtool's notation, or a number that holds throughout.
CASES = {
    "scrape_failed": ([{"up": 0}], [{"up": "1x9 0 1x50"}, {'up{job="other-"}': 0}]),
    "node_down": one(
        "keelmq_cluster_nodes_up", 2, "3x9 2x2 3x50", beside={"keelmq_cluster_nodes": 3}
    ),
    "no_quorum": one("keelmq_cluster_has_quorum", 0, "1x9 0 1x50"),
    "leaderless_partitions": one("keelmq_leaderless_partitions", 4, "0x9 4 0x50"),
    "under_replicated_partitions": one("keelmq_under_replicated_partitions", 4, "4x10 0x50"),
    "journal_failed": one(f"keelmq_journal_failed{{{SHARD}}}", 1, 0),
    "failed_logs": one(f"keelmq_failed_logs{{{SHARD}}}", 2, 0),
    "disk_full": one(f"keelmq_disk_full{{{SHARD}}}", 1, 0),
    "disk_filling": ([disk(140), disk("480-3x60")], [disk(160), disk("1000-5x60")]),
    "slow_disk": ([syncs(95)], [syncs(100)]),
    "backup_behind": one("keelmq_backup_age_seconds", "0+60x60", 20),
    "backup_missing": (
        [{"keelmq_backup_age_seconds": "20x9 stale"}],
        [
            {},
            # Another node has taken over.
            {
                "keelmq_backup_age_seconds": "20x9 stale",
                'keelmq_backup_age_seconds{instance="b"}': "_x11 20x50",
            },
        ],
    ),
    "uploads_behind": one(f"keelmq_tier_lag_segments{{{SHARD}}}", 3, "3x10 0x50"),
    "request_errors": (
        # The second is a single burst, with which the series begins.
        [{TOO_LARGE: "0+10x60"}, {TOO_LARGE: "_x20 200x40"}],
        [
            {TOO_LARGE: "_x20 2x40"},
            # Prometheus begins to scrape a broker that had the errors long ago.
            {TOO_LARGE: "_x20 200x40", "up": "_x20 1x40"},
            {TOO_LARGE.replace("MESSAGE_TOO_LARGE", "NOT_LEADER_OR_FOLLOWER"): "0+100x60"},
            {TOO_LARGE.replace("Produce", "CreateTopics"): "0+100x60"},
        ],
    ),
    "slow_produces": ([requests("Produce", 95)], [requests("Produce", 100), requests("Fetch", 0)]),
    "shard_busy": one(f"keelmq_shard_cpu_seconds_total{{{SHARD}}}", "0+55x60", "0+40x60"),
    "connections_full": one(
        f"keelmq_connections{{{SHARD}}}",
        95,
        80,
        beside={f"keelmq_connections_limit{{{SHARD}}}": 100},
    ),
    "memory_short": ([budget("groups", 95)], [budget("groups", 80), budget("pages", 100)]),
    "quota_refusals": one('keelmq_quota_refusals_total{quota="max_groups"}', "0x20 1x40", 7),
    "coordinator_unavailable": one("keelmq_group_coordinators_unavailable", 1, "8x2 0x58"),
    "group_falling_behind": one(LAG, "0+500x60", "90000-500x60", "0+10x60"),
    "long_transaction": one("keelmq_oldest_transaction_age_seconds", "0+60x60", 30),
    "queue_stalled": one(f"keelmq_queue_oldest_message_age_seconds{{{QUEUE}}}", "0+60x60", 100),
    "dead_letters_blocked": one(
        f"keelmq_queue_awaiting_dead_letter_messages{{{QUEUE}}}", 2, "2x2 0x58"
    ),
    "jobs_dropped": (
        [{DROPPED: "5x20 6x40"}],
        # In the second, a partition has no leader for a while, and then another node leads it.
        [{DROPPED: 5}, {DROPPED: "5x20 stale", DROPPED_ELSEWHERE: "1x30 6x30"}],
    ),
    "failed_logins": one("keelmq_failed_logins_total", "0x20 13x40", "0x20 2x40"),
    "denials": one("keelmq_denials_total", "0+10x60", "0x20 2x40"),
}


def run(promtool, *arguments):
    done = subprocess.run([promtool, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run_checks(promtool, directory, inputs, checks, *rules):
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    file = {"rule_files": list(map(str, rules)), "evaluation_interval": "1m", "tests": [test]}
    (directory / "tests.yaml").write_text(json.dumps(file))
    run(promtool, "test", "rules", directory / "tests.yaml")


def input_series(name, labels, values):
    pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def expect(expression, has_result, at):
    """Whether the expression gives any series."""
    wanted = [{"labels": "{}", "value": 1}] if has_result else []
    return {"expr": f"group({expression})", "eval_time": at, "exp_samples": wanted}


def query(target):
    """As Grafana sends it."""
    variables = {"$job": "keelmq", "$instance": ".*", "$__rate_interval": "5m"}
    return re.sub(r"\$\w+", lambda it: variables[it[0]], target["expr"])


@pytest.fixture(scope="module")
def scraped():
    """What Prometheus would hold of a busy cluster, with the series that it makes itself."""
    held = []
    for node, text in enumerate(scrapes.of_busy_cluster()):
        own = {"job": "keelmq", "instance": f"node-{node}"}
        found = [*scrapes.samples(text), scrapes.Sample("up", {}, 1)]
        held += [it._replace(labels=it.labels | own) for it in found]
    return held


def test_promtool_accepts_the_rules_and_the_example(promtool):
    run(promtool, "check", "rules", "--lint-fatal", SHIPPED / "alerts.yaml")
    run(promtool, "check", "config", SHIPPED / "prometheus.yaml")


def test_each_alert_fires_in_trouble_with_the_labels_of_its_summary_and_not_otherwise(
    promtool, tmp_path
):
    def add_hour(kind, series, fires):
        # Each is a job of its own, so that promtool evaluates the rules only once.
        job = f"keelmq-{kind}-{len(checks)}"
        for selector, values in ({"up": 1} | series).items():
            ((name, labels, _),) = scrapes.samples(f"{selector} 0")
            values = values if isinstance(values, str) else f"{values}x60"
            labels = {"instance": "a"} | labels | {"job": labels.get("job", "") + job}
            inputs.append(input_series(name, labels, values))
        matchers = [f'alertname="{ALERTS[kind]["alert"]}"', f'job=~".*{job}"']
        if fires:
            named = re.findall(r"\$labels\.(\w+)", ALERTS[kind]["annotations"]["summary"])
            matchers += [f'{label}!=""' for label in named]
        fired = f'count_over_time(ALERTS{{alertstate="firing",{",".join(matchers)}}}[1h])'
        checks.append(expect(fired, fires, "1h"))

    assert CASES.keys() == ALERTS.keys()
    inputs, checks = [], []
    for kind, (firing, quiet) in CASES.items():
        assert firing and quiet
        for series in firing + quiet:
            add_hour(kind, series, fires=series in firing)
    run_checks(promtool, tmp_path, inputs, checks, SHIPPED / "alerts.yaml")


def test_every_metric_and_label_of_a_rule_or_a_panel_is_in_a_real_scrape(scraped):
    recorded = {it["record"]: re.search(METRIC, it["expr"])[0] for it in RULES if "record" in it}
    texts = [(it["expr"], it.get("annotations", {}).get("summary", "")) for it in RULES]
    texts += [(query(it), it.get("legendFormat", "")) for it in TARGETS]
    for expression, caption in texts:
        known = set()
        for name, matchers in re.findall(METRIC + r"(?:{([^}]*)})?", expression):
            series = [it.labels for it in scraped if it.name == recorded.get(name, name)]
            for label, operator, value in re.findall(r'(\w+)(=~?|![=~])"([^"]*)"', matchers):
                assert all(label in it for it in series), f"{name} has no label {label}"
                if operator.startswith("="):
                    series = [it for it in series if re.fullmatch(value, it[label])]
            assert series, f"no scrape has {name}{{{matchers}}}"
            known.update(*series)
        groupings = " ".join(re.findall(r"\b(?:by|on) \(([^)]*)\)", expression))
        named = re.findall(r"\w+", groupings) + re.findall(r"(?:{{|\$labels\.)(\w+)", caption)
        assert set(named) <= known, expression


def test_every_query_of_the_dashboard_gives_a_series_from_a_real_scrape(
    promtool, scraped, tmp_path
):
    used = set(re.findall(METRIC, " ".join(map(query, TARGETS))))
    inputs = [
        input_series(name, labels, f"{value:f}+{value:f}x2")
        for name, labels, value in scraped
        if name in used
    ]
    checks = [expect(query(it), has_result=True, at="2m") for it in TARGETS]
    run_checks(promtool, tmp_path, inputs, checks)


def test_every_query_of_the_dashboard_follows_the_chosen_cluster_and_nodes():
    for target in TARGETS:
        assert not re.search(METRIC + r'(?!{job="\$job", instance=~"\$instance")', target["expr"])


def test_each_alert_and_each_problem_of_health_has_a_runbook():
    page = (ROOT / "docs" / "alerts.md").read_text()
    for kind, alert in ALERTS.items():
        assert alert["alert"] == "Keelmq" + kind.title().replace("_", "")
        assert alert["annotations"]["runbook"] == f"docs/alerts.md#{kind}"
    sources = "".join(it.read_text() for it in (ROOT / "src" / "health").glob("*.rs"))
    kinds = set(re.findall(r'\(\s*"([a-z]+(?:_[a-z]+)+)",', sources))
    assert "disk_full" in kinds
    assert set(re.findall(r"^### (.*)", page, re.MULTILINE)) == kinds | ALERTS.keys()
