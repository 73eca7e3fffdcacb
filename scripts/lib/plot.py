"""Draws p99 against offered load, with a line for each broker and both axes logarithmic."""

import math
from collections.abc import Callable
from html import escape

WIDTH, HEIGHT = 720, 380
LEFT, RIGHT, TOP, BOTTOM = 60, 690, 40, 330
COLOURS = ["#0b6bcb", "#d9480f", "#2b8a3e", "#7048e8", "#868e96"]

Line = list[tuple[float, float]]


def scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    span = math.log(high / low) or 1
    return lambda value: start + (end - start) * math.log(value / low) / span


def round_numbers(low: float, high: float) -> list[float]:
    """The series 1, 2, 5, 10, from the last at or below `low` to the first at or above `high`."""
    series = [step * 10.0**power for power in range(-4, 9) for step in (1, 2, 5)]
    first, last = max(n for n in series if n <= low), min(n for n in series if n >= high)
    return [number for number in series if first <= number <= last]


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(text)}</text>'


def p99_by_rate(lines: dict[str, Line]) -> str:
    """Each line has pairs of messages a second and milliseconds."""
    rates = sorted({rate for line in lines.values() for rate, _ in line})
    times = [time for line in lines.values() for _, time in line]
    ticks = round_numbers(min(times), max(times))
    x, y = scale(rates[0], rates[-1], LEFT, RIGHT), scale(ticks[0], ticks[-1], BOTTOM, TOP)
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for tick in ticks:
        parts.append(f'<path d="M{LEFT} {y(tick):.0f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(label(LEFT - 8, y(tick) + 4, f"{tick:g}", "end"))
    parts += [label(x(rate), BOTTOM + 20, f"{rate:,.0f}") for rate in rates]
    parts.append(label((LEFT + RIGHT) / 2, HEIGHT - 8, "Messages offered a second"))
    parts.append(label(8, 20, "p99, ms", "start"))
    for number, (name, line) in enumerate(lines.items()):
        colour = COLOURS[number % len(COLOURS)]
        points = [(f"{x(rate):.1f}", f"{y(time):.1f}") for rate, time in sorted(line)]
        path = " ".join(map(",".join, points))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{cx}" cy="{cy}" r="3.5" fill="{colour}"/>' for cx, cy in points]
        parts.append(label(120 + 560 * number / len(lines), 20, f"● {name}", "start", colour))
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
