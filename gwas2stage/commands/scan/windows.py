"""Cis windows: the file of the traits' positions, and which variants lie near each."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Ints, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genome import Genome, chromosome_order
from gwas2stage.progress import log
from gwas2stage.record import Position, TraitRecord
from gwas2stage.text.lines import shown
from gwas2stage.text.tables import Table, listing, open_table

_CHROMOSOME = ("chromosome", "chr", "chrom", "chromosome_name", "seqnames")
_TRAIT = ("trait", "phenotype_id", "phenotype", "pid", "gene_id", "gene", "id", "name")
_POSITION = ("position", "pos", "tss", "base_pair_location", "bp")
_LAYOUT = "--cis needs a header with trait, chromosome, and position or start and end, or a phenotype BED"
_CHROMOSOME_SPAN = 2**40  # Longer than any chromosome and window.


def _base_pair(table: Table, row: int, cell: str) -> int:
    try:
        number = float(cell)
    except ValueError:
        number = -1.0
    if not (0 <= number < _CHROMOSOME_SPAN / 2 and number.is_integer()):
        raise InputError(f"{table.where(row)}: {shown(cell)} is not a position")
    return int(number)


def read_positions(path: Path, genome: Genome) -> dict[str, Position]:
    """Read a table of positions, or a BED, which starts with chromosome, start from 0, end and trait."""
    table = open_table(path, _CHROMOSOME, _LAYOUT)
    chromosome, start, end, point = (
        table.find(*keys) for keys in (_CHROMOSOME, ["start"], ["end"], _POSITION)
    )
    is_bed = (chromosome, start, end) == (0, 1, 2) and len(table.names) > 3
    # The fourth column of a BED may have any name.
    trait = 3 if is_bed and table.find("trait") is None else table.find(*_TRAIT)
    wanted = [trait, chromosome, *([start, end] if point is None else [point, point])]
    if len(columns := [column for column in wanted if column is not None]) < len(wanted):
        raise InputError(f"{path} has the columns {listing(table.names)}: {_LAYOUT}")
    cells = table.read(set(columns))
    positions: dict[str, Position] = {}
    for row, (name, spelt, *ends) in enumerate(zip(*(cells[c].to_pylist() for c in columns), strict=True)):
        if {spelt, *ends} & {"", "NA"}:
            continue
        first, last = (_base_pair(table, row, cell) for cell in ends)
        if first > last:
            raise InputError(f"{table.where(row)}: the start is after the end")
        position = Position(genome.canonical(spelt), min(first + (is_bed and point is None), last), last)
        if positions.setdefault(name, position) != position:
            raise InputError(f"{table.where(row)}: {shown(name)} has another position above: keep one")
    return positions


def _along(chromosome: str) -> str:
    """The pseudo-autosomal regions have their positions on X."""
    return "X" if chromosome == "XY" else chromosome


def place_traits(
    models: dict[str, TraitRecord], positions: Mapping[str, Position], path: Path
) -> dict[str, TraitRecord]:
    """Give each record its position, and return them in the genome's order, so that neighbours share work."""
    for trait, model in models.items():
        model.position = positions.get(trait) or (
            positions.get(model.stratum.trait) if model.stratum else None
        )
    if unplaced := [trait for trait, model in models.items() if not model.position]:
        if len(unplaced) == len(models):
            raise InputError(
                f"{path} has no position for {listing(unplaced)}: it has {listing([*positions])}"
            )
        log.warning(
            f"{len(unplaced):,} traits have no position in {path}, nor cis tests: {listing(unplaced)}"
        )

    def place(trait: str) -> tuple[bool, tuple[int, int], str, int]:
        at = models[trait].position
        name = _along(at.chromosome) if at else ""
        return not at, chromosome_order(name), name, at.start if at else 0

    return {trait: models[trait] for trait in sorted(models, key=place)}


class Windows:
    """These are the traits' windows along one axis, on which each chromosome has a stretch of its own."""

    def __init__(self, positions: Sequence[Position | None], reach: int, genome: Genome) -> None:
        names = dict.fromkeys(_along(at.chromosome) for at in positions if at)
        self._genome, self._origins = genome, {name: i * _CHROMOSOME_SPAN for i, name in enumerate(names)}
        self._ends = np.zeros((len(positions), 2), np.int64)  # A window stops short of its second end.
        for ends, at in zip(self._ends, positions, strict=True):
            if at:  # A variant at position 0 is unplaced.
                ends += self._origins[_along(at.chromosome)] + np.array(
                    [max(at.start - reach, 1), at.end + reach + 1]
                )

    def places(self, records: pa.Table) -> Ints:
        """Return where each variant is on the axis. It is negative on a chromosome with no trait."""
        names, codes = self._genome.classify(records)
        origins = np.array([self._origins.get(_along(name), -_CHROMOSOME_SPAN) for name in names], np.int64)
        return origins[codes] + to_numpy(records["base_pair_location"])

    def inside(self, traits: range, records: pa.Table) -> Bools:
        """Return (traits, variants): whether each variant is in each trait's window."""
        places, ends = self.places(records), self._ends[traits.start : traits.stop]
        return (ends[:, :1] <= places) & (places < ends[:, 1:])

    def covers(self, places: Ints) -> Bools:
        """Return whether each place is in any window: then more have started before it than have ended."""
        started, ended = (np.searchsorted(ends, places, "right") for ends in np.sort(self._ends.T))
        return started > ended

    def spans(self, ascending_places: Ints) -> Ints:
        """Return (traits, 2): the first and the end of each window's variants."""
        return np.searchsorted(ascending_places, self._ends)
