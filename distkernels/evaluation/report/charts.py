"""Curves and axes as coordinates on the page. The template draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from distkernels.sets import Floats


@dataclass(frozen=True)
class Axis:
    """From the first of `values` to the last, with a mark at each."""

    title: str
    values: Sequence[float]
    labels: Sequence[str]
    logarithmic: bool = False

    def place(self, values: ArrayLike) -> Floats:
        """Positions from 0 to 100."""
        ends = self.values[0], self.values[-1]
        scale = np.log if self.logarithmic else np.asarray
        return np.interp(scale(values), scale(ends), (0, 100)).round(2)

    @property
    def marks(self) -> list[tuple[float, str]]:
        return list(zip(self.place(self.values).tolist(), self.labels, strict=True))


def share_axis(title: str, lowest: float) -> Axis:
    """Round percentages from at most `lowest` up to 100."""
    step = next(step for step in (1, 2, 5, 10, 20) if 100 - 5 * step <= 100 * max(lowest, 0))
    n_steps = int(np.clip(np.ceil((100 - 100 * lowest) / step), 2, 5))
    percents = range(100 - n_steps * step, 101, step)
    return Axis(title, [percent / 100 for percent in percents], [f"{percent}%" for percent in percents])


def rank_axis(n_ranks: int) -> Axis:
    ranks = (
        range(1, n_ranks + 1) if n_ranks <= 10 else [r for r in (1, 2, 5, 10, 20, 50) if 1.3 * r < n_ranks]
    )
    marked = sorted({*ranks, n_ranks})
    return Axis("Rank", marked, [str(rank) for rank in marked], logarithmic=n_ranks > 10)


def rate_axis(title: str, lowest: float) -> Axis:
    """Powers of ten up to 1, from the first at or above `lowest`, but at most five decades."""
    rates = [10.0**power for power in range(int(np.clip(np.ceil(np.log10(lowest)), -5, -1)), 1)]
    return Axis(title, rates, [f"{100 * rate:g}%" for rate in rates], logarithmic=True)


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    curves: Mapping[str, tuple[Sequence[float], Sequence[float]]]

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Each curve's name, and its points as SVG spells them, in a 100 × 100 box."""
        found = []
        for name, (xs, ys) in self.curves.items():
            start = self.x.values[0]
            shown = [start, *(x for x in xs if x > start)]
            points = zip(self.x.place(shown), 100 - self.y.place(np.interp(shown, xs, ys)), strict=True)
            found.append((name, " ".join(f"{x:g},{y:.4g}" for x, y in points)))
        return found
