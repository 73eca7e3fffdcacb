#!/usr/bin/env bash
# Measures tiering against a MinIO of its own. See --help and docs/tiering.md.
exec python3 -B "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/lib/tier_bench.py" "$@"
