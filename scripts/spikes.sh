#!/usr/bin/env bash
# Injects each cause of a spike, and checks that keelmq names it. See --help and docs/profiling.md.
exec python3 -B "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/lib/spikes.py" "$@"
