"""Files that list the related pairs: GCTA's and SAIGE's sparse matrices, and tables such as KING's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gwas2stage.arrays import Bools, Floats, Ints, texts, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.progress import log
from gwas2stage.samples.cohort import Relatedness
from gwas2stage.samples.columns.cells import Column
from gwas2stage.samples.columns.missing_codes import MissingCodes
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.keyed import table_ids
from gwas2stage.samples.matching import Where, match_samples
from gwas2stage.samples.relatedness.dense import LARGEST_ENTRY, filled_lines, parse_numbers
from gwas2stage.samples.relatedness.memory import is_dense, refuse_too_large
from gwas2stage.text.lines import Line, TextFile, shown
from gwas2stage.text.tables import Table, listing, open_table

_KINSHIPS, _RELATIONSHIPS = ("Kinship", "kin"), ("Relatedness", "PI_HAT", "PropIBD")
_LINES_AT_ONCE = 20_000
_SAME_VALUE = 1e-5
_MOST_CORRELATION = 1.3  # Estimates for identical twins scatter about 1.


def _refuse_any(faulty: Bools, where: Where, cause: str) -> None:
    if faulty.any():
        raise InputError(f"{where(int(faulty.argmax()))}: {cause}")


def _symmetric(count: int, first: Ints, second: Ints, values: Floats, where: Where) -> tuple[Any, Floats]:
    """The matrix off its diagonal, and the diagonal with NaN where it is not listed."""
    _refuse_any(~(abs(values) <= LARGEST_ENTRY), where, "the value is missing or infinite: remove the pair")
    low, high = np.minimum(first, second).astype(np.int64), np.maximum(first, second).astype(np.int64)
    _, kept, earliest = np.unique(high * count + low, return_index=True, return_inverse=True)
    differing = abs(values - values[kept][earliest]) > _SAME_VALUE
    _refuse_any(differing, where, "this pair is listed earlier with another value")
    own, pairs = kept[low[kept] == high[kept]], kept[low[kept] != high[kept]]
    diagonal = np.full(count, np.nan)
    diagonal[low[own]] = values[own]
    half = sparse.csr_array((values[pairs], (high[pairs], low[pairs])), (count, count))
    return half + half.T, diagonal


@dataclass(frozen=True)
class PairFile:
    """A relationship matrix that was read from a list of pairs."""

    path: Path
    pairs: Any  # The sparse matrix off its diagonal.
    diagonal: Floats
    rows: Ints  # Each genotype sample's place in those two, or -1.
    covers: Bools

    def on(self, samples: Ints) -> Relatedness:
        name, rows = str(self.path), self.rows[samples]
        listed = np.flatnonzero(rows >= 0)
        pairs = self.pairs[rows[listed]][:, rows[listed]].tocoo()
        log.info(f"{name}: {pairs.nnz // 2:,} related pairs among the {len(samples):,} samples")
        matrix = sparse.csr_array(
            (pairs.data, (listed[pairs.row], listed[pairs.col])), (len(rows), len(rows))
        )
        matrix += sparse.diags_array(np.where(rows >= 0, self.diagonal[rows], 1), format="csr")
        if not is_dense(len(rows), matrix.nnz):
            return Relatedness(name, matrix)
        refuse_too_large(name, len(rows))
        return Relatedness(name, matrix.toarray())


def _lines_from(file: TextFile, first_line: int) -> Iterator[Line]:
    return (line for line in filled_lines(file) if line[0] >= first_line)


def _read_triplets(file: TextFile, first_line: int) -> Floats:
    lines, parts = _lines_from(file, first_line), []
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        parts.append(parse_numbers(file, batch, (3,)))
    if not parts:
        raise InputError(f"{file.path} is empty")
    return np.concatenate(parts)


def read_indexed_pairs(path: Path, ids: SampleIds, rows: Ints) -> PairFile:
    """GCTA's `.grm.sp`: two places among `ids`, counted from 0, and twice the kinship."""
    file = TextFile(path)
    return _indexed(file, 1, _read_triplets(file, 1), ids, rows, origin=0)


def read_matrix_market(path: Path, ids: SampleIds, rows: Ints) -> PairFile:
    """SAIGE's `.mtx`: the same counted from 1, below a banner, comments and a line of sizes."""
    file = TextFile(path)
    line, banner = next(filled_lines(file), (1, ""))
    if banner.lower().split()[:4] != ["%%matrixmarket", "matrix", "coordinate", "real"]:
        raise file.fault(line, "this should start with %%MatrixMarket matrix coordinate real")
    line = next((number for number, text in filled_lines(file) if not text.startswith("%")), line)
    (height, width, count), entries = (triplets := _read_triplets(file, line))[0], triplets[1:]
    if not height == width == len(ids):
        raise file.fault(line, f"{height:.0f} by {width:.0f}, but {ids.source} has {len(ids):,} samples")
    if count != len(entries):
        raise file.fault(line, f"{count:,.0f} entries should follow, and {len(entries):,} do")
    return _indexed(file, line + 1, entries, ids, rows, origin=1)


