"""Relationship matrices in the formats of GCTA, PLINK and KING, lined up with the genotype file."""

import re
from pathlib import Path
from typing import Protocol

from gwas2stage.arrays import Bools, Ints, texts
from gwas2stage.errors import InputError
from gwas2stage.samples.cohort import Relatedness
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.lists import read_rows
from gwas2stage.samples.matching import match_samples
from gwas2stage.samples.relatedness_dense import DenseFile
from gwas2stage.samples.relatedness_pairs import read_indexed_pairs, read_named_pairs

_ENDINGS = (".grm.bin", ".grm.sp", ".grm.gz", ".grm", ".rel.bin", ".rel.gz", ".rel")
_MATRIX_NAME = re.compile(r"(.*\.(?:grm|rel))(?:\.bin|\.sp)?(?:\.gz)?")
_COMPANION = re.compile(r"\.(grm|rel)\.(id|N\.bin)$")


class RelatednessFile(Protocol):
    covers: Bools  # Over the genotype file's samples.

    def on(self, samples: Ints) -> Relatedness:
        """On ascending positions in the genotype file, all of which it covers."""


def _matrix_file(path: Path) -> Path:
    """`path` itself, or the one matrix that has it as a prefix, or as its list of IDs."""
    if path.exists() and not path.is_dir() and not _COMPANION.search(path.name):
        return path
    prefix = re.sub(r"\.(grm|rel)$", "", _COMPANION.sub("", str(path)))
    found = [Path(prefix + ending) for ending in _ENDINGS if Path(prefix + ending).is_file()]
    if not found:
        raise InputError(f"--grm {path}: no such file, and no {Path(prefix).name}.grm.bin, .grm.sp or .rel")
    if len(found) > 1:
        raise InputError(f"--grm {path} could be {found[0]} or {found[1]}: name the one to use")
    return found[0]


def relatedness_files(path: Path) -> list[Path]:
    """All that `--grm path` reads: a matrix and its IDs, or lists of pairs."""
    file = _matrix_file(path)
    if named := _MATRIX_NAME.fullmatch(file.name):
        if not (listed := file.with_name(f"{named[1]}.id")).is_file():
            raise InputError(f"{file}: its sample IDs should be in {listed}, which is not there")
        return [file, listed]
    # KING splits its pairs into those between families and those within them.
    other = {".kin0": ".kin", ".kin": ".kin0"}.get(file.suffix)
    return [file, file.with_suffix(other)] if other and file.with_suffix(other).is_file() else [file]


def _read_ids(path: Path) -> SampleIds:
    rows = [cells for _, cells in read_rows(path)]
    width = min(len(rows[0]), 2) if rows else 0
    if rows and (header := [name.lstrip("#").upper() for name in rows[0][:2]]).count("IID"):
        width, rows = header.index("IID") + 1, rows[1:]
    if not rows:
        raise InputError(f"{path} lists no samples")
    if len(set(map(len, rows))) > 1 or len(rows[0]) < width:
        (_, first), *others = read_rows(path)
        line = next(line for line, cells in others if len(cells) != len(first))
        raise InputError(f"{path}, line {line}: each line needs a FID and an IID, or each an IID alone")
    family = texts(cells[0] for cells in rows) if width == 2 else None
    return unsexed(str(path), family, texts(cells[width - 1] for cells in rows))


def open_relatedness(path: Path, ids: SampleIds) -> RelatednessFile:
    files = relatedness_files(path)
    if not _MATRIX_NAME.fullmatch(files[0].name):
        return read_named_pairs(files, ids)
    own = _read_ids(files[1])
    rows = match_samples(ids, own)
    is_sparse = files[0].name.removesuffix(".gz").endswith(".sp")
    return read_indexed_pairs(files[0], own, rows) if is_sparse else DenseFile(files[0], own, rows)
