"""scripts/soak.sh: its verdicts on made-up rows, then a run that is too short to get any."""

import re

import pytest

import soak
import trend

JUDGED = [soak.RSS, soak.DESCRIPTORS, soak.DISK, soak.OFFSETS, soak.TRANSACTIONS, soak.P99]


def is_flat(gauge, figures):
    (verdict,) = trend.judge([{gauge: figure, soak.ACKS: figure**2} for figure in figures])
    return verdict.is_flat


@pytest.mark.parametrize("gauge", JUDGED, ids=lambda gauge: gauge.name)
def test_steady_growth_fails_and_a_warm_up_or_a_spike_does_not(gauge):
    assert not is_flat(gauge, [10 * minute for minute in range(1, 16)])
    assert is_flat(gauge, [1, 20, 40, 60, 80] + [100] * 10)
    assert is_flat(gauge, [100] * 12 + [900, 100, 100])


def test_a_leak_of_half_a_mebibyte_a_minute_fails():
    assert not is_flat(soak.RSS, [90 + minute / 2 for minute in range(2, 32, 2)])


def test_an_index_may_rise_and_fall_but_not_keep_its_files():
    assert is_flat(soak.LARGEST_INDEX, [1.2 * row % 4.3 for row in range(15)])
    assert not is_flat(soak.LARGEST_INDEX, [1.2 * row for row in range(15)])


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_short_run_measures_everything_and_leaves_nothing_behind(script, work, nodes):
    report = script("soak.sh", "--seconds", 3, "--rate", 300, "--nodes", nodes)
    names, _, *rows = [line.split("|")[1:-1] for line in report.splitlines() if "|" in line]
    last = {name.strip(): float(cell) for name, cell in zip(names, rows[-1], strict=True)}
    assert len(rows) == soak.ROWS and {gauge.name for gauge in JUDGED} <= set(last)
    assert min(last[it.name] for it in [soak.RSS, soak.DESCRIPTORS, soak.DISK, soak.P99]) > 0
    assert re.search(r"[1-9][\d,]* transactions, [1-9][\d,]* offset commits", report)
    assert re.search(r"[1-9][\d,]* descriptions of everything, [1-9][\d,]* slow fetches", report)
    assert "Not judged" in report and list(work.iterdir()) == []
