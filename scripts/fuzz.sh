#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'EOF'
usage: scripts/fuzz.sh [--seconds N] [TARGET...]
       scripts/fuzz.sh --input FILE TARGET
       scripts/fuzz.sh --build

Fuzzes each target in turn, on one core, and exits 1 if any fails. The targets are request, batch,
log_files, state_files, peer and text.

  --seconds N    for each target (default: 300)
  --input FILE   runs only this input, such as one that has failed
  --build        builds the targets, and runs nothing

Needs stable Rust and a C++ compiler. cargo-fuzz is installed in target/tools unless it is on the PATH.
Logs, corpora and failing inputs go in target/fuzz/TARGET. A run goes on from the corpus of the last.
EOF
}

refuse() {
    echo "fuzz: $*; see --help" >&2
    exit 2
}

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
all=(request batch log_files state_files peer text)
seconds=300 input='' only_builds='' targets=()
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --build) only_builds=true ;;
    --seconds)
        [[ ${2:-} =~ ^[1-9][0-9]{0,8}$ ]] || refuse "--seconds takes a whole number from 1"
        seconds=$2 && shift
        ;;
    --input)
        [[ -f ${2:-} ]] || refuse "--input takes a file"
        input=$(realpath -- "$2") && shift
        ;;
    *)
        [[ $1 =~ ^[a-z_]+$ && " ${all[*]} " == *" $1 "* ]] || refuse "'$1' is not a target or an option"
        targets+=("$1")
        ;;
    esac
    shift
done
[[ -z $input || ${#targets[@]} == 1 ]] || refuse "--input needs exactly one target"
((${#targets[@]})) || targets=("${all[@]}")

target=$(realpath -m "${CARGO_TARGET_DIR:-$checkout/target}")
work=$target/fuzz
host=$(rustc --print host-tuple)
programs=$work/build/$host/release
caps=(-malloc_limit_mb=16 -rss_limit_mb=512 -timeout=10)
export PATH=$PATH:$target/tools/bin

build() {
    command -v c++ >/dev/null || refuse "libFuzzer needs a C++ compiler, such as g++"
    command -v cargo-fuzz >/dev/null ||
        CARGO_TARGET_DIR=$work/install cargo install --debug --locked --root "$target/tools" cargo-fuzz
    # So that the dependencies are fuzzed in the versions that are shipped.
    cp "$checkout/Cargo.lock" "$checkout/fuzz/Cargo.lock"
    (cd "$checkout" && cargo fuzz build --sanitizer none --release --debug-assertions \
        --strip-dead-code --codegen-units 16 --target "$host" --target-dir "$work/build")
}

# Takes a target and libFuzzer's arguments. It shows the end of the log if the run fails.
run() {
    local place=$work/$1
    "$programs/$1" "${caps[@]}" -artifact_prefix="$place/" "${@:2}" >>"$place/log" 2>&1 && return
    tail -n 40 "$place/log"
    echo "$1 FAILED; its log is $place/log"
    return 1
}

fuzz() {
    local place=$work/$1 kept=$checkout/fuzz/regressions/$1
    rm -rf "$place/seeds" "$place/bombs" "$place/log"
    mkdir -p "$place/corpus" && KEELMQ_FUZZ_INPUTS=$place run "$1" || return
    [[ ! -d $kept ]] || cp "$kept"/* "$place/seeds"
    run "$1" "$place"/bombs/* || return
    if [[ $1 == batch ]]; then
        # A cap that did nothing would pass everything. These bombs need 8 MiB at once.
        { "$programs/$1" -malloc_limit_mb=8 -artifact_prefix="$place/bombs/" "$place"/bombs/* 2>&1 || true; } |
            grep 'out-of-memory (malloc' >/dev/null || { echo "-malloc_limit_mb has no effect" && return 1; }
    fi
    run "$1" -max_total_time="$seconds" -max_len=8192 -print_final_stats=1 "$place/corpus" "$place/seeds" ||
        return
    awk -v name="$1" '
        /^Executed / && $(NF - 1) > slowest { slowest = $(NF - 1) }
        $2 == "DONE" { edges = $4 }
        /^stat::number_of_executed_units/ { runs = $2 }
        /^stat::peak_rss_mb/ { rss = $2 }
        END { printf "%s: %d inputs, %d edges, %d MiB of RSS, slowest bomb %d ms\n", name, runs, edges, rss, slowest }
    ' "$place/log"
}

build
[[ -z $only_builds ]] || exit 0
[[ -z $input ]] || exec "$programs/${targets[0]}" "${caps[@]}" "$input"
status=0
for name in "${targets[@]}"; do
    fuzz "$name" || status=1
done
exit "$status"
