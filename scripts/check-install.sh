#!/usr/bin/env bash
# Checks that `cargo install --locked` gives a keelmq that works outside the checkout: once from a
# git URL, and once from the output of `cargo package`. Both are of the last commit.
#
#   scripts/check-install.sh                 release builds
#   scripts/check-install.sh --debug         debug builds, which are quicker
#   scripts/check-install.sh --binary FILE   builds nothing, and checks that program
#
# Needs git and curl. The builds share target/install, so the dependencies are built once.
set -euo pipefail

fail() {
    echo "check-install: $*" >&2
    exit 1
}

profile=() binary=
case "$#:${1:-}" in
0:) ;;
1:--debug) profile=(--debug) ;;
2:--binary) binary=$(realpath -e "$2") ;;
*)
    echo "usage: $0 [--debug | --binary FILE]" >&2
    exit 2
    ;;
esac

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$checkout/target}/install")
export CARGO_TARGET_DIR
# Out of reach of the checkout's .cargo/config.toml, and on a disk, which /tmp often is not.
scratch=$(mktemp --directory "${TMPDIR:-/var/tmp}/keelmq-install-XXXXXXXX")
repository=$scratch/${scratch##*/}
broker=

# Cargo keeps its copies under the repository's name, which is this run's alone.
remove_sources() {
    rm -rf "$repository" "$scratch/unpacked" \
        "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${repository##*/}"-*
}

clean_up() {
    if [[ -n $broker ]]; then
        kill -KILL "$broker" 2>/dev/null || true
        wait "$broker" || true
        cat "$scratch/log" >&2
    fi
    remove_sources
    rm -rf "$scratch"
}
trap clean_up EXIT
cd "$scratch"
# The user's own broker and settings have no part in this.
unset "${!KEELMQ_@}"

install_both() {
    mkdir "$repository" unpacked
    git -C "$checkout" archive HEAD | tar --extract --directory "$repository"
    git -C "$repository" init --quiet
    git -C "$repository" add --all --force
    git -C "$repository" -c user.name=check -c user.email=check@localhost -c commit.gpgsign=false \
        commit --quiet --no-verify --message "Check the installation"

    # The repository has a second package, the store's benchmark, so this one has to be named.
    cargo install --locked "${profile[@]}" --root from-git --git "file://$repository" keelmq

    # The installation is the verification, so the crate is built only once.
    rm -f "$CARGO_TARGET_DIR"/package/keelmq-*.crate
    cargo package --locked --no-verify --manifest-path "$repository/Cargo.toml"
    # With the archive's own old times, Cargo would take an earlier run's build for fresh.
    tar --extract --touch --strip-components 1 --directory unpacked \
        --file "$CARGO_TARGET_DIR"/package/keelmq-*.crate
    cargo install --locked "${profile[@]}" --root from-package --path unpacked
    remove_sources
}

# Takes what is checked, a pattern, and the command whose output has to match it.
expect() {
    local what=$1 pattern=$2 output
    output=$(timeout 60 "${@:3}") || fail "$what failed"
    [[ $output =~ $pattern ]] || fail "$what gave: ${output:0:500}"
}

# Prints what a pattern matches in the broker's log, once it does.
await_line() {
    local deadline=$((SECONDS + 60))
    until grep --max-count 1 -oP "$1" log; do
        kill -0 "$broker" 2>/dev/null || fail "the broker exited"
        ((SECONDS < deadline)) || fail "the broker does not listen"
        sleep 0.05
    done
}

stop() {
    kill -TERM "$broker"
    wait "$broker" || fail "the broker exited with status $? when it was stopped"
    broker=
}

# Takes the program, and a broker that has the orders. A second worker finds them done.
check_queue() {
    local work=("$1" consume orders --queue workers --exit-at-end --broker "$2")
    expect "queue alter" workers "$1" queue alter workers -c share.auto.offset.reset=earliest --broker "$2"
    expect "a worker" $'^paid\nrefunded$' "${work[@]}"
    expect "a second worker" '^$' "${work[@]}"
}

check() {
    local keelmq=$1 kafka http
    printf '\n== %s\n' "$keelmq" >&2
    expect --version '^keelmq [0-9]+\.[0-9]+\.[0-9]+' "$keelmq" --version
    expect completions 'complete -F _keelmq' "$keelmq" completions bash
    expect "bench --list" many-producers "$keelmq" bench --list

    rm -rf data cluster
    : >log
    "$keelmq" serve --data-dir data --listen 127.0.0.1:0 --http 127.0.0.1:0 2>log &
    broker=$!
    kafka=$(await_line 'listening on \K127\.0\.0\.1:\d+')
    http=$(await_line 'HTTP is at \Khttp://127\.0\.0\.1:\d+')

    printf 'alice:paid\nbob:refunded\n' >orders.txt
    expect produce '^Sent 2 messages' "$keelmq" produce orders orders.txt -K : --broker "$kafka"
    expect consume $'^alice:paid\nbob:refunded$' "$keelmq" consume orders -K : -e --broker "$kafka"
    expect find $'^kmq-[^\n]*\tbob\trefunded$' "$keelmq" find orders --key bob --http "$http"
    expect "the web page" '<title>[^<]*keelmq' curl --silent --show-error --fail --noproxy '*' "$http/"
    check_queue "$keelmq" "$kafka"
    stop

    : >log
    "$keelmq" cluster local --data-dir cluster --port 0 >log 2>&1 &
    broker=$!
    await_line 'Ctrl-C stops' >/dev/null
    kafka=$(await_line '^ +2 +\K127\.0\.0\.1:\d+')
    expect "produce to a cluster" '^Sent 2 messages' "$keelmq" produce orders orders.txt -K : --broker "$kafka"
    expect "cluster status" '"holds":[1-9].*"holds":[1-9].*"holds":[1-9]' "$keelmq" cluster status --json --broker "$kafka"
    check_queue "$keelmq" "$kafka"
    stop
    echo "it serves, produces, consumes, finds, shows its page, and runs a queue and a cluster"
}

if [[ -n $binary ]]; then
    check "$binary"
else
    install_both
    check "$scratch/from-git/bin/keelmq"
    check "$scratch/from-package/bin/keelmq"
fi
