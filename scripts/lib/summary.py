"""From the rounds of a comparison to its figures and its table.

A ratio is taken within each round, between runs that were seconds apart, and the table shows the
median of those. A machine that drifts moves both sides of such a ratio together.

In summary.json a figure is null, or has `median`, `min`, `max` and `rounds`. The summary has
`nodes` and `workloads`. Each workload has its settings in `workload`, `fio` (`commits_per_s`,
`sequential_bytes_per_s`, `sequential_read_bytes_per_s`), `brokers`, and `bare`, which is null or
has the fields of a broker:

- `name`, `nodes`, `replicas`, `peak_rss_bytes`, `generator_limited_rounds` and `warnings`.
- `messages_per_s`, `bytes_per_s`, `compression_ratio` and `cpu_us_per_message`, as in a run.
- `p50_us` and `p99_us`, of the acknowledgement, or of the fetch for consumers alone.
- `neighbour_requests_per_s`, which the broker answered for the workload's neighbour.
- `messages_per_fio_commit`, `share_of_fio_sequential` and `share_of_fio_read`.
- `keelmq_rate_ratio`, `keelmq_p99_ratio` and `keelmq_cpu_ratio`: keelmq's figure divided by this
  broker's.
"""

import re
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from fio import Unit
from plot import Line
from tools import Json

# Where OWN is a cluster, SINGLE runs beside it.
OWN, SINGLE, BASELINE, BARE = "keelmq", "keelmq, 1 node", "baseline", "bare server"


@dataclass
class Rounds:
    """All that was measured of one workload. Each list has an entry for each round."""

    reports: dict[str, list[Json]] = field(default_factory=dict)
    unit: Unit | None = None
    fio: list[float] = field(default_factory=list)


def throughput(report: Json) -> Json:
    """The side that a workload is there to measure: the consumers if they run by themselves."""
    reads_back = report["workload"]["messages"] and report["consume"]
    side: Json = report["consume" if reads_back or not report["produce"] else "produce"]
    return side


def rate(report: Json) -> float:
    return float(throughput(report)["messages_per_s"])


def stored_bytes_per_s(report: Json) -> float:
    """What the values come to on the disk, where they lie as compressed as they were sent."""
    return float(throughput(report)["bytes_per_s"] / (report["compression_ratio"] or 1))


def latency_us(report: Json, field: str) -> float | None:
    side = throughput(report)
    latency = side.get("ack_latency") or side.get("fetch_latency")
    return float(latency[field]) if latency and field in latency else None


def p99_us(report: Json) -> float | None:
    return latency_us(report, "p99_us")


def neighbour_rate(report: Json) -> float | None:
    return float(report["neighbour"]["requests_per_s"]) if report.get("neighbour") else None


def cpu_us(report: Json) -> float | None:
    cpu: float | None = report["broker"]["cpu_us_per_message"]
    return cpu


def spread(figures: Iterable[float | None]) -> Json | None:
    """The median and the range, unless a round lacks the figure."""
    rounds = list(figures)
    known = [figure for figure in rounds if figure is not None]
    if not known or known != rounds:
        return None
    median = statistics.median(known)
    return {"median": median, "min": min(known), "max": max(known), "rounds": known}


def ratios(above: Iterable[float | None], below: Iterable[float | None]) -> Json | None:
    return spread(a / b if a and b else None for a, b in zip(above, below, strict=True))


def summarise(rounds: Rounds) -> Json:
    return {
        "workload": rounds.reports[OWN][0]["workload"],
        "fio": {u.value: spread(rounds.fio) if u is rounds.unit else None for u in Unit},
        "brokers": [summarise_broker(name, rounds) for name in rounds.reports if name != BARE],
        "bare": summarise_broker(BARE, rounds) if BARE in rounds.reports else None,
    }


def summarise_broker(name: str, rounds: Rounds) -> Json:
    reports = rounds.reports[name]
    broker = reports[0]["broker"]
    warnings = [text for report in reports for text in report["warnings"]]
    cpus, own_cpus = (set(it["cpus"] or ()) for it in (broker, rounds.reports[OWN][0]["broker"]))
    if cpus and cpus != own_cpus:
        warnings.append(f"it ran on CPUs {sorted(cpus)}, and keelmq on {sorted(own_cpus)}")
    rates = [rate(report) for report in reports]
    bytes_per_s = [throughput(report)["bytes_per_s"] for report in reports]
    stored = [stored_bytes_per_s(report) for report in reports]

    def against_fio(unit: Unit, figures: list[float]) -> Json | None:
        return ratios(figures, rounds.fio) if rounds.unit is unit else None

    def own_over(figure: Callable[[Json], float | None]) -> Json | None:
        if name == OWN:
            return None
        return ratios(map(figure, rounds.reports[OWN]), map(figure, reports))

    return {
        "name": name,
        "nodes": broker["nodes"],
        "replicas": broker["replicas"],
        "messages_per_s": spread(rates),
        "bytes_per_s": spread(bytes_per_s),
        "compression_ratio": spread(report["compression_ratio"] for report in reports),
        "p50_us": spread(latency_us(report, "p50_us") for report in reports),
        "neighbour_requests_per_s": spread(map(neighbour_rate, reports)),
        "p99_us": spread(map(p99_us, reports)),
        "cpu_us_per_message": spread(map(cpu_us, reports)),
        "peak_rss_bytes": spread(report["broker"]["peak_rss_bytes"] for report in reports),
        "messages_per_fio_commit": against_fio(Unit.COMMIT, rates),
        "share_of_fio_sequential": against_fio(Unit.SEQUENTIAL, stored),
        "share_of_fio_read": against_fio(Unit.READ, stored),
        "keelmq_rate_ratio": own_over(rate),
        "keelmq_p99_ratio": own_over(p99_us),
        "keelmq_cpu_ratio": own_over(cpu_us),
        "generator_limited_rounds": sum(report["generator"]["limited"] for report in reports),
        "warnings": list(dict.fromkeys(warnings)),
    }


