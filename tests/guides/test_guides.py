"""Follows each guide in docs/guides as its reader does, on the debug build or KEELMQ_TEST_BINARY.

guide.py says how a guide is read. The tables below are all that differs from a reader's run.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import guide
import shell
from tools import ROOT, TARGET

BINARY = Path(os.environ.get("KEELMQ_TEST_BINARY", TARGET / "debug" / "keelmq")).resolve()
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{TARGET}/tools/bin:/usr/sbin:/sbin"

# The programs that a guide needs, if it has the word.
PROGRAMS = {"curl": ["curl"], "kcat": ["kcat"], "flamegraph.sh": ["perf", "inferno-flamegraph"]}

# Measurements are shortened by these replacements. A search gets large messages and a target that
# no rate meets, which leave it few rates to try, and make its verdict the same on a busy machine.
SHORTER = {
    "--p99 10ms": "--p99 1us --size 1000KiB --trial 30ms --backlog 1MiB --space 2GiB",
    "--peer 127.0.0.1:9700": "--peer 127.0.0.1:9700 --trial 100ms",
}

# What happens elsewhere, in a guide, before the block that starts so.
RECORDED = shlex.quote(str(ROOT / "tests" / "capacity" / "report-0.1.0.json"))
MEANWHILE = {
    # MirrorMaker copies a topic and a group, and leaves topics of its own.
    ("moving-from-kafka", "keelmq group describe"): [
        "keelmq topic create shop.audit heartbeats kafka.checkpoints.internal"
        " mm2-{configs,offsets,offset-syncs,status}.kafka.internal",
        "echo copied | keelmq produce shop.audit",
        "keelmq group reset billing shop.audit --to latest",
    ],
    # Another server's report arrives. It has a rate, and as the first it decides the mix.
    ("qualifying-servers", "keelmq capacity --sizing reports three.json network.json --rate"): [
        f"cp {RECORDED} reports/0.json"
    ],
}


def require(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {what}")


@pytest.fixture
def work():
    """An empty directory on a real disk, which /tmp often is not."""
    (TARGET / "tmp").mkdir(parents=True, exist_ok=True)
    # A broker that has just been killed may still be creating a file.
    with tempfile.TemporaryDirectory(dir=TARGET / "tmp", ignore_cleanup_errors=True) as directory:
        yield Path(directory)
        for log in sorted(Path(directory).glob("*/*.log")):
            print(f"--- {log.name}\n{log.read_text()}")


def attempt(reader, step):
    """Runs a block once. Returns what is wrong, if anything is."""
    output = ""
    for line in step.lines:
        for long, short in SHORTER.items():
            line = line.replace(long, short)
        status, printed = reader.run(line)
        print(f"$ {line}\n{printed}")
        output += printed
        if status != int(step.marks.get("status", 0)):
            return f"`{line}` exited with {status}:\n{printed}"
    return None if step.accepts(output) else f"the guide shows:\n{step.shown}\nbut got:\n{output}"


def follow(reader, step):
    if "Ctrl-C" in step.marks:
        reader.interrupt()
    if "not run" in step.marks:
        for line in (it for it in step.lines if it.startswith("keelmq ")):
            status, output = reader.run(f"{line} --help")
            assert status == 0, output
    elif "terminal" in step.marks:
        (line,) = step.lines
        output = reader.open_terminal(line)
        assert shell.until(lambda: step.accepts(output.read_text())), output.read_text()
    elif "repeat" in step.marks:
        assert shell.until(lambda: not attempt(reader, step)), step.lines
    elif problem := attempt(reader, step):
        pytest.fail(problem)


@pytest.mark.parametrize("path", GUIDES, ids=lambda it: it.stem)
def test_a_guide_does_what_it_says(path, work):
    text = path.read_text(encoding="utf-8")
    for program in ["ip", *(it for word in PROGRAMS if word in text for it in PROGRAMS[word])]:
        require(shutil.which(program, path=PATH), program)
    require(shell.unshare(), "network namespaces")

    home, programs = work / "home", work / "bin"
    for directory in (home, programs):
        directory.mkdir()
    (programs / "keelmq").symlink_to(BINARY)
    (home / "scripts").symlink_to(ROOT / "scripts")
    variables = {"PATH": f"{programs}:{PATH}", "HOME": str(home), "LC_ALL": "C.UTF-8"}
    with shell.opened(home, work, variables) as reader:
        if "flamegraph.sh" in text:
            status, output = reader.run("scripts/flamegraph.sh --check")
            require(status == 0, f"the right to profile: {output}")
        for step in guide.steps(path):
            if isinstance(step, guide.File):
                (home / step.name).write_text(step.text, encoding="utf-8")
                continue
            for (name, start), lines in MEANWHILE.items():
                if name == path.stem and step.lines[0].startswith(start):
                    follow(reader, guide.Commands(lines, {}))
            follow(reader, step)


@pytest.mark.parametrize("path", GUIDES, ids=lambda it: it.stem)
def test_a_guide_links_to_pages_that_exist(path):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", path.read_text(encoding="utf-8"))
    assert [it for it in links if not (path.parent / it).exists()] == []


def test_output_that_differs_from_the_guide_is_refused():
    step = guide.Commands([], {}, "TOPIC   LAG\n…\norders    1\n")
    assert step.accepts("TOPIC LAG\njobs 7\norders 1")
    assert not step.accepts("TOPIC LAG\norders 10")
    assert not step.accepts("a warning\nTOPIC LAG\norders 1")
