"""Lists without a fixed header: samples to keep or remove, variant IDs, and ragged rows."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.options.tables import SampleOptions
from gwas2stage.progress import log
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.keyed import open_keyed, table_ids
from gwas2stage.samples.matching import find_samples, no_overlap, starts_with_iids, warn_of_near_misses
from gwas2stage.text.cells import are_filled
from gwas2stage.text.lines import BLANKS, Row, TextFile
from gwas2stage.text.regular import read_regular
from gwas2stage.text.tables import NoHeaderError

_FIRST_DELIMITER = re.compile(r' *(?:"[^"]*"|[^\s,;"]*) *([,;])')
# 1:100:A:C,G and rs1;rs2 are single IDs.
_MARK_BETWEEN_WORDS = re.compile(
    rb'(?<![ACGT*]),|,(?![ACGT*]+(?![^\s,:_"]))|;(?=[-0-9.,eE]{0,30}(?:[\s;"]|\Z))|(?<=");'
)


def _delimiter(file: TextFile) -> str:
    head = [line.rstrip() for _, line in islice(file.lines(), 100) if line.strip() and line[0] != "#"]
    head = [line for line in head if line.strip(",;")]
    tabbed = [line for line in head if "\t" in line.lstrip()]
    if tabbed:
        spaced = sum("\t" not in line and " " in line.lstrip() for line in head)
        return BLANKS if spaced or any(line[0] == "\t" for line in head) else "\t"
    marks = [found[1] for line in head if (found := _FIRST_DELIMITER.match(line))]
    return marks[-1] if marks and 2 * len(marks) >= len(head) else BLANKS


def _rows(file: TextFile, delimiter: str) -> Iterator[Row]:
    for number, cells in file.rows(delimiter, ragged=True):
        while not cells[-1]:
            cells.pop()
        yield number, cells


def read_rows(path: Path) -> Iterator[Row]:
    """The line number and cells of each line that is not blank. Rows may differ in length."""
    file = TextFile(path)
    return _rows(file, _delimiter(file))


def _words(piece: bytes) -> pa.Array:
    if b"," in piece or b";" in piece:
        piece = _MARK_BETWEEN_WORDS.sub(b" ", piece)
    offsets = pa.py_buffer(np.array([0, len(piece)], np.int32))
    text = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(piece)])
    text.validate(full=True)
    split = pc.ascii_split_whitespace if piece.isascii() else pc.utf8_split_whitespace
    words = pc.ascii_trim(split(text).flatten(), "\"';")
    return words.filter(to_arrow(are_filled(words)))


def read_words(path: Path) -> pa.Array:
    """Variant IDs, apart by white space or commas, in the file's order."""
    file, parts = TextFile(path), [texts([])]
    for piece in file.pieces():
        if piece is None:
            break
        try:
            parts.append(_words(piece))
        except pa.ArrowInvalid:
            break
    else:
        return pa.concat_arrays(parts)
    return pa.concat_arrays([texts([]), *(_words(line.encode()) for _, line in file.lines())])


def _first_two_columns(file: TextFile, ids: SampleIds) -> list[pa.Array]:
    delimiter = _delimiter(file)
    known = [cells for cells in (ids.family, ids.individual) if cells is not None]
    if delimiter == "\t" and not any(pc.any(pc.match_substring(cells, " ")).as_py() for cells in known):
        delimiter = BLANKS  # PLINK lets tabs and spaces mix.
    line, cells = next(file.rows(delimiter, ragged=True), (1, []))
    if cells and (
        columns := read_regular(file, delimiter, line, len(cells), len(cells), [0, 1][: len(cells)])
    ):
        first = columns[0].combine_chunks()
        return [first, columns[1].combine_chunks() if 1 in columns else pa.repeat(texts([""])[0], len(first))]
    rows = [[*cells, ""][:2] for _, cells in _rows(file, delimiter)]
    return [texts(row[column] for row in rows) for column in (0, 1)]


def _bare_lists(file: TextFile, ids: SampleIds) -> list[SampleIds]:
    """Those with a FID, and those without: as in PLINK 2, each line may be of either kind."""
    first, second = _first_two_columns(file, ids)
    used, paired = ~to_numpy(pc.starts_with(first, "#")), are_filled(second)
    pairs = unsexed(str(file.path), first, second).take(np.flatnonzero(used & paired))
    singles = unsexed(str(file.path), None, first.filter(to_arrow(used & ~paired)))
    if len(pairs) and starts_with_iids(pairs, ids):
        raise InputError(
            f"{file.path}: its lines start with an IID where FID IID is expected: "
            "put one sample on a line, and add a header if there are other columns"
        )
    return [entries for entries in (singles, pairs) if len(entries)]


def _lists(path: Path, ids: SampleIds, id_column: str | None) -> list[SampleIds]:
    file = TextFile(path)
    try:
        table, iid, fid = open_keyed(file, id_column)
    except NoHeaderError:
        if file.starts_with(b"PAR1"):
            raise
        return _bare_lists(file, ids)
    return [table_ids(table, table.read([iid] if fid is None else [iid, fid]), iid, fid)]


def _listed(ids: SampleIds, path: Path, id_column: str | None, must_overlap: bool) -> Bools:
    lists, listed = _lists(path, ids, id_column), np.zeros(len(ids), bool)
    for entries in lists:
        rows = find_samples(ids, entries, listed=True)
        warn_of_near_misses(ids, entries, rows)
        listed |= rows >= 0
    log.info(f"{path}: {sum(map(len, lists)):,} listed, {listed.sum():,} of them with genotypes")
    if not listed.any():
        cause = no_overlap(ids, lists[-1]) if any(lists) else f"{path} lists no samples"
        if must_overlap:
            raise InputError(cause)
        log.warning(cause)
    return listed


def filter_samples(ids: SampleIds, filters: SampleOptions, id_column: str | None = None) -> dict[str, Bools]:
    """The samples that each filter leaves out, by reason."""
    left_out = {}
    if filters.keep:
        kept = [_listed(ids, path, id_column, must_overlap=True) for path in filters.keep]
        left_out["not in --keep"] = ~np.any(kept, axis=0)
    if filters.remove:
        removed = [_listed(ids, path, id_column, must_overlap=False) for path in filters.remove]
        left_out["in --remove"] = np.any(removed, axis=0)
    return left_out


def select_samples(ids: SampleIds, filters: SampleOptions) -> Bools:
    """Those in any --keep file, if there is one, and in no --remove file."""
    selected = ~np.any([np.zeros(len(ids), bool), *filter_samples(ids, filters).values()], axis=0)
    if not selected.any():
        raise InputError("--keep and --remove leave no samples")
    return selected