def number(value: float) -> str:
    """Three significant digits, or the whole number if that has more."""
    for least, decimals in [(99.95, 0), (9.995, 1), (0.9995, 2)]:
        if value >= least:
            return f"{value:,.{decimals}f}"
    return f"{value:#.3g}"


def cell(figure: Json | None, unit: str = "", scale: float = 1, ranged: bool = True) -> str:
    if figure is None:
        return ""
    median, low, high = (number(figure[key] * scale) for key in ("median", "min", "max"))
    return f"{median}{unit}" + (f" ({low}–{high})" if ranged and low != high else "")


def literal(text: str) -> str:
    """`text` as one line that Markdown shows as it is."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return re.sub(r"[\\`*_|<>&\[\]~]", r"\\\g<0>", printable)


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines] + [""]


def servers(entry: Json) -> list[Json]:
    """The brokers of one workload, and the bare server if it ran."""
    return [*entry["brokers"], *filter(None, [entry["bare"]])]


def p99_lines(summary: Json) -> dict[str, Line]:
    lines: dict[str, Line] = {}
    for entry in summary["workloads"]:
        for broker in filter(lambda broker: broker["p99_us"], servers(entry)):
            point = entry["workload"]["rate_per_s"], broker["p99_us"]["median"] / 1000
            lines.setdefault(broker["name"], []).append(point)
    return lines


def markdown(summary: Json) -> str:
    figures, against, notes = [], [], []
    for entry in summary["workloads"]:
        name, offered = literal(entry["workload"]["name"]), entry["workload"]["rate_per_s"]
        name += f" at {offered:,.0f}/s" if offered else ""
        for broker in servers(entry):
            start = [name, literal(broker["name"])]
            figures.append(start + figure_cells(broker, summary["rounds"]))
            if broker["keelmq_rate_ratio"]:
                keys = ["keelmq_rate_ratio", "keelmq_p99_ratio", "keelmq_cpu_ratio"]
                against.append(start + [cell(broker[key], " ×") for key in keys])
            if beside := cell(broker["neighbour_requests_per_s"]):
                notes.append(f"- {', '.join(start)}: the neighbour made {beside} requests a second")
            notes += [f"- {', '.join(start)}: {literal(text)}" for text in broker["warnings"]]
        if ratio := cell(entry["brokers"][0]["compression_ratio"], ":1", ranged=False):
            meaning = "MB/s is before that, and a share of fio's rate is after"
            notes.append(f"- {name}: batches are compressed {ratio}. {meaning}.")
        commits, written, read = (entry["fio"][unit.value] for unit in Unit)
        if disk := cell(commits, " commits/s") or cell(written or read, " MB/s", 1e-6):
            figures.append([name, "fio", "", "", disk, "", "", ""])

    header = ["Workload", "Run", "Messages/s", "MB/s", "Against fio", "p99, ms"]
    lines = table([*header, "CPU per message, µs", "Generator at its limit"], figures)
    if against:
        lines += table(["Workload", "keelmq against", "Rate", "p99", "CPU per message"], against)
    lines.append(f"Rounds: {summary['rounds']}. Each figure is the median, then the range.")
    lines += clusters(summary)
    return "\n".join(lines + ([""] + notes if notes else [])) + "\n"


def clusters(summary: Json) -> list[str]:
    """A sentence for each broker of more than one node."""
    brokers = (broker for entry in summary["workloads"] for broker in entry["brokers"])
    sentences = (
        f"{literal(it['name'])}: {it['nodes']} nodes, replication factor {it['replicas']}. "
        "Its CPU is the sum over the nodes."
        for it in brokers
        if it["nodes"] > 1
    )
    return list(dict.fromkeys(sentences))


def figure_cells(broker: Json, rounds: int) -> list[str]:
    limited = broker["generator_limited_rounds"]
    return [
        cell(broker["messages_per_s"]),
        cell(broker["bytes_per_s"], scale=1e-6, ranged=False),
        cell(broker["messages_per_fio_commit"], " per commit")
        or cell(broker["share_of_fio_sequential"], "% of sequential", 100)
        or cell(broker["share_of_fio_read"], "% of direct read", 100),
        cell(broker["p99_us"], scale=1e-3),
        cell(broker["cpu_us_per_message"]),
        f"in {limited} of {rounds}" if limited else "no",
    ]
