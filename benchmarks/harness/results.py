"""This module has the measured results, their targets, and the table that shows them."""

from collections.abc import Iterable

import attrs


@attrs.frozen
class PerformanceTarget:
    bound: float
    is_upper: bool = False
    of_ratio: bool = False

    def __str__(self) -> str:
        return f"{'<=' if self.is_upper else '>='} {self.bound:,.10g}{'x' if self.of_ratio else ''}"


def times(ratio: float) -> PerformanceTarget:
    """Return the target that ParleyMQ's figure is at least `ratio` times the peer's."""
    return PerformanceTarget(ratio, of_ratio=True)


def at_least(figure: float) -> PerformanceTarget:
    return PerformanceTarget(figure)


def at_most(figure: float) -> PerformanceTarget:
    return PerformanceTarget(figure, is_upper=True)


@attrs.frozen
class Result:
    name: str
    unit: str
    ours: float
    peer: float | None = None
    target: PerformanceTarget | None = None

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.peer else None

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        figure = self.ratio if self.target.of_ratio else self.ours
        if figure is None:
            return "no peer"
        bound = self.target.bound
        return "met" if (figure <= bound if self.target.is_upper else figure >= bound) else "MISSED"


def table(results: Iterable[Result]) -> str:
    """Return the results as a Markdown table."""
    rows = [("Benchmark", "Unit", "Ours", "Peer", "Ratio", "Target")]
    for result in results:
        ratio = f"{result.ratio:.2f}x" if result.ratio else ""
        target = f"{result.target} {result.verdict}" if result.target else ""
        figures = (_figure(result.ours), _figure(result.peer or None))
        rows.append((result.name, result.unit, *figures, ratio, target))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        [f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>><", widths, strict=True)]
        for row in rows
    ]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
