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
    """The share by which it may grow, besides `slack`."""
    slack: float = 0
    ceiling: float | None = None
    """For what rises and falls too slowly to have a trend: no row may be above it."""


Row = dict[Gauge, float]


@dataclass(frozen=True)
class Verdict:
    gauge: Gauge
    basis: str
    figure: float
    limit: float

    @property
    def is_flat(self) -> bool:
        return self.figure <= self.limit

    def __str__(self) -> str:
        figures = f"{self.basis} {self.figure:.1f}, with a limit of {self.limit:.1f}"
        return f"{self.gauge.name}: {figures}: {'flat' if self.is_flat else 'GROWS'}"


def judge(rows: Sequence[Row]) -> list[Verdict]:
    """A gauge with neither a growth nor a ceiling is only shown."""
    third, verdicts = len(rows) // 3, []
    for gauge in rows[0]:
        figures = [row[gauge] for row in rows]
        if gauge.ceiling is not None:
            verdicts.append(Verdict(gauge, "up to", max(figures), gauge.ceiling))
        if gauge.growth is not None:
            middle = statistics.median(figures[-2 * third : -third])
            last, limit = statistics.median(figures[-third:]), middle * (1 + gauge.growth)
            verdicts.append(Verdict(gauge, f"{middle:.1f} and then", last, limit + gauge.slack))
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
