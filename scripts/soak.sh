#!/usr/bin/env bash
# Runs a mixed load for long, and fails if the broker's use of anything grows. See --help and PERF.md.
scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# scripts/test.sh leaves confluent-kafka there.
PATH=${CARGO_TARGET_DIR:-$scripts/../target}/venv/bin:$PATH
exec python3 -B "$scripts/lib/soak.py" "$@"
