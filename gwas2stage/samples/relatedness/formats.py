"""Relationship matrices in the formats of GCTA, PLINK, SAIGE and KING, lined up with the genotype file."""

import re
from pathlib import Path
from typing import Protocol

from gwas2stage.arrays import Bools, Ints, texts
from gwas2stage.errors import InputError
from gwas2stage.samples.cohort import Relatedness
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.lists import read_rows
from gwas2stage.samples.matching import match_samples
from gwas2stage.samples.relatedness.dense import DenseFile
from gwas2stage.samples.relatedness.pairs import read_indexed_pairs, read_matrix_market, read_named_pairs
from gwas2stage.text.lines import TextFile, unpacked_name

_TEXT_ENDINGS = (".grm.sp", ".grm", ".rel", ".mtx")
_ENDINGS = (
    ".grm.bin",
    ".rel.bin",
    *(text + packed for text in _TEXT_ENDINGS for packed in ("", ".gz", ".zst")),
)
_MATRIX_NAME = re.compile(r"(.*\.(grm|rel|mtx))(\.bin|\.sp)?")
_COMPANION = re.compile(r"\.(grm|rel)\.(id|N\.bin)$|\.mtx\.sampleIDs\.txt$")


class RelatednessFile(Protocol):
    """An opened --grm says which samples it covers, and gives its matrix on any of them."""

    @property
    def covers(self) -> Bools:
        """Over the genotype file's samples."""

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
    if named := _MATRIX_NAME.fullmatch(unpacked_name(file)):
        listed = file.with_name(named[1] + (".sampleIDs.txt" if named[2] == "mtx" else ".id"))
        if not listed.is_file():
            raise InputError(f"{file}: its sample IDs should be in {listed}, which is not there")
        return [file, listed]
    # KING splits its pairs into those between families and those within them.
    plain = Path(unpacked_name(file))
    if ending := {".kin0": ".kin", ".kin": ".kin0"}.get(plain.suffix):
        other = file.with_name(plain.stem + ending + file.name.removeprefix(plain.name))
        return [file, other] if other.is_file() else [file]
    return [file]


def _read_ids(path: Path) -> SampleIds:
    """A FID and an IID on each line, or an IID alone. PLINK may add a header, and then a third column."""
    line, cells = next(read_rows(path), (1, []))
    header, width = [name.lstrip("#").upper() for name in cells[:2]], len(cells)
    used, first_line = (header.index("IID") + 1, line + 1) if "IID" in header else (min(width, 2), line)
    rows = [row for row in read_rows(path) if row[0] >= first_line]
    if not rows:
        raise InputError(f"{path} lists no samples")
    for line, cells in rows:
        if len(cells) != width:
            raise TextFile(path).fault(line, f"{len(cells)} cells where the first line has {width}")
    columns = [texts(cells[column] for _, cells in rows) for column in range(used)]
    return unsexed(str(path), columns[0] if used == 2 else None, columns[-1])


def open_relatedness(path: Path, ids: SampleIds) -> RelatednessFile:
    files = relatedness_files(path)
    if not (named := _MATRIX_NAME.fullmatch(unpacked_name(files[0]))):
        return read_named_pairs(files, ids)
    own = _read_ids(files[1])
    rows = match_samples(ids, own)
    if named[2] == "mtx":
        return read_matrix_market(files[0], own, rows)
    return (read_indexed_pairs if named[3] == ".sp" else DenseFile)(files[0], own, rows)
