"""Injects each cause of a latency spike into real keelmq processes, under `keelmq bench`, and
checks that the report names it.

The status is 1 if a cause is right in fewer than 9 trials of 10. The JSON has `passed` and
`causes`, each with `right`, `wrong`, `no_spike`, `said_instead` and `trials`.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tools
from injections import CAUSES, NEEDS_ROOT_FOR, Rig
from tools import Failure, Json
from trials import Outcome

RULES = "Spikes are those of keelmq bench's default threshold. Every trial counts."


def parse_args() -> argparse.Namespace:
    causes = "".join(f"  {name:16}{it.__doc__}\n" for name, it in CAUSES.items())
    parser = argparse.ArgumentParser(
        prog="spikes.sh",
        description=__doc__,
        epilog=f"causes:\n{causes}\nThese need root: {', '.join(NEEDS_ROOT_FOR)}.\n"
        "KEELMQ names the binary to use; without it, a release build is made.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("causes", nargs="*", metavar="CAUSE", help="default: all")
    add("--trials", type=tools.positive, default=10, metavar="N", help="of each; default: 10")
    add("--dir", type=Path, default=Path(), help="for scratch data; default: .")
    add("--json", action="store_true", help="print every trial with its spikes, and no table")
    args = parser.parse_intermixed_args()
    if unknown := [it for it in args.causes if it not in CAUSES]:
        parser.error(f"unknown cause {unknown[0]}; choose from {', '.join(CAUSES)}")
    args.causes = list(dict.fromkeys(args.causes or CAUSES))
    return args


def require_rights(causes: list[str]) -> None:
    needs = [f"{it} needs root for {NEEDS_ROOT_FOR[it]}" for it in causes if it in NEEDS_ROOT_FOR]
    if needs and os.geteuid() != 0:
        others = " ".join(it for it in CAUSES if it not in NEEDS_ROOT_FOR)
        raise Failure(f"{'; '.join(needs)}. These run without it: {others}")


def try_cause(cause: str, binary: str, args: argparse.Namespace) -> list[Outcome]:
    broker_cpu, *other_cpus = sorted(os.sched_getaffinity(0))
    outcomes = []
    with tempfile.TemporaryDirectory(prefix="keelmq-spikes-", dir=args.dir) as directory:
        rig = Rig(binary, Path(directory).resolve(), broker_cpu, other_cpus or [broker_cpu])
        with contextlib.closing(CAUSES[cause](rig)) as trials:
            for number, outcome in enumerate(itertools.islice(trials, args.trials), 1):
                verdict = ": ".join(filter(None, [outcome.verdict.replace("_", " "), outcome.said]))
                tools.say(f"{cause} {number}/{args.trials}: {verdict}")
                outcomes.append(outcome)
    return outcomes


def summarize(cause: str, outcomes: list[Outcome]) -> Json:
    counts = Counter(it.verdict for it in outcomes)
    return {
        "cause": cause,
        "passed": 10 * counts["right"] >= 9 * len(outcomes),
        "right": counts["right"],
        "wrong": counts["wrong"],
        "no_spike": counts["no_spike"],
        "said_instead": dict(Counter(it.said for it in outcomes if it.said).most_common()),
        "trials": [dataclasses.asdict(it) for it in outcomes],
    }


def table(results: list[Json]) -> list[str]:
    lines = ["| Cause | Right | Wrong | No spike | Median wait, ms | Other spikes | Said instead |"]
    lines.append("|---|---|---|---|---|---|---|")
    for result in results:
        waits_us = [it["spike"]["worst_us"] for it in result["trials"] if it["spike"]]
        cells = [result[it] for it in ("cause", "right", "wrong", "no_spike")]
        cells.append(f"{statistics.median(waits_us) / 1000:.0f}" if waits_us else "-")
        cells.append(sum(len(it["others"]) for it in result["trials"]))
        cells.append(", ".join(f"{said} ({n})" for said, n in result["said_instead"].items()))
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return lines


def details(result: Json) -> list[str]:
    """Each spike that was wrong, and every spike of a calm run."""
    lines = []
    for number, trial in enumerate(result["trials"], 1):
        spikes = [trial["spike"]] if trial["verdict"] == "wrong" and trial["spike"] else []
        for spike in spikes + (trial["others"] if result["cause"] == "calm" else []):
            length = f"{spike['length_us'] / 1000:.1f} ms"
            lines.append(f"- {result['cause']}, trial {number}: {spike['cause']} for {length}")
            lines += [f"  - {it}" for it in spike["evidence"]]
    return lines


def spikes() -> None:
    args = parse_args()
    require_rights(args.causes)
    binary = tools.keelmq()
    # The user's variables, such as KEELMQ_USER and KEELMQ_TIER, are meant for another broker.
    for name in [it for it in os.environ if it.startswith("KEELMQ_") and it != "KEELMQ_IO"]:
        del os.environ[name]
    results = [summarize(it, try_cause(it, binary, args)) for it in args.causes]
    failed = [it["cause"] for it in results if not it["passed"]]
    if args.json:
        print(json.dumps({"passed": not failed, "causes": results}))
    else:
        listed = [line for it in results for line in details(it)]
        print("\n\n".join("\n".join(it) for it in (table(results), listed, [RULES]) if it))
    sys.stdout.flush()
    if failed:
        raise Failure(f"right in fewer than 9 trials of 10: {', '.join(failed)}")


if __name__ == "__main__":
    tools.main("spikes.sh", spikes)
