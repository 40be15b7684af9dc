"""An axis along the whole genome."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gwas2stage.arrays import Floats, Ints, to_numpy
from gwas2stage.genome import UNORDERED, Genome, chromosome_order, encode_chromosomes
from gwas2stage.results.finished import Results, stream

_FEW_CONTIGS, _SPANNING_GROUPS = 30, 300
_CHARACTER_SHARE, _LONGEST_LABEL = 0.0072, 14  # Of the page's width; and in characters.


def spanning(results: Results, position: str) -> Iterator[pa.Table]:
    """The places of the run's first rows, to span an axis whose own points are too few for that."""
    return islice(stream(results, None, None, ["chromosome", position]), _SPANNING_GROUPS)


def _contigs(table: pa.Table) -> tuple[list[str], Ints]:
    """A set that spans chromosomes has the empty name."""
    return encode_chromosomes(table["chromosome"].fill_null(""))


class GenomeAxis:
    """The axis lays contigs end to end, in base pairs. The rows may come in any order."""

    def __init__(self, tables: Iterable[pa.Table], position: str, genome: Genome) -> None:
        self._position, self._canonical = position, genome.canonical
        extents: dict[str, tuple[float, float, str]] = {}
        for table in filter(len, tables):
            (names, codes), positions = _contigs(table), self._positions(table)
            lows, highs = np.full(len(names), np.inf), np.full(len(names), -np.inf)
            np.fmin.at(lows, codes, positions)
            np.fmax.at(highs, codes, positions)
            for name, low, high in zip(names, lows, highs, strict=True):
                if name and low <= high:
                    before = extents.get(key := self._canonical(name), (low, high, name))
                    extents[key] = min(low, before[0]), max(high, before[1]), before[2]
        order = sorted(extents, key=chromosome_order)
        self._numbers = {key: number for number, key in enumerate(order)}
        self.labels = [
            extents[key][2].removeprefix("chr") if chromosome_order(key) == UNORDERED else key
            for key in order
        ]
        self.lows = np.array([extents[key][0] for key in order])
        self.spans = np.array([extents[key][1] for key in order]) - self.lows
        self._gap = gap = max(self.spans.sum(), 1) * min(0.006, 0.15 / max(len(order), 1))
        self.starts = np.cumsum(self.spans + gap) - self.spans - gap / 2
        self.length = float((self.spans + gap).sum()) or 1.0

    def _positions(self, table: pa.Table) -> Floats:
        """NaN where a row has none, which files write as 0 or less."""
        positions = to_numpy(table[self._position], null=0)
        return np.where(positions > 0, positions, np.nan)

    def locate(self, table: pa.Table) -> Floats:
        """Each row's place on the axis, or NaN."""
        names, codes = _contigs(table)
        shifts = np.append(self.starts - self.lows, np.nan)
        offsets = shifts[[self._numbers.get(self._canonical(name), -1) for name in names]]
        return offsets[codes] + self._positions(table)

    def contigs_at(self, places: Floats) -> Ints:
        return np.searchsorted(self.starts - self._gap / 2, places) - 1

    def label(self, axes: Axes, which: str = "x", room: float = 1, grid: bool = False) -> None:
        """Make this the x or y axis of a plot, whose length is `room` times the page's width."""
        axis, names = getattr(axes, f"{which}axis"), [label[:_LONGEST_LABEL] for label in self.labels]
        getattr(axes, f"set_{which}lim")(0, self.length)
        if len(names) == 1 and self.spans[0]:
            first, last = self.lows[0], self.lows[0] + self.spans[0]
            ticks = MaxNLocator(8, integer=True).tick_values(first, last)
            ticks = ticks[(first <= ticks) & (ticks <= last)]
            axis.set_ticks(ticks - first + self.starts[0], [f"{tick / 1e6:.10g}" for tick in ticks])
            axis.set_label_text(f"Position on chromosome {names[0]} (Mb)")
            return
        shown, reach = {}, -np.inf
        for name, start, span in zip(names, self.starts, self.spans, strict=True):
            centre = start + span / 2
            half = (len(name) + 0.5) * _CHARACTER_SHARE / room * self.length / 2
            # Skip a label that would touch the last, or a long one that would cover many small contigs.
            if centre - half > reach and (len(name) <= 2 or len(names) < _FEW_CONTIGS or span > half):
                shown[centre], reach = name, centre + half
        axis.set_ticks(list(shown), shown.values(), fontsize=8)
        axis.set_tick_params(which="both", length=0)
        axis.set_label_text("Chromosome")
        if grid and len(names) < 2 * _FEW_CONTIGS:
            axis.set_ticks(self.starts[1:] - self._gap / 2, minor=True)
            axis.grid(which="minor", linewidth=0.6)
