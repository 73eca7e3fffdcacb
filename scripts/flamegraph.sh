#!/usr/bin/env bash
# Profiles a broker and draws a flame graph. See --help and docs/profiling.md.
exec python3 -B "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/lib/flamegraph.py" "$@"
