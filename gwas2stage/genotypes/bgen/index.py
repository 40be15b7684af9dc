"""The SQLite index that bgenix writes. Its key starts with chromosome and position, so look-ups are quick."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.genotypes.sites import Contig, StaleIndexError

_LANDMARKS = 1024  # On each chromosome.


def _connect(index: Path) -> closing[sqlite3.Connection]:
    # Immutable: no lock is taken, and no journal is written beside it.
    return closing(sqlite3.connect(f"{index.absolute().as_uri()}?mode=ro&immutable=1", uri=True))


def _contig(database: sqlite3.Connection, name: str) -> Contig:
    ends = "SELECT {}(position) FROM Variant WHERE chromosome = ?"
    low, high = (database.execute(ends.format(end), [name]).fetchone()[0] for end in ("min", "max"))
    query = (
        "SELECT position, file_start_position FROM Variant WHERE chromosome = ? AND position >= ?"
        " ORDER BY position LIMIT 1"
    )
    probes = np.unique(np.linspace(low, high, _LANDMARKS).astype(int)).tolist()
    landmarks = sorted({database.execute(query, [name, position]).fetchone() for position in probes})
    positions, offsets = np.array(landmarks, np.int64).T
    return Contig(name, offsets, positions)


def read_contigs(index: Path, bgen: Path) -> list[Contig]:
    try:
        with _connect(index) as database, bgen.open("rb") as file:
            size, start = database.execute("SELECT file_size, first_1000_bytes FROM Metadata").fetchone()
            if size != bgen.stat().st_size or start != file.read(len(start)):
                raise StaleIndexError
            contigs, query = [], "SELECT min(chromosome) FROM Variant"
            name = database.execute(query).fetchone()[0]
            while name is not None:
                contigs.append(_contig(database, name))
                name = database.execute(f"{query} WHERE chromosome > ?", [name]).fetchone()[0]
    except (sqlite3.Error, TypeError, ValueError):
        raise StaleIndexError from None
    return sorted(contigs, key=lambda contig: contig.offsets[0])


def offsets_between(index: Path, chromosome: str, start: int, end: int) -> Ints:
    query = "SELECT file_start_position FROM Variant WHERE chromosome = ? AND position BETWEEN ? AND ?"
    with _connect(index) as database:
        return np.sort(
            np.fromiter((row[0] for row in database.execute(query, [chromosome, start, end])), np.int64)
        )
