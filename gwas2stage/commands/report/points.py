"""Scatter plots of millions of rows, in memory that depends only on the size of the picture."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats, Ints, texts, to_numpy
from gwas2stage.genome import HUMAN, encode_chromosomes
from gwas2stage.genome import Genome as Species

CELLS = 1600
STRONGEST = 1e6  # Of -log10 p. It keeps infinity off the axes.
_AFTER_AUTOSOMES = {"X": 1, "Y": 2, "XY": 3, "MT": 4}
_NOWHERE = texts([""])[0]


def strength_share(strengths: Floats) -> Floats:
    """-log10 p on a scale of 0 to 1, whose cells are 0.03 wide near 0 and 0.8% wide far out."""
    return np.log1p(strengths / 4) / np.log1p(STRONGEST / 4)


class Points:
    """One point for each cell of a grid that has any."""

    def __init__(self) -> None:
        self._taken = np.zeros((CELLS + 1) ** 2, bool)
        self._kept = [np.empty((2, 0))]

    def add(self, x: Floats, y: Floats, x_share: Floats, y_share: Floats) -> None:
        """The shares place each point in the grid. A point with one outside 0 to 1, or NaN, is left out."""
        rows = np.flatnonzero((x_share >= 0) & (x_share <= 1) & (y_share >= 0) & (y_share <= 1))
        cells = (y_share[rows] * CELLS).astype(np.intp) * (CELLS + 1) + (x_share[rows] * CELLS).astype(
            np.intp
        )
        fresh = ~self._taken[cells]
        cells, firsts = np.unique(cells[fresh], return_index=True)
        self._taken[cells] = True
        rows = rows[fresh][firsts]
        self._kept.append(np.array([x[rows], y[rows]]))

    def coordinates(self) -> Floats:
        """(2, points)."""
        return np.concatenate(self._kept, axis=1)


def _contigs(table: pa.Table) -> tuple[list[str], Ints]:
    """A set that spans chromosomes has the empty name."""
    return encode_chromosomes(table["chromosome"].fill_null(_NOWHERE))


def _natural_order(name: str) -> tuple[int, int]:
    return (0, int(name)) if name.isdecimal() and int(name) else (_AFTER_AUTOSOMES.get(name, 5), 0)


class Genome:
    """Contigs laid end to end, in base pairs. The rows may come in any order."""

    def __init__(self, tables: Iterable[pa.Table], position: str, species: Species = HUMAN) -> None:
        self._position, self._canonical = position, species.canonical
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
        order = sorted(extents, key=_natural_order)
        self._numbers = {key: number for number, key in enumerate(order)}
        self.labels = [
            extents[key][2].removeprefix("chr") if _natural_order(key)[0] == 5 else key for key in order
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
