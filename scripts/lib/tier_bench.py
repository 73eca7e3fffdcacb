"""Measures tiering against a MinIO on loopback, which shares the load generator's CPUs."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import s3_server
import tools
from compare import split_cpus
from s3_server import BUCKET, Server
from tools import Failure, Json


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tier-bench.sh",
        description=__doc__,
        epilog="Flags after -- go to keelmq bench. KEELMQ names the binary [default: build it].",
    )
    parser.add_argument(
        "part",
        choices=["reads", "producers"],
        help="look-ups and a scan of remote data, or the producers' p99 with and without uploads",
    )
    parser.add_argument("--rounds", type=tools.positive, default=3, help="[default: 3]")
    parser.add_argument("--dir", type=Path, default=Path(), help="for scratch data [default: .]")
    parser.add_argument(
        "--bucket-dir",
        type=Path,
        help="for MinIO's data; /dev/shm keeps it off the broker's disk [default: --dir]",
    )
    return tools.parse_args(parser)


def download_rate(server: Server, cpus: list[int]) -> float:
    """Bytes a second, when each object is fetched whole in turn and thrown away.

    It runs where the consumer does, so that the server shares its CPUs in both runs.
    """
    keys = [key for key in server.keys("") if key.endswith(".object")]
    buffer, total, allowed = bytearray(1 << 20), 0, os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    began = time.monotonic()
    for key in keys:
        with server.request("GET", key) as reply:
            total += sum(iter(lambda: reply.readinto(buffer), 0))
    rate = total / (time.monotonic() - began)
    os.sched_setaffinity(0, allowed)
    return rate


def reads(bench: Callable[..., Json], server: Server, cpus: list[int]) -> dict[str, float]:
    report = bench("tier", "--tier", f"s3://{BUCKET}")
    tiers, settled = report["lookups"]["tiers"], report["lookups"]["settled"]
    if not tiers:
        raise Failure("nothing was uploaded; write more messages")
    hit, miss, files = settled["hit"], settled["miss"], settled["uploaded_files"]
    scan, download = report["consume"]["bytes_per_s"], download_rate(server, cpus)
    return {
        "local MB": tiers["local_bytes"] / 1e6,
        "remote MB": tiers["remote_bytes"] / 1e6,
        "peak RSS MiB": report["broker"]["peak_rss_bytes"] / 2**20,
        "remote index files": files,
        "hit p50 ms": hit["latency"]["p50_us"] / 1e3,
        "hit index reads, p50": hit["remote_index_reads"]["p50"],
        "hit index reads, mean": hit["remote_index_reads"]["mean"],
        "hit message reads, p99": hit["remote_message_reads"]["p99"],
        "miss p50 ms": miss["latency"]["p50_us"] / 1e3,
        "miss reads per file": miss["remote_index_reads"]["mean"] / max(files, 1),
        "scan MB/s": scan / 1e6,
        "download MB/s": download / 1e6,
        "scan / download": scan / download,
    }


def producers(bench: Callable[..., Json], server: Server, _: list[int]) -> dict[str, float]:
    runs = [bench("tier-rate"), bench("tier-rate", "--tier", f"s3://{BUCKET}")]
    local, tiered = (run["produce"]["ack_latency"]["p99_us"] for run in runs)
    return {
        "objects uploaded": sum(key.endswith(".object") for key in server.keys("")),
        "p99 ms, no tier": local / 1e3,
        "p99 ms, uploading": tiered / 1e3,
        "uploading / no tier": tiered / local,
    }


def one_round(args: argparse.Namespace, keelmq: str, directory: Path) -> dict[str, float]:
    _, load_cpus = split_cpus(None, None)
    # The server is a guest on the generator's CPUs, and must not make that late.
    launcher = ["taskset", "--cpu-list", ",".join(map(str, load_cpus)), "chrt", "--idle", "0"]
    with (
        tempfile.TemporaryDirectory(dir=args.bucket_dir or directory, prefix="minio-") as bucket,
        s3_server.serving(Path(bucket).resolve(), launcher) as server,
    ):

        def bench(*words: str) -> Json:
            command = [keelmq, "bench", *words, "--json", "--dir", str(directory)]
            text = tools.output("keelmq bench", command + args.bench_flags, env=server.env())
            return dict(json.loads(text))

        return (reads if args.part == "reads" else producers)(bench, server, load_cpus)


def measure() -> None:
    args, rounds = parse_args(), []
    keelmq = tools.keelmq()
    for number in range(args.rounds):
        tools.say(f"round {number + 1} of {args.rounds}")
        with tempfile.TemporaryDirectory(dir=args.dir, prefix="keelmq-tier-") as directory:
            rounds.append(one_round(args, keelmq, Path(directory).resolve()))
    for name in rounds[0]:
        figures = [each[name] for each in rounds]
        all_of_them = " ".join(f"{figure:.4g}" for figure in figures)
        print(f"{name:24}{statistics.median(figures):10.4g}   ({all_of_them})")


if __name__ == "__main__":
    tools.main("tier-bench.sh", measure)
