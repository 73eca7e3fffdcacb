#!/usr/bin/env bash
# Runs every check: formatting, lints, the Rust tests and the tests with stock Kafka clients.
#
# Needs Rust and Python 3.10 or later. Python packages go in target/venv. kcat comes from apt when
# that needs no password; without kcat its tests are skipped, except in CI, where they fail.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
venv=$target/venv
requirements=tests/requirements.txt

run() {
    printf '\n== %s\n' "$*"
    "$@"
}

install_python_packages() {
    # The copy is made last, so an interrupted installation is done again.
    cmp -s "$requirements" "$venv/requirements.txt" && return
    run python3 -m venv --clear "$venv"
    run "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements"
    cp "$requirements" "$venv/requirements.txt"
}

install_kcat() {
    command -v kcat >/dev/null && return
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    ((EUID == 0)) || apt=(sudo --non-interactive "${apt[@]}")
    run "${apt[@]}" update && run "${apt[@]}" install --no-install-recommends kcat && return
    echo "kcat could not be installed; install it with your package manager" >&2
    [[ -z ${CI:-} ]]
}

install_python_packages
install_kcat
export PATH=$venv/bin:$PATH CARGO_TARGET_DIR=$target RUFF_NO_CACHE=true

shopt -s nullglob
run cargo fmt --check
run cargo clippy --locked --all-targets -- -D warnings
run shellcheck .ci/run scripts/*.sh bench/*.sh
run ruff format --check scripts tests
run ruff check scripts tests
run mypy
# This also builds target/debug/keelmq, which the client tests start.
run cargo test --locked
run pytest --quiet tests/clients
