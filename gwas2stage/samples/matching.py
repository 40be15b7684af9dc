"""Finding the samples of one file in another."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Ints, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.progress import log
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.text.cells import repeats, rows_in, where_matches
from gwas2stage.text.lines import shown

Where = Callable[[int], str]


def _pairs(ids: SampleIds) -> pa.Array:
    if ids.family is None:
        return ids.individual
    return pc.binary_join_element_wise(ids.family, ids.individual, texts(["\t"])[0])


def _label(ids: SampleIds, row: int) -> str:
    return shown(_pairs(ids.take(np.array([row])))[0].as_py().replace("\t", " "))


def _examples(ids: SampleIds) -> str:
    return ", ".join(_label(ids, row) for row in range(min(3, len(ids)))) or "none"


def no_overlap(ids: SampleIds, other: SampleIds) -> str:
    return (
        f"no sample of {other.source} is in {ids.source}: "
        f"the first has IDs such as {_examples(other)}, and the second {_examples(ids)}"
    )


def refuse_duplicates(ids: SampleIds, where: Where | None = None) -> None:
    if ids.repeated_iids.any() and (again := repeats(_pairs(ids))).any():
        row = int(again.argmax())
        place = where(row) if where else ids.source
        raise InputError(f"{place}: duplicate sample ID {_label(ids, row)}: each sample may appear once")


def has_families(ids: SampleIds) -> bool:
    """Whether FID says anything. Files without families fill it with 0 or with the IID."""
    if ids.family is None or ids.family.equals(ids.individual):
        return False
    return bool((rows_in(ids.family, texts(["0", ""])) < 0).any())


def starts_with_iids(pairs: SampleIds, ids: SampleIds) -> bool:
    """As a list of IIDs with a reason beside each does, or several IIDs on a line."""
    doubtful = to_numpy(pc.not_equal(pairs.family, pairs.individual))
    if doubtful.any():
        doubtful = doubtful & (rows_in(pairs.family, ids.individual) >= 0)
    if doubtful.any() and ids.family is not None and not ids.family.equals(ids.individual):
        doubtful = doubtful & (rows_in(pairs.family, ids.family) < 0)
    if not doubtful.any():
        return False
    return bool(doubtful.mean() > 0.5 or (rows_in(pairs.individual, ids.individual) < 0).all())


def _refuse_ambiguous(repeating: SampleIds, repeated: Bools, other: SampleIds, wanted: pa.Array) -> None:
    iids = repeating.individual.filter(to_arrow(repeated))
    if len(iids) and (shared := rows_in(iids, wanted) >= 0).any():
        raise InputError(
            f"IID {shown(iids[int(shared.argmax())].as_py())} is ambiguous: several families of "
            f"{repeating.source} have it, and {other.source} has no FID to choose by"
        )


def _unused(rows: Ints, count: int) -> Bools:
    return np.bincount(rows[rows >= 0], minlength=count) == 0


def _joined(ids: SampleIds) -> SampleIds:
    """As PLINK names samples in a VCF or BGEN file: FID_IID, where a sample may be its own family."""
    family = ids.individual if ids.family is None else ids.family
    return unsexed(ids.source, None, pc.binary_join_element_wise(family, ids.individual, texts(["_"])[0]))


def find_samples(ids: SampleIds, other: SampleIds, where: Where | None = None, listed: bool = False) -> Ints:
    """As `match_samples`, but none need match. A file that is only `listed` may name a sample twice."""
    rows = _find_as_spelt(ids, other, where, listed)
    if 2 * (found := (rows >= 0).sum()) < min(len(ids), len(other)):
        for mine, theirs in ((ids, _joined(other)), (_joined(ids), other)):
            if (rows_in(mine.individual, theirs.individual) >= 0).sum() > found:
                log.info(f"{other.source} is matched with {ids.source} by names of the form FID_IID")
                return _find_as_spelt(mine, theirs, where, listed)
    return rows


def _find_as_spelt(ids: SampleIds, other: SampleIds, where: Where | None, listed: bool) -> Ints:
    if not ids.repeated_iids.any() and ids.individual.equals(other.individual):
        return np.arange(len(ids))
    refuse_duplicates(ids)
    if not listed:
        refuse_duplicates(other, where)
    mine, theirs = ids.repeated_iids, other.repeated_iids
    if not (mine.any() or theirs.any()):
        return rows_in(ids.individual, other.individual)

    rows, copies = np.full(len(ids), -1), repeats(_pairs(other))
    theirs = theirs & ~copies
    if ids.family is not None and other.family is not None and (mine.any() or theirs.any()):
        rows = rows_in(_pairs(ids), _pairs(other))
        # IIDs that repeat count within a family, so even one that happens to be unique needs its FID.
        if has_families(ids) and has_families(other):
            return rows
    my_rest, their_rest = np.flatnonzero(rows < 0), np.flatnonzero(_unused(rows, len(other)) & ~copies)
    my_iids, their_iids = ids.take(my_rest).individual, other.take(their_rest).individual
    _refuse_ambiguous(ids, mine, other, their_iids)
    _refuse_ambiguous(other, theirs, ids, my_iids)
    rows[my_rest] = np.append(their_rest, -1)[rows_in(my_iids, their_iids)]
    return rows


def _loosely(iids: pa.Array) -> pa.Array:
    """Without what spreadsheets and R do to IDs: 007 to 7, 7 to 7.0, 100000 to 1e+05, 4-B to X4.B."""
    iids = pc.utf8_lower(pc.utf8_normalize(iids, "NFKD"))
    reals = to_arrow(where_matches(iids, r"^[0-9.]+(\.0|e\+[0-9]+)$"))
    with suppress(pa.ArrowInvalid):
        whole = iids.filter(reals).cast(pa.float64()).cast(pa.int64()).cast(pa.string())
        iids = pc.replace_with_mask(iids, reals, whole)
    iids = pc.replace_substring_regex(iids, r"^x(\PL)", r"\1")
    return pc.utf8_ltrim(pc.replace_substring_regex(iids, r"[^\pL\pN]", "."), "0")


def warn_of_near_misses(ids: SampleIds, other: SampleIds, rows: Ints) -> None:
    if rows.min(initial=0) >= 0 or not (unused := _unused(rows, len(other))).any():
        return
    mine, theirs = ids.take(np.flatnonzero(rows < 0)), other.take(np.flatnonzero(unused))
    near = rows_in(_loosely(mine.individual), _loosely(theirs.individual))
    respelt = np.flatnonzero(near >= 0)
    same = pc.equal(mine.take(respelt).individual, theirs.take(near[respelt]).individual)
    if len(respelt := respelt[~to_numpy(same)]):
        log.warning(
            f"IDs are matched as text, and {len(respelt):,} in {ids.source} miss those of {other.source} "
            f"only by spelling, such as {_label(mine, respelt[0])} and {_label(theirs, near[respelt[0]])}"
        )


def match_samples(ids: SampleIds, other: SampleIds, where: Where | None = None) -> Ints:
    """For each of `ids` its row in `other`, or -1: by IID if that is unique in both, else by FID and IID.

    `where` gives the file and line of a row of `other`, for messages.
    """
    rows = find_samples(ids, other, where)
    if not (rows >= 0).any():
        raise InputError(no_overlap(ids, other))
    warn_of_near_misses(ids, other, rows)
    return rows
