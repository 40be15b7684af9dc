"""`export`: one trait and approach as text for other tools."""

import gzip
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from gwas2stage.arrays import to_arrow
from gwas2stage.commands.export.formats import FORMATS, Ssf, Tsv
from gwas2stage.commands.export.options import ExportOptions
from gwas2stage.errors import InputError, UsageError
from gwas2stage.files import refuse_existing, replacing
from gwas2stage.options.declare import path, refuse_unknown
from gwas2stage.progress import log, messages
from gwas2stage.record import RunRecord
from gwas2stage.results.finished import Results, check_trait, list_traits, shareable, stream
from gwas2stage.results.schema import HITS, LOG, RECORD, SUMMARY, VARIANTS
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.verdict import advice
from gwas2stage.text.writing import write_header, write_rows

_GZIP_LEVEL = 1  # Digits barely shrink further, at several times the cost.


def _choose(results: Results, options: ExportOptions) -> tuple[str, str]:
    models = results.run.null_models
    if options.trait is None and len(models) > 1:
        raise UsageError(f"choose a trait with --trait: {list_traits(results)}")
    trait = next(iter(models)) if options.trait is None else options.trait
    check_trait(results, trait)
    approaches = models[trait].approaches
    approach = options.approach or models[trait].recommended
    if approach in approaches:
        return trait, approach
    if approach is None:
        raise InputError(f"{trait!r}: {advice(models[trait])} To export it all the same, give --approach")
    cause = f"{approach}{'' if options.approach else ', the recommended approach,'} was not run for {trait!r}"
    raise InputError(f"{cause}: choose --approach from {', '.join(approaches)}")


def _check_target(results: Results, target: Path, overwrite: bool) -> None:
    place, run = target.resolve(), results.directory.resolve()
    own_files = [run / name for name in (SUMMARY, HITS, RECORD, LOG)]
    # A stray file among the parts would stop Parquet readers too.
    if place in own_files or place.is_relative_to(run / results.run.table):
        raise InputError(f"{target} is part of the run's results: choose another --out")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a plain file: choose another --out")
    refuse_existing(target, overwrite)


class _Shared:
    """The rows that have enough minor alleles, and a count of the others."""

    def __init__(self, tables: Iterable[pa.Table], mac: float) -> None:
        self._tables, self._mac, self.left_out = tables, mac, 0

    def __iter__(self) -> Iterator[pa.Table]:
        for table in self._tables:
            kept = shareable(table, self._mac)
            self.left_out += int((~kept).sum())
            yield table if kept.all() else table.filter(to_arrow(kept))


def _write(target: Path, zipped: bool, tables: Iterable[pa.Table], no_rows: pa.Table) -> int:
    rows = 0
    output: Any
    with (
        target.open("wb") as file,
        gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if zipped else nullcontext(file) as output,
    ):
        for table in filter(len, tables):
            if not rows:
                write_header(output, table.column_names)
            write_rows(output, table)
            rows += len(table)
        if not rows:
            write_header(output, no_rows.column_names)
    return rows


def _ssf_metadata(
    record: RunRecord, trait: str, approach: str, options: ExportOptions, data: Path, is_sorted: bool
) -> str:
    model = record.null_models[trait]
    notes = f"Wald tests under {approach}. beta is in {model.approaches[approach].beta_unit}."
    if record.permutation_seed is not None:
        notes += " The trait was permuted."
    if options.mac:
        notes += f" Variants with fewer than {options.mac:g} minor alleles are left out."
    with data.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    ancestry = {"sample_ancestry_category": options.ancestry} if options.ancestry else {}
    fields = {
        "trait_description": [trait],
        "genome_assembly": options.genome_build,
        "coordinate_system": "1-based",
        "genotyping_technology": options.genotyping_technology,
        "samples": [{"sample_size": model.n, "case_control_study": False, **ancestry}],
        "data_file_name": options.out.name,
        "file_type": "GWAS-SSF v1.0",
        "data_file_md5sum": digest.hexdigest(),
        "analysis_software": f"gwas2stage {record.versions['gwas2stage']}",
        "adjusted_covariates": model.covariates,
        "author_notes": notes,
        "is_harmonised": False,
        "is_sorted": is_sorted,
    }
    # JSON values are YAML too, and their quotes keep a trait called `no` or `a: b` text.
    lines = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in fields.items()
        if value not in ((), [])
    ]
    return "".join([*lines, f"date_metadata_last_modified: {datetime.now(UTC).date()}\n"])


def _tell(results: Results, trait: str, approach: str, layout: Tsv, rows: int, out: Path) -> None:
    model = results.run.null_models[trait]
    log.info(f"Wrote {rows:,} rows of {trait} under {approach} to {out}")
    log.info(f"beta is in {model.approaches[approach].beta_unit}")
    if left_out := +layout.left_out:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        log.warning(f"rows that the format cannot hold are left out: {reasons}")
    for warning in layout.warnings(rows):
        log.warning(warning)
    if isinstance(layout, Ssf) and not out.name.endswith((".tsv", ".tsv.gz")):
        log.warning("the GWAS Catalog asks for a name that ends in .tsv or .tsv.gz")
    if results.run.permutation_seed is not None:
        log.warning("the trait was permuted, so these are null results")


def export(directory: str | PathLike[str], **keywords: Any) -> Path:
    """Write one trait and approach of a finished run as text, and return the file's path.

    The keywords are the command's options: `export("results", format="metal", out="height.tsv.gz")`.
    """
    refuse_unknown(keywords, ExportOptions)
    options, results = ExportOptions.among(keywords), Results(path(directory))
    record, out = results.run, options.out
    layout = FORMATS[options.format](record.genome)
    if record.table != VARIANTS and options.format != "tsv":
        raise InputError(f"{results.directory} holds set tests, which only --format tsv can hold")
    trait, approach = _choose(results, options)
    _check_target(results, out, options.overwrite)
    metadata = Path(f"{out}-meta.yaml")
    if isinstance(layout, Ssf):
        _check_target(results, metadata, options.overwrite)

    with messages(options.quiet):
        with replacing(out) as data:
            no_rows = layout.convert(pa.Table.from_batches([], scheme_of(record).schema))
            shared = _Shared(stream(results, trait, approach), options.mac)
            tables = map(layout.convert, shared)
            rows = _write(data, out.suffix.lower() == ".gz", tables, no_rows)
            if isinstance(layout, Ssf):
                text = _ssf_metadata(record, trait, approach, options, data, layout.is_sorted)
                with replacing(metadata) as temporary:
                    temporary.write_text(text, "utf-8", "backslashreplace")
        _tell(results, trait, approach, layout, rows, out)
        if shared.left_out:
            log.warning(
                f"rows with fewer than {options.mac:g} minor alleles are left out"
                f" ({shared.left_out:,} in all), since they can reveal their carriers' values."
                " --mac 0 keeps them"
            )
    return out
