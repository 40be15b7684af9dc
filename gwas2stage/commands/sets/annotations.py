"""Annotations, which put variants in categories within their sets, and masks, which are unions of those."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Floats, Ints, texts, to_numpy
from gwas2stage.commands.sets.options import SetOptions
from gwas2stage.commands.sets.set_file import (
    NamedSets,
    fault,
    is_group_line,
    read_groups,
    read_set_file,
    uncommented_rows,
    words_of,
)
from gwas2stage.errors import InputError, UsageError
from gwas2stage.progress import log
from gwas2stage.text.lines import Row, shown

UNANNOTATED = "NULL"  # REGENIE's category for a set's variants that have no annotation.
EVERY_VARIANT = "all"  # The one mask of a run without --mask-def.
MAX_MASKS = 64
_LINES_AT_ONCE = 2**14
_WEIGHT_RANGE = 1e-30, 1e30  # Beyond it, their fourth powers could overflow or vanish.

Masks = dict[str, list[str]]  # Each one's categories. An empty list stands for all.


class Coded(NamedTuple):
    """This is a column of words, as their places in a list."""

    names: list[str]
    codes: Ints

    @classmethod
    def of(cls, cells: pa.Array) -> "Coded":
        encoded = cells.dictionary_encode()
        return cls(encoded.dictionary.to_pylist(), to_numpy(encoded.indices))


@dataclass(frozen=True)
class Annotations:
    """Each entry is one variant in one set."""

    path: Path
    lines: Ints
    ids: pa.Array
    sets: Coded
    categories: Coded
    domains: Coded | None
    weights: Floats  # NaN where the file gives none.
    by_place: bool = False  # As in SAIGE, an ID may also be a variant's CHROM:POS:REF:ALT.


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return cell == "NA"
    return True


def _weight(path: Path, line: int, cell: str) -> float:
    least, most = _WEIGHT_RANGE
    try:
        if (weight := float(cell)) == 0 or least <= weight <= most:
            return weight
    except ValueError:
        pass
    raise fault(path, line, f"a weight must be 0 or a number from {least:g} to {most:g}, not {shown(cell)}")


def _gather(path: Path, rows: Iterable[Row], has_domains: bool, weights_at: int | None) -> Annotations:
    """Each row has an ID, a set, a domain if the file has them, and a category."""
    remaining, lines, weights = iter(rows), [], []
    pieces: list[list[pa.Array]] = [[] for _ in range(3 + has_domains)]
    while batch := list(islice(remaining, _LINES_AT_ONCE)):
        lines.append(np.array([line for line, _ in batch]))
        for place, column in enumerate(pieces):
            column.append(texts([cells[place] for _, cells in batch]))
        given = (
            _weight(path, line, cells[weights_at]) if weights_at and weights_at < len(cells) else math.nan
            for line, cells in batch
        )
        weights.append(np.fromiter(given, float))
    if not lines:
        raise InputError(f"{path}: no annotations")
    ids, *others = map(pa.concat_arrays, pieces)
    sets, *domains, categories = map(Coded.of, others)
    domain = domains[0] if domains else None
    return Annotations(path, np.concatenate(lines), ids, sets, categories, domain, np.concatenate(weights))


def _of_groups(path: Path, named: NamedSets, options: SetOptions) -> Annotations:
    """SAIGE's weights are used as SAIGE uses them: wherever they are given."""

    def rows() -> Iterator[Row]:
        for name, ids, entries in named.groups:
            if options.mask_def and "anno" not in entries:
                raise InputError(f"{path}: the set {shown(name)} has no anno line for --mask-def to use")
            line, categories = entries.get("anno", (0, [UNANNOTATED] * len(ids)))
            line, weights = entries.get("weight", (line, []))
            for place, variant in enumerate(ids):
                yield line, [variant, name, categories[place], *weights[place : place + 1]]

    if options.weights_col:
        raise UsageError(f"{path} is a group file, whose weights need no --weights-col")
    return replace(_gather(path, rows(), False, None if options.weights == "flat" else 3), by_place=True)


def _has_domains(head: list[list[str]], masks: Masks, weights_col: int | None) -> bool:
    """A fourth column holds the categories, after a domain, unless it holds weights."""
    if len(head[0]) < 4 or weights_col == 4:
        return False
    wanted = set(chain(*masks.values()))
    third, fourth = (not wanted.isdisjoint(cells[place] for cells in head) for place in (2, 3))
    return fourth if third != fourth else 2 * sum(_is_number(cells[3]) for cells in head) <= len(head)


def _resplit(cells: list[str]) -> list[str]:
    """Tabs and spaces may be mixed, as REGENIE allows. Between tabs or commas, a domain may hold spaces."""
    words = " ".join(cells).split()
    has_spaced_domain = len(cells) > 3 and len(words) - len(cells[2].split()) == len(cells) - 1
    return cells if has_spaced_domain and all(cells) else words


