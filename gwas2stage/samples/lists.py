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
from gwas2stage.options.study import SampleOptions
from gwas2stage.progress import log
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.keyed import table_ids
from gwas2stage.samples.limits import MAX_LINE_LENGTH
from gwas2stage.samples.matching import find_samples, no_overlap
from gwas2stage.samples.tables import NoHeaderError, open_table
from gwas2stage.samples.text import BLANKS, Row, TextFile

_BLOCK_BYTES = 2**22
_FIRST_DELIMITER = re.compile(r' *(?:"[^"]*"|[^\s,;"]*) *([,;])')
# A comma before an allele is part of an ID such as 1:100:A:C,G.
_COMMA_BETWEEN_WORDS = re.compile(rb",(?![ACGT*]+(?![^\s,:_\"]))")


def _rows(file: TextFile) -> Iterator[Row]:
    head = [line.strip() for _, line in islice(file.lines(), 100) if line.strip() and line[0] != "#"]
    marks = [found[1] for line in head if (found := _FIRST_DELIMITER.match(line))]
    if any("\t" in line for line in head):
        delimiter = "\t" if all("\t" in line or " " not in line for line in head) else BLANKS
    else:
        delimiter = marks[0] if 2 * len(marks) > len(head) else BLANKS
    for number, cells in file.rows(delimiter, ragged=True):
        while not cells[-1]:
            cells.pop()
        yield number, cells


def read_rows(path: Path) -> Iterator[Row]:
    """The line number and cells of each line that is not blank. Rows may differ in length."""
    return _rows(TextFile(path))


def _words(block: bytes) -> pa.Array:
    if b"," in block:
        block = _COMMA_BETWEEN_WORDS.sub(b" ", block)
    offsets = pa.py_buffer(np.array([0, len(block)], np.int32))
    text = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(block)])
    text.validate(full=True)
    split = pc.ascii_split_whitespace if block.isascii() else pc.utf8_split_whitespace
    words = pc.utf8_trim(split(text).flatten(), "\"';\ufeff")
    return words.filter(to_arrow(to_numpy(pc.binary_length(words)) > 0))


def read_words(path: Path) -> pa.Array:
    """Variant IDs, apart by white space or commas, in the file's order."""
    file, parts = TextFile(path), [texts([])]
    next(file.lines(), None)  # Refuses what is not text.
    with file.binary() as stream:
        while block := stream.read(_BLOCK_BYTES) + stream.readline(MAX_LINE_LENGTH - _BLOCK_BYTES):
            if len(block) >= MAX_LINE_LENGTH or b"\0" in block:
                break
            try:
                parts.append(_words(block))
            except pa.ArrowInvalid:
                break
        else:
            return pa.concat_arrays(parts)
    return pa.concat_arrays([texts([]), *(_words(line.encode()) for _, line in file.lines())])


def _lists(path: Path) -> list[SampleIds]:
    """Those with a FID, and those without: as in PLINK 2, each line of a bare list may be of either kind."""
    file = TextFile(path)
    try:
        table = open_table(file, ["IID"])
    except NoHeaderError:
        rows = [cells[:2] for _, cells in _rows(file) if not cells[0].startswith("#")]
        pairs, singles = [row for row in rows if len(row) == 2], [row[0] for row in rows if len(row) == 1]
        lists = [
            unsexed(str(path), texts(row[0] for row in pairs), texts(row[1] for row in pairs)),
            unsexed(str(path), None, texts(singles)),
        ]
        return [entries for entries in lists if len(entries)]
    iid, fid = table.find("IID"), table.find("FID")
    assert iid is not None
    return [table_ids(table, table.read([iid] if fid is None else [iid, fid]), iid, fid)]


def _listed(ids: SampleIds, path: Path, must_overlap: bool) -> Bools:
    lists, listed = _lists(path), np.zeros(len(ids), bool)
    for entries in lists:
        found = find_samples(ids, entries, listed=True) >= 0
        if entries.family is not None and not found.any() and _are_iids(entries, ids):
            raise InputError(
                f"{path}: its first column has IIDs and its second does not: add a header naming IID"
            )
        listed |= found
    log.info(f"{path} lists {sum(map(len, lists)):,} samples, {listed.sum():,} of them with genotypes")
    if not listed.any():
        cause = no_overlap(ids, lists[0]) if lists else f"{path} lists no samples"
        if must_overlap:
            raise InputError(cause)
        log.warning(cause)
    return listed


def _are_iids(entries: SampleIds, ids: SampleIds) -> bool:
    first, second = (
        pc.any(pc.is_in(cells, ids.individual)).as_py() for cells in (entries.family, entries.individual)
    )
    return bool(first and not second)


def filter_samples(ids: SampleIds, filters: SampleOptions) -> dict[str, Bools]:
    """The samples that each filter leaves out, by reason."""
    left_out = {}
    if filters.keep:
        left_out["not in --keep"] = ~np.any([_listed(ids, path, True) for path in filters.keep], axis=0)
    if filters.remove:
        left_out["in --remove"] = np.any([_listed(ids, path, False) for path in filters.remove], axis=0)
    return left_out


def select_samples(ids: SampleIds, filters: SampleOptions) -> Bools:
    """Those in any --keep file, if there is one, and in no --remove file."""
    selected = ~np.any([np.zeros(len(ids), bool), *filter_samples(ids, filters).values()], axis=0)
    if not selected.any():
        raise InputError("--keep and --remove leave no samples")
    return selected
