"""Whether the figures of a long run stay flat, and their table.

The first third of a run is its warm-up. The median of the last third's rows is held against that of
the middle third's. Something that grows steadily from nothing is then two thirds larger.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Gauge:
    name: str
    growth: float | None = None
    """The share by which it may grow, besides `slack`. Without one it is only shown."""
    slack: float = 0


Row = dict[Gauge, float]


@dataclass(frozen=True)
class Verdict:
    gauge: Gauge
    middle: float
    last: float
    limit: float

    @property
    def is_flat(self) -> bool:
        return self.last <= self.limit

    def __str__(self) -> str:
        figures = f"{self.middle:.1f}, then {self.last:.1f} (at most {self.limit:.1f})"
        return f"{self.gauge.name}: {figures}: {'flat' if self.is_flat else 'GROWS'}"


def judge(rows: Sequence[Row]) -> list[Verdict]:
    third, verdicts = len(rows) // 3, []
    for gauge in rows[0]:
        if gauge.growth is not None:
            middle = statistics.median(row[gauge] for row in rows[-2 * third : -third])
            last = statistics.median(row[gauge] for row in rows[-third:])
            verdicts.append(Verdict(gauge, middle, last, middle * (1 + gauge.growth) + gauge.slack))
    return verdicts


def percentile(values: Sequence[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[int(share * len(ordered))]


def heading(row: Row) -> str:
    names = ["Minute", *(gauge.name for gauge in row)]
    return f"| {' | '.join(names)} |\n|{'|'.join('-' * (len(name) + 2) for name in names)}|"


def line(minute: float, row: Row) -> str:
    cells = [f"{figure:{len(gauge.name)}.1f}" for gauge, figure in row.items()]
    return f"| {minute:6.1f} | {' | '.join(cells)} |"
