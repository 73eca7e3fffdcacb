#!/usr/bin/env bash
# Measures keelmq beside fio and another broker. See --help and docs/profiling.md.
exec python3 -B "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/lib/compare.py" "$@"
