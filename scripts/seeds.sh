#!/usr/bin/env bash
# Runs the whole-broker simulation for many seeds, on every CPU. See docs/simulation.md.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

usage() {
    cat <<'TEXT'
Usage: scripts/seeds.sh [--cluster] [COUNT [FIRST]]

Runs COUNT trials (20000) from seed FIRST (0), names each seed that fails, and prints what the trials
held. It exits 1 if any fails. With KEELMQ_TRACE=1, a trial prints its history and the broker's log.
With --cluster, the trials are those of clusters.
TEXT
}

trials=every_promise_holds_under_every_fault
if [[ ${1:-} == --cluster ]]; then
    trials=every_promise_holds_on_a_cluster
    shift
fi
count=${1:-20000} first=${2:-0}
if [[ $count == -h || $count == --help ]]; then
    usage
    exit
elif (($# > 2)) || [[ ! $count =~ ^[1-9][0-9]{0,11}$ || ! $first =~ ^(0|[1-9][0-9]{0,17})$ ]]; then
    echo "COUNT is a whole number from 1, and FIRST from 0" >&2
    usage >&2
    exit 2
fi

# A release build is faster, and keelmq keeps the checks of a debug build in it.
KEELMQ_SEEDS=$first..$((first + count)) cargo test --locked --release --lib \
    --config profile.release.package.keelmq.debug-assertions=true \
    --config profile.release.package.keelmq.overflow-checks=true \
    --config profile.release.package.keelmq.debug=false \
    -- --nocapture "$trials" || exit 1
