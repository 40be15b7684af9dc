"""Finding the samples of one file in another."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Ints, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.samples.ids import SampleIds
from gwas2stage.samples.text import shown

Where = Callable[[int], str]


def _rows_in(keys: pa.Array, others: pa.Array) -> Ints:
    return to_numpy(pc.index_in(keys, others), -1).astype(np.intp)


def _repeats(keys: pa.Array) -> Bools:
    """Where a key has been seen before."""
    return _rows_in(keys, keys) != np.arange(len(keys))


def _pairs(ids: SampleIds) -> pa.Array:
    if ids.family is None:
        return ids.individual
    return pc.binary_join_element_wise(ids.family, ids.individual, texts(["\t"])[0])


def _label(ids: SampleIds, row: int) -> str:
    return shown(_pairs(ids.take(np.array([row])))[0].as_py().replace("\t", " "))


def examples(ids: SampleIds) -> str:
    return ", ".join(_label(ids, row) for row in range(min(3, len(ids)))) or "no samples"


def no_overlap(ids: SampleIds, other: SampleIds) -> str:
    return (
        f"no sample of {other.source} is in {ids.source}: "
        f"the first has IDs such as {examples(other)}, and the second {examples(ids)}"
    )


def _refuse_duplicates(ids: SampleIds, where: Where | None) -> None:
    if (repeats := _repeats(_pairs(ids))).any():
        row = int(repeats.argmax())
        place = where(row) if where else ids.source
        raise InputError(f"{place}: duplicate sample ID {_label(ids, row)}: each sample may appear once")


def _refuse_ambiguous(repeating: SampleIds, repeats: Bools, other: SampleIds) -> None:
    repeated = repeating.individual.filter(to_arrow(repeats))
    if (shared := _rows_in(repeated, other.individual) >= 0).any():
        raise InputError(
            f"IID {shown(repeated[int(shared.argmax())].as_py())} is ambiguous: several families of "
            f"{repeating.source} have it, and {other.source} has no FID column to choose by"
        )


def find_samples(ids: SampleIds, other: SampleIds, where: Where | None = None, listed: bool = False) -> Ints:
    """As `match_samples`, but none need match. A file that is only `listed` may name a sample twice."""
    mine = _repeats(ids.individual)
    if not mine.any() and ids.individual.equals(other.individual):
        return np.arange(len(ids))
    theirs = _repeats(other.individual)
    if mine.any():
        _refuse_duplicates(ids, None)
    if theirs.any() and listed:
        theirs = theirs & ~_repeats(_pairs(other))
    elif theirs.any():
        _refuse_duplicates(other, where)
    if mine.any() or theirs.any():
        # IIDs that repeat count within a family, so even one that happens to be unique needs its FID.
        if ids.family is not None and other.family is not None:
            return _rows_in(_pairs(ids), _pairs(other))
        _refuse_ambiguous(ids, mine, other)
        _refuse_ambiguous(other, theirs, ids)
    return _rows_in(ids.individual, other.individual)


def match_samples(ids: SampleIds, other: SampleIds, where: Where | None = None) -> Ints:
    """For each of `ids` its row in `other`, or -1: by IID if that is unique in both, else by FID and IID.

    `where` gives the file and line of a row of `other`, for messages.
    """
    rows = find_samples(ids, other, where)
    if not (rows >= 0).any():
        raise InputError(no_overlap(ids, other))
    return rows