def _indexed(
    file: TextFile, first_line: int, entries: Floats, ids: SampleIds, rows: Ints, origin: int
) -> PairFile:
    path, places = file.path, entries[:, :2] - origin

    def where(row: int) -> str:
        return f"{path}, line {next(islice(_lines_from(file, first_line), row, None))[0]}"

    astray = ((places < 0) | (places >= len(ids)) | (places != np.floor(places))).any(axis=1)
    numbering = f"from {origin} to {len(ids) - 1 + origin}"
    _refuse_any(astray, where, f"the samples of {ids.source} are numbered {numbering}")
    first, second = places.astype(np.int64).T
    pairs, diagonal = _symmetric(len(ids), first, second, entries[:, 2], where)
    if (absent := np.isnan(diagonal)).any() and not absent.all():
        sample = shown(ids.individual[int(absent.argmax())].as_py())
        raise InputError(f"{path} has no diagonal entry for {sample}: it is cut short, or has other IDs")
    return PairFile(path, pairs, np.nan_to_num(diagonal, nan=1), rows, rows >= 0)


def _read_table(table: Table) -> tuple[list[SampleIds], Floats]:
    """The samples on each side of the pairs, and twice their kinship."""
    kinship, iids = table.find(*_KINSHIPS), [table.find(f"IID{side}", f"ID{side}") for side in "12"]
    value = table.find(*_RELATIONSHIPS) if kinship is None else kinship
    if value is None or iids[0] is None or iids[1] is None:
        raise InputError(
            f"{table.path}: a list of pairs needs the columns ID1, ID2, and Kinship or Relatedness "
            f"(twice the kinship), and this has {listing(table.names)}"
        )
    fids = [table.find(f"FID{side}", "FID") for side in "12"]
    columns = table.read({position for position in (*iids, *fids) if position is not None}, [value])
    sides = [table_ids(table, columns, iids[0], fids[0]), table_ids(table, columns, iids[1], fids[1])]
    cells, no_codes = columns[value].combine_chunks(), MissingCodes(complete=True)
    column = Column(table.names[value], cells, table.where, "value", no_codes)
    values = column.numbers("correct it or remove the pair")
    return sides, values if kinship is None else 2 * values


def _distinct(sides: Sequence[SampleIds]) -> tuple[SampleIds, Ints]:
    """Each sample once, and the place among them of each that is named."""
    keys = individual = pa.concat_arrays([side.individual for side in sides])
    family = None
    if all(side.family is not None for side in sides):
        family = pa.concat_arrays([side.family for side in sides])
        keys = pc.binary_join_element_wise(family, individual, texts(["\t"])[0])
    places = to_numpy(keys.dictionary_encode().indices)
    return unsexed(sides[0].source, family, individual).take(np.unique(places, return_index=True)[1]), places


def read_named_pairs(paths: Sequence[Path], ids: SampleIds) -> PairFile:
    """Pairs that are not listed are unrelated. A sample not paired with itself has a diagonal of 1."""
    advice = ": --grm takes a list of pairs with a header, or a .grm.bin, .grm.sp, .grm.gz, .rel or .mtx file"
    tables = [open_table(path, ["IID1", "ID1"], advice) for path in paths]
    sides, parts = zip(*map(_read_table, tables), strict=True)
    if not len(values := np.concatenate(parts)):
        raise InputError(f"{paths[0]} lists no pairs: leave out --grm for unrelated samples")
    if len(paths) > 1:
        log.info(f"{paths[1]} is read with {paths[0]}, as KING splits its pairs between them")

    def where(row: int) -> str:
        return tables[0].where(row) if row < len(parts[0]) else tables[1].where(row - len(parts[0]))

    own, places = _distinct([pair[side] for side in (0, 1) for pair in sides])
    first, second = np.split(places, 2)
    pairs, diagonal = _symmetric(len(own), first, second, values, where)
    diagonal = np.nan_to_num(diagonal, nan=1)
    _refuse_any(
        values > _MOST_CORRELATION * np.sqrt(abs(diagonal[first] * diagonal[second])),
        where,
        "this pair is closer than identical twins, whose Kinship is 0.5 and whose Relatedness is 1",
    )
    return PairFile(paths[0], pairs, diagonal, match_samples(ids, own), np.ones(len(ids), bool))