def _read_annotations(path: Path, masks: Masks, options: SetOptions) -> Annotations:
    rows = ((line, _resplit(cells)) for line, cells in uncommented_rows(path))
    if not (head := list(islice(rows, _LINES_AT_ONCE))):
        raise InputError(f"{path}: no annotations")
    first_line, first = head[0]
    if any(is_group_line(cells) for _, cells in head[:3]):
        return _of_groups(path, read_groups(path, chain(head, rows)), options)
    if len(first) < 3:
        raise fault(path, first_line, "not an annotation: a variant's ID, its set and its category")
    if (column := options.weights_col) and column > len(first):
        raise fault(path, first_line, f"{len(first)} columns, so --weights-col cannot be {column}")

    def even(rows: Iterable[Row]) -> Iterator[Row]:
        for line, cells in rows:
            if len(cells) != len(first):
                raise fault(path, line, f"{len(cells)} columns, where line {first_line} has {len(first)}")
            yield line, cells

    has_domains = _has_domains([cells for _, cells in even(head)], masks, column)
    if len(first) > 3 + has_domains and not column:
        log.warning(f"{path}: the columns after the category are not used, since there is no --weights-col")
    return _gather(path, even(chain(head, rows)), has_domains, column and column - 1)


def _refuse_conflicts(found: Annotations) -> None:
    """A variant may come twice in a set only with the same category, domain and weight."""
    ids = to_numpy(pc.dictionary_encode(found.ids).indices)
    keys = found.sets.codes.astype(np.int64) * len(ids) + ids
    order = np.argsort(keys, kind="stable")
    repeats = np.flatnonzero(np.diff(keys[order]) == 0)
    earlier, later = order[repeats], order[repeats + 1]
    for values in (found.categories.codes, np.nan_to_num(found.weights), *(found.domains or ())[1:]):
        if len(differing := later[values[earlier] != values[later]]):
            entry = int(differing.min())
            variant, name = found.ids[entry].as_py(), found.sets.names[found.sets.codes[entry]]
            cause = f"{shown(variant)} is in {shown(name)} already, with another annotation: keep one"
            raise fault(found.path, found.lines[entry], cause)


def _read_masks(path: Path) -> Masks:
    masks: Masks = {}
    for line, cells in uncommented_rows(path):
        name, *categories = words_of(cells)
        if not categories:
            raise fault(path, line, "a mask's name must be followed by its categories")
        if masks.setdefault(name, categories) != categories:
            raise fault(path, line, f"the mask {shown(name)} is defined twice")
        if len(masks) > MAX_MASKS:
            raise fault(path, line, f"past the limit of {MAX_MASKS} masks")
    if not masks:
        raise InputError(f"{path}: no masks")
    return masks


def _check_categories(path: Path, masks: Masks, found: Annotations) -> None:
    """One mask file may serve many annotation files, so a category may be absent, unless it is misspelt."""
    known = {*found.categories.names, UNANNOTATED}
    wanted = dict.fromkeys(chain(*masks.values()))
    alike = {name.lower(): name for name in found.categories.names if name not in wanted}
    for name in wanted:
        if theirs := alike.get(name.lower()):
            line = found.lines[np.argmax(found.categories.codes == found.categories.names.index(theirs))]
            raise fault(found.path, line, f"the category {shown(theirs)} is spelt {shown(name)} in {path}")
    if not (absent := [name for name in wanted if name not in known]):
        return
    cause = f"{path}: {found.path} has no category {', '.join(map(shown, absent[:5]))}"
    if len(absent) == len(wanted):
        raise InputError(f"{cause}, but has {', '.join(map(shown, found.categories.names[:5]))}")
    log.warning(cause)


@dataclass(frozen=True)
class Definitions:
    """This is all that the files say of the sets. Without `named` sets, the annotations name them."""

    named: NamedSets | None
    annotations: Annotations | None
    masks: Masks

    @property
    def categories(self) -> list[str]:
        """A variant without an annotation has the last."""
        return [*(self.annotations.categories.names if self.annotations else ()), UNANNOTATED]

    @property
    def domains(self) -> list[str]:
        return self.annotations.domains.names if self.annotations and self.annotations.domains else []

    def in_masks(self) -> Bools:
        """Say which masks hold each category, as (categories, masks)."""
        masks = list(map(set, self.masks.values()))
        return np.array([[not mask or name in mask for mask in masks] for name in self.categories])


def read_definitions(options: SetOptions) -> Definitions:
    """Read the set, annotation and mask files, and check them against each other."""
    named = read_set_file(options.set_file) if options.set_file else None
    masks = _read_masks(options.mask_def) if options.mask_def else {EVERY_VARIANT: []}
    if options.anno_file:
        annotations = _read_annotations(options.anno_file, masks, options)
    elif options.mask_def and options.set_file and named and named.groups:
        annotations = _of_groups(options.set_file, named, options)
    elif options.mask_def:
        raise UsageError("--mask-def needs the variants' categories: give --anno-file")
    else:
        if named and (unused := sorted({kind for group in named.groups for kind in group.entries})):
            advice = "give it as --anno-file to use them"
            log.warning(
                f"{options.set_file}: its {' and '.join(unused)} lines are not used in the tests: {advice}"
            )
        return Definitions(named, None, masks)
    _refuse_conflicts(annotations)
    if options.mask_def:
        _check_categories(options.mask_def, masks, annotations)
    return Definitions(named, annotations, masks)
