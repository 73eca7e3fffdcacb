#!/usr/bin/env bash
# Measures failover, and the cost of idle topics, in a cluster. See --help and docs/testing.md.
scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# scripts/test.sh leaves confluent-kafka there.
PATH=${CARGO_TARGET_DIR:-$scripts/../target}/venv/bin:$PATH
exec python3 -B "$scripts/lib/cluster_bench.py" "$@"
