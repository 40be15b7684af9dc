"""Named sets of variants: BED intervals, or lists of IDs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gwas2stage.errors import InputError
from gwas2stage.options.genotypes import Region
from gwas2stage.samples.lists import read_rows
from gwas2stage.text.lines import Row, shown

_BED_HEADERS = ("track", "browser")
_SAIGE_LINES = ("var", "anno", "weight")
_MOST_CHROMOSOMES = 99
_THOUSANDS = re.compile(r"[,.\s](?=\d{3}\b)")
_CHROMOSOME = re.compile(r"(?i)(chr)?(\d\d?|X|Y|XY|MT?)")


class Group(NamedTuple):
    """This is a `var` line of SAIGE's group file, with the `anno` and `weight` lines that follow it."""

    name: str
    ids: list[str]
    entries: dict[str, Row]


@dataclass(frozen=True)
class NamedSets:
    """A name may come on many lines. One of the two mappings is empty."""

    regions: dict[str, list[Region]]
    variant_ids: dict[str, list[str]]
    groups: Sequence[Group] = ()


def _position(cell: str) -> float:
    """NaN if it is none. Thousands separators are ignored, so that they do not disguise the layout."""
    try:
        number = float(_THOUSANDS.sub("", cell))
    except ValueError:
        return math.nan
    return number if number.is_integer() and 0 <= number < 1e15 else math.nan


def _is_position(cell: str) -> bool:
    return not math.isnan(_position(cell))


def _is_interval(cells: list[str]) -> bool:
    return len(cells) >= 3 and _is_position(cells[1]) and _is_position(cells[2])


def _is_regenie_line(cells: list[str]) -> bool:
    """Name, chromosome, position and IDs."""
    return len(cells) >= 4 and _is_position(cells[2])


def words_of(cells: list[str]) -> list[str]:
    return [word for cell in cells for word in cell.replace(",", " ").split()]


def fault(path: Path, line: int, cause: str) -> InputError:
    return InputError(f"{path}, line {line}: {cause}")


def _intervals(path: Path, rows: list[Row]) -> NamedSets:
    regions: dict[str, list[Region]] = defaultdict(list)
    for line, cells in rows:
        is_plain = _is_interval(cells) and not any(map(_THOUSANDS.search, cells[1:3]))
        if not is_plain or float(cells[1]) > float(cells[2]):
            raise fault(path, line, "not a BED interval: chromosome, start, end and name")
        region = Region(cells[0], int(float(cells[1])) + 1, int(float(cells[2])))
        regions[cells[3] if len(cells) > 3 and cells[3] not in ("", ".") else str(region)].append(region)
    return NamedSets(dict(regions), {})


def _lists(path: Path, rows: list[Row], placed: bool = False) -> NamedSets:
    """If the sets are `placed`, as in REGENIE, a chromosome and a position come before the IDs."""
    variant_ids: dict[str, list[str]] = defaultdict(list)
    for line, cells in rows:
        if placed and not _is_regenie_line(cells):
            raise fault(path, line, "not a line of a set list: name, chromosome, position and variant IDs")
        if len(cells) < 2:
            raise fault(path, line, "a set's name must be followed by variant IDs")
        variant_ids[cells[0]] += words_of(cells[3 if placed else 1 :])
    return NamedSets({}, dict(variant_ids))


def is_group_line(cells: list[str]) -> bool:
    return len(cells) > 1 and cells[1].split()[:1] == ["var"]


def read_groups(path: Path, rows: Iterable[Row]) -> NamedSets:
    """A set's `var` line has its IDs. Its `anno` and `weight` lines have an entry for each of them."""
    variant_ids: dict[str, list[str]] = defaultdict(list)
    groups: list[Group] = []
    latest: dict[str, Group] = {}
    for line, (name, *cells) in rows:
        kind, *entries = " ".join(cells).split() or [""]
        count = len(latest[name].ids) if name in latest else 0
        if kind not in _SAIGE_LINES:
            raise fault(path, line, "in SAIGE's group file, var, anno or weight must follow the name")
        if kind == "var":
            variant_ids[name] += entries
            latest[name] = Group(name, entries, {})
            groups.append(latest[name])
        elif name in latest and len(entries) == count:
            latest[name].entries[kind] = line, entries
        else:
            raise fault(
                path, line, f"{len(entries):,} entries for the {count:,} variants of {shown(name)} above"
            )
    return NamedSets({}, dict(variant_ids), groups)


def _numbers_after_names(path: Path, rows: list[Row]) -> NamedSets:
    """Two numbers after a name can be a chromosome and a position, a start and an end, or two IDs."""
    lines = [cells for _, cells in rows if _is_interval(cells)]
    could_be_placed = all(len(cells) > 3 and 0 < _position(cells[1]) <= _MOST_CHROMOSOMES for cells in lines)
    if could_be_placed and any("," in cells[3] for cells in lines):
        return _lists(path, rows, placed=True)
    names, widths = {cells[0] for _, cells in rows}, {len(cells) for _, cells in rows}
    if len(names) < len(rows):  # Intervals share their chromosomes, where a set seldom has two lines.
        return _intervals(path, rows)
    on_chromosomes = all(_CHROMOSOME.fullmatch(cells[0]) for cells in lines)
    only_numbers = all(_is_position(word) for _, cells in rows for word in words_of(cells[1:]))
    if could_be_placed and widths == {4} and len(rows) > 1:
        if all(map(str.isdecimal, names)) if on_chromosomes else only_numbers:
            advice = "name the file *.bed, or else put a comma after each ID"
            raise fault(path, rows[0][0], f"this may be an interval or IDs: {advice}")
    elif only_numbers and (len(widths) > 1 or (max(widths) > 3 and not on_chromosomes)):
        return _lists(path, rows)
    return (
        _lists(path, rows, placed=True) if could_be_placed and not on_chromosomes else _intervals(path, rows)
    )


def uncommented_rows(path: Path) -> Iterator[Row]:
    return (row for row in read_rows(path) if not row[1][0].startswith("#"))


def read_set_file(path: Path) -> NamedSets:
    """The layout is judged from the whole file, since one line may suit several."""
    rows = list(uncommented_rows(path))
    body = [row for row in rows if row[1][0].partition(" ")[0] not in _BED_HEADERS]
    if len(body) > 1 and _is_interval(body[1][1]) and "start" in " ".join(body[0][1][1:2]).lower():
        del body[0]
    if not body:
        raise InputError(f"{path}: no sets")
    if any(is_group_line(cells) for _, cells in body):
        return read_groups(path, body)
    if 2 * sum(_is_interval(cells) for _, cells in body) < len(body):
        return _lists(path, body, placed=2 * sum(_is_regenie_line(cells) for _, cells in body) > len(body))
    if len(body) < len(rows) or ".bed" in path.suffixes[-2:]:
        return _intervals(path, body)
    return _numbers_after_names(path, body)
