"""Named sets of variants: BED intervals, or lists of IDs."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from gwas2stage.errors import InputError
from gwas2stage.genotypes.chromosomes import HAPLOID, canonical
from gwas2stage.options.study import Region
from gwas2stage.samples.lists import read_rows

_ROWS_TO_JUDGE_BY = 20
_BED_HEADERS = ("track", "browser")


@dataclass(frozen=True)
class NamedSets:
    """A name may come on many lines. One of the two mappings is empty."""

    regions: dict[str, list[Region]]
    variant_ids: dict[str, list[str]]


def _is_position(cell: str) -> bool:
    try:
        return float(cell).is_integer() and 0 <= float(cell) < 1e15
    except ValueError:
        return False


def _is_interval(cells: list[str]) -> bool:
    return len(cells) >= 3 and _is_position(cells[1]) and _is_position(cells[2])


def _is_regenie_line(cells: list[str]) -> bool:
    """Name, chromosome, position, IDs."""
    return len(cells) >= 4 and _is_position(cells[2]) and not _is_position(cells[3].split(",")[0])


def read_set_file(path: Path) -> NamedSets:
    rows = (
        (line, cells)
        for line, cells in read_rows(path)
        if not cells[0].startswith("#") and cells[0].partition(" ")[0] not in _BED_HEADERS
    )
    head = list(islice(rows, _ROWS_TO_JUDGE_BY))
    if len(head) > 1 and _is_interval(head[1][1]) and "start" in " ".join(head[0][1][1:2]).lower():
        del head[0]
    if not head:
        raise InputError(f"{path}: no sets")
    # In REGENIE's lists a chromosome and a position also follow the name, but a name is not a chromosome.
    intervals = any(
        _is_interval(cells) and (not _is_regenie_line(cells) or _is_chromosome(cells[0])) for _, cells in head
    )
    regions: dict[str, list[Region]] = defaultdict(list)
    variant_ids: dict[str, list[str]] = defaultdict(list)
    for line, cells in chain(head, rows):
        if intervals:
            if not _is_interval(cells) or float(cells[1]) > float(cells[2]):
                raise InputError(f"{path}, line {line}: not a BED interval: chromosome, start, end and name")
            region = Region(cells[0], int(float(cells[1])) + 1, int(float(cells[2])))
            regions[cells[3] if len(cells) > 3 and cells[3] not in ("", ".") else str(region)].append(region)
        elif len(cells) < 2:
            raise InputError(f"{path}, line {line}: a set's name must be followed by variant IDs")
        else:
            listed = cells[3:] if _is_regenie_line(cells) else cells[1:]
            variant_ids[cells[0]] += [name for cell in listed for name in cell.replace(",", " ").split()]
    return NamedSets(dict(regions), dict(variant_ids))


def _is_chromosome(name: str) -> bool:
    bare = canonical(name)
    return name.startswith("chr") or bare in (*HAPLOID, "XY") or (bare.isdecimal() and len(bare) < 3)
