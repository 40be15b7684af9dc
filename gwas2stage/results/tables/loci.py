"""The files of `loci`: their columns, and how they are read, written and told from a user's own."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from gwas2stage.errors import InputError
from gwas2stage.files import replacing, uninterrupted
from gwas2stage.record import PROGRAM, RunRecord
from gwas2stage.results.schema import COUNT, NUMBER, TEXT
from gwas2stage.text.writing import write_table
from gwas2stage.threads import lazy

if TYPE_CHECKING:
    from gwas2stage.results.finished import Results

LOCI, LOCI_FOLDER = "loci.tsv", "loci"
VARIANT = {
    "chromosome": TEXT,
    "base_pair_location": COUNT,
    "id": TEXT,
    "effect_allele": TEXT,
    "other_allele": TEXT,
}
STATISTICS = dict.fromkeys(("beta", "standard_error", "p_value", "neg_log_10_p_value"), NUMBER)
_LOCUS = {"trait": TEXT, "locus": COUNT}
SIGNALS = pa.schema(
    _LOCUS
    | {"signal": COUNT, "approach": TEXT, "locus_start": COUNT, "locus_end": COUNT}
    | VARIANT
    | {"n": COUNT, "effect_allele_frequency": NUMBER, "minor_allele_count": NUMBER}
    | STATISTICS
    | {f"conditional_{name}": NUMBER for name in STATISTICS}
    | {"posterior": NUMBER, "credible_set_size": COUNT, "credible_set": TEXT}
    | {"nearest_gene": TEXT, "gene_distance": COUNT}
)
STEPS = pa.schema(
    _LOCUS
    | {"step": COUNT}
    | VARIANT
    | {"minor_allele_count": NUMBER}
    | STATISTICS
    | {"r2": NUMBER, "posterior": NUMBER, "in_credible_set": pa.bool_(), "is_lead": pa.bool_()}
)
GENES = pa.schema(_LOCUS | {"gene": TEXT, "start": COUNT, "end": COUNT, "strand": TEXT})
_HEADER = "\t".join(SIGNALS.names[:6]).encode()


def _paths(directory: Path) -> list[Path]:
    """The signals come first: they are the first to go and the last to appear, and stand for all."""
    tables = [directory / LOCI_FOLDER / f"{name}.parquet" for name in ("signals", "variants", "genes")]
    return [*tables, directory / LOCI]


def _is_ours(path: Path) -> bool:
    with suppress(OSError, pa.ArrowException):
        if path.name != LOCI:
            return PROGRAM.encode() in (pq.read_schema(path).metadata or {})
        with path.open("rb") as file:
            return file.read(len(_HEADER)) == _HEADER
    return False


def check_replaceable(directory: Path, overwrite: bool) -> None:
    if os.path.lexists(folder := directory / LOCI_FOLDER) and not folder.is_dir():
        raise InputError(f"{folder} is not a directory: move it, and run again")
    for path in filter(os.path.lexists, _paths(directory)):
        if not _is_ours(path):
            raise InputError(f"{path} is not from `gwas2stage loci`: move it, and run again")
    if all(map(Path.exists, _paths(directory))) and not overwrite:
        raise InputError(f"{directory / LOCI} exists: replace it with --overwrite")


def remove_loci(directory: Path) -> None:
    """Remove them when the results that they describe are replaced. A user's own files stay."""
    if ours := list(filter(_is_ours, _paths(directory))):
        for path in ours:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # Unless something is left in it.
            (directory / LOCI_FOLDER).rmdir()


def _identity(run: RunRecord) -> list[str]:
    return [run.fingerprint, run.finished]


class LociWriter:
    """It takes one locus at a time, and holds only the signals and the genes in memory."""

    def __init__(self, variants: pq.ParquetWriter) -> None:
        self._variants = variants
        self.signals: list[dict[str, Any]] = []
        self.genes: list[dict[str, Any]] = []
        self.row_groups: list[tuple[str, int]] = []

    def add(self, signals: list[dict[str, Any]], steps: pa.Table, genes: list[dict[str, Any]]) -> None:
        self._variants.write_table(steps, len(steps))
        self.row_groups.append((signals[0]["trait"], signals[0]["locus"]))
        self.signals += signals
        self.genes += genes


@contextmanager
def writing_loci(results: "Results", settings: dict[str, Any]) -> Iterator[LociWriter]:
    """The files replace any earlier ones if the `with` body succeeds. `settings` lists the `traits`."""
    paths, mark = _paths(results.directory), {PROGRAM: "loci"}
    paths[0].parent.mkdir(exist_ok=True)
    try:
        with ExitStack() as renaming, ExitStack() as stack:
            signals, variants, genes, text = (stack.enter_context(replacing(path)) for path in paths)
            with pq.ParquetWriter(variants, STEPS.with_metadata(mark)) as steps:
                yield (writer := LociWriter(steps))
            order = {trait: place for place, trait in enumerate(settings["traits"])}
            rows = sorted(writer.signals, key=lambda row: (order[row["trait"]], row["locus"]))
            table = pa.Table.from_pylist(rows, SIGNALS)
            about = {"run": _identity(results.run), "settings": settings, "row_groups": writer.row_groups}
            pq.write_table(table.replace_schema_metadata({PROGRAM: json.dumps(about)}), signals)
            pq.write_table(pa.Table.from_pylist(writer.genes, GENES.with_metadata(mark)), genes)
            write_table(text, table)
            renaming.enter_context(uninterrupted())
            paths[0].unlink(missing_ok=True)
    finally:
        with suppress(OSError):  # Unless something is in it.
            paths[0].parent.rmdir()


@dataclass(frozen=True)
class Loci:
    """These are the loci of a run. `signals` has the rows of loci.tsv."""

    directory: Path
    signals: pa.Table
    genes: pa.Table
    settings: dict[str, Any]
    _row_groups: dict[tuple[str, int], int]

    @lazy
    def _variants(self) -> pq.ParquetFile:
        return pq.ParquetFile(_paths(self.directory)[1])

    def variants(self, trait: str, locus: int) -> pa.Table:
        """Return a row for each variant of a locus at each conditioning step."""
        return self._variants.read_row_group(self._row_groups[trait, locus])


def read_loci(results: "Results") -> Loci | None:
    """Return None unless `loci` has been run on these very results."""
    signals, _, genes, _ = paths = _paths(results.directory)
    if not all(map(_is_ours, paths[:3])):
        return None
    table = pq.ParquetFile(signals).read()
    about = json.loads(table.schema.metadata[PROGRAM.encode()])
    if about["run"] != _identity(results.run):
        return None
    places = {(trait, locus): place for place, (trait, locus) in enumerate(about["row_groups"])}
    found = table.replace_schema_metadata(), pq.ParquetFile(genes).read()
    return Loci(results.directory, *found, about["settings"], places)
