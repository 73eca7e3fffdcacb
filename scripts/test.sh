#!/usr/bin/env bash
# Runs every check: formatting, lints, the Rust tests, the benchmarks once each, and the tests of
# stock Kafka clients on both drivers and on three nodes, of the web page, the scripts and the guides.
#
# Needs Rust and Python 3.10 or later. Python packages go in target/venv, kafkajs in target/node, and
# inferno and promtool in target/tools. The S3 server is MinIO, in target/minio if micromamba is there,
# or else moto. Node.js, kcat, fio, perf, ip, curl and Chromium come from apt when that needs no password.
# Without one of the last five, or promtool, its tests are skipped, except in CI, where they fail.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
venv=$target/venv
requirements=tests/requirements.txt
python=$(command -v python3)

run() {
    printf '\n== [%d s] %s\n' "$SECONDS" "$*"
    "$@"
}

install_python_packages() {
    # The copy is made last, so an interrupted installation is done again.
    cmp -s "$requirements" "$venv/requirements.txt" && return
    run "$python" -m venv --clear "$venv"
    run "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements"
    cp "$requirements" "$venv/requirements.txt"
}

install_node_packages() {
    local manifest=tests/clients/package.json prefix=$target/node
    cmp -s "$manifest" "$prefix/installed.json" && return
    install -D --mode=644 "$manifest" "$prefix/package.json"
    run npm install --prefix "$prefix" --no-package-lock --ignore-scripts --no-audit --no-fund
    cp "$manifest" "$prefix/installed.json"
}

install_s3_server() {
    command -v minio >/dev/null || [[ -x $target/minio/bin/minio ]] && return
    command -v micromamba >/dev/null &&
        run micromamba create --yes --quiet --prefix "$target/minio" -c conda-forge minio-server &&
        return
    run "$venv/bin/python" -m pip install --quiet --disable-pip-version-check 'moto[server]>=5,<6'
}

# Takes pairs of a program and its Debian package.
install_programs() {
    local missing=()
    while (($#)); do
        command -v "$1" >/dev/null || missing+=("$2")
        shift 2
    done
    ((${#missing[@]})) || return 0
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    ((EUID == 0)) || apt=(sudo --non-interactive "${apt[@]}")
    run "${apt[@]}" update && run "${apt[@]}" install --no-install-recommends "${missing[@]}" && return
    echo "install these with your package manager: ${missing[*]}" >&2
    [[ -z ${CI:-} ]]
}

# Out of Debian's package, because installing that would start a Prometheus.
install_promtool() {
    command -v promtool >/dev/null && return
    mkdir -p "$target/tools/bin"
    (
        cd "$target/tools" && run apt-get -qq download prometheus &&
            dpkg-deb --fsys-tarfile prometheus_*.deb |
            tar --extract --directory=bin --strip-components=3 ./usr/bin/promtool &&
            rm prometheus_*.deb
    ) || [[ -z ${CI:-} ]]
}

install_all() {
    install_python_packages
    install_s3_server
    install_programs node nodejs npm npm
    install_node_packages
    install_programs kcat kcat fio fio c++filt binutils openssl openssl chromium chromium
    install_programs perf linux-perf ip iproute2 curl curl
    install_promtool
    run scripts/flamegraph.sh --check || [[ -z ${CI:-} ]]
}

lint_scripts() {
    run shellcheck .ci/run scripts/*.sh
    run ruff format --check scripts tests
    run ruff check scripts tests
    run mypy
}

# Its own limit for each test does not cover a hang at its exit.
python_tests=(timeout --foreground --verbose --kill-after=10 20m pytest --quiet)

# Runs a command beside the others. `finish` with the same name waits for it, and shows its output.
declare -A started
start() {
    "${@:2}" >"$target/$1.txt" 2>&1 &
    started[$1]=$!
}

finish() {
    local status=0
    wait "${started[$1]}" || status=$?
    cat "$target/$1.txt"
    return "$status"
}

lint_rust() {
    renice -n 19 "$BASHPID" >/dev/null
    run cargo clippy --locked --all-targets -- -D warnings
    # A pass of its own, because what the feature exports no longer counts as dead code.
    run cargo clippy --locked --features unstable-internals --lib --bench micro -- -D warnings
    # The store's benchmark is a package of its own. It takes keelmq without the server, so this checks that too.
    run cargo fmt --check --manifest-path bench/store/Cargo.toml
    run cargo clippy --locked --manifest-path bench/store/Cargo.toml -- -D warnings
    run cargo fmt --check --manifest-path bench/bare/Cargo.toml
    run cargo clippy --locked --manifest-path bench/bare/Cargo.toml -- -D warnings
    run cargo fmt --check --manifest-path fuzz/Cargo.toml
    run cargo fmt --check --manifest-path tests/history/Cargo.toml
    run cargo clippy --locked --manifest-path tests/history/Cargo.toml --all-targets -- -D warnings
}

mkdir -p "$target"
export PATH=$venv/bin:$PATH:$target/tools/bin CARGO_TARGET_DIR=$target RUFF_NO_CACHE=true
trap wait EXIT

run cargo fmt --check
start installs install_all
# This also builds target/debug/keelmq, which the Python tests start. With the same features in each
# command, the library is built once.
run cargo test --locked --features unstable-internals --no-run
finish installs
lint_scripts
run cargo test --locked --features unstable-internals
run cargo test --locked --features unstable-internals --bench micro
run cargo test --locked --manifest-path tests/history/Cargo.toml --lib
run cargo build --locked --manifest-path tests/history/Cargo.toml
# The clients' tests mostly wait, so the lints take the time that they leave.
start lints lint_rust
start epoll run scripts/without-io-uring.sh "${python_tests[@]}" tests/clients
start nodes run env KEELMQ_TEST_NODES=3 "${python_tests[@]}" tests/clients
run "${python_tests[@]}" tests/clients
finish epoll
finish nodes
start tier run "${python_tests[@]}" tests/tier
run "${python_tests[@]}" tests/web
run "${python_tests[@]}" tests/scripts
run "${python_tests[@]}" tests/guides
finish tier
finish lints
