#!/usr/bin/env bash
# Runs a command with io_uring blocked, as Docker blocks it. See --help and docs/containers.md.
exec python3 -B "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/lib/seccomp.py" "$@"
