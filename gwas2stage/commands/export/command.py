"""`export`: results as text for other tools."""

import gzip
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from gwas2stage.arrays import to_arrow
from gwas2stage.commands.export.formats import FORMATS, Ssf, Tsv
from gwas2stage.commands.export.options import TRAIT_MARK, ExportOptions
from gwas2stage.commands.export.sidecars import SIDECAR, SSF_METADATA, sidecar, ssf_metadata
from gwas2stage.errors import InputError, UsageError
from gwas2stage.files import refuse_existing, replacing
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.progress import log, messages
from gwas2stage.record import TraitRecord
from gwas2stage.results.finished import (
    Results,
    check_trait,
    list_traits,
    shareable,
    shareable_gene_variants,
    stream,
)
from gwas2stage.results.schema import HITS, LOG, RECORD, SUMMARY, VARIANTS
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tables.genes import GENE_VARIANTS, GENES
from gwas2stage.results.tables.loci import LOCI, LOCI_FOLDER
from gwas2stage.results.verdict import advice, cuts
from gwas2stage.text.writing import write_header, write_rows

_GZIP_LEVEL = 1  # Digits barely shrink further, at several times the cost.
_LONGEST_NAME = 100
_GENE_FILES = {"genes": GENES, "gene-variants": GENE_VARIANTS}


def file_names(traits: Iterable[str]) -> dict[str, str]:
    """A safe name for each trait's file, which differs from the others even where case is ignored."""
    names = {trait: re.sub(r"[^A-Za-z0-9_.-]+", "_", trait)[:_LONGEST_NAME].strip("_.-") for trait in traits}
    uses = Counter(name.lower() for name in names.values())
    for trait, name in names.items():
        if not name or uses[name.lower()] > 1:
            names[trait] = f"{name or 'trait'}+{hashlib.sha256(trait.encode()).hexdigest()[:10]}"
    return names


def _targets(results: Results, options: ExportOptions) -> dict[str, Path]:
    """The file of each chosen trait."""
    names = file_names(results.run.null_models)
    if options.trait is not None:
        check_trait(results, options.trait)
    elif len(names) > 1 and not options.all_traits:
        raise UsageError(f"give --all-traits, or choose a trait with --trait: {list_traits(results)}")
    traits = names if options.trait is None else [options.trait]
    return {trait: Path(str(options.out).replace(TRAIT_MARK, names[trait])) for trait in traits}


def _approach(trait: str, model: TraitRecord, given: str | None) -> str:
    approach = given or model.recommended
    if approach is None:
        raise InputError(f"{trait!r}: {advice(model)} To export it all the same, give --approach")
    if approach not in model.approaches:
        cause = f"{approach}{'' if given else ', the recommended approach,'} was not run for {trait!r}"
        raise InputError(f"{cause}: choose --approach from {', '.join(model.approaches)}")
    return approach


def _check_target(results: Results, target: Path, overwrite: bool) -> None:
    place, run = target.resolve(), results.directory.resolve()
    own_files = [run / name for name in (SUMMARY, HITS, RECORD, LOG, LOCI, *results.run.files)]
    # A stray file among the parts would stop Parquet readers too.
    if place in own_files or any(
        place.is_relative_to(run / name) for name in (results.run.table, LOCI_FOLDER)
    ):
        raise InputError(f"{target} is part of the run's results: choose another --out")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a plain file: choose another --out")
    refuse_existing(target, overwrite)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written as a directory: {error.strerror}") from None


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


class _Exporter:
    """An exporter writes one file at a time, and adds up what was left out of them all."""

    def __init__(self, results: Results, options: ExportOptions) -> None:
        self._results, self._options, record = results, options, results.run
        self._too_few, self._left_out, self._warnings = 0, Counter[str](), dict[str, None]()
        if record.table != VARIANTS and options.format in FORMATS:
            raise InputError(f"{results.directory} holds set tests, which only --format tsv can hold")
        self._genes = None
        if name := _GENE_FILES.get(options.format):
            if name not in record.files:
                raise InputError(f"--format {options.format} needs a run of `sets` with masks")
            self._genes = (
                results.text_table(name) if name == GENES else shareable_gene_variants(results, options.mac)
            )
            self._schema = pa.Schema.from_pandas(self._genes, preserve_index=False)
        else:
            self._schema = scheme_of(record).schema
        # A gene's p-value may be that of a hidden row. Only the format `genes` can tell.
        hidden = [name for name in self._schema.names if name.startswith("gene_") and options.mac]
        self._columns = [name for name in self._schema.names if name not in hidden]

    def _rows(self, trait: str, approach: str) -> Iterator[pa.Table]:
        if (genes := self._genes) is None:
            tables = stream(self._results, trait, approach, self._columns)
        else:
            own = genes[(genes["trait"] == trait) & (genes["approach"] == approach)]
            tables = iter([pa.Table.from_pandas(own, self._schema, preserve_index=False)])
        for table in tables:
            kept = shareable(table, self._options.mac)
            self._too_few += int((~kept).sum())
            yield table if kept.all() else table.filter(to_arrow(kept))

    def _has_info(self, trait: str, approach: str) -> bool:
        columns = stream(self._results, trait, approach, ["info"]) if self._options.format in FORMATS else ()
        return any(table["info"].null_count < len(table) for table in columns)

    def write(self, trait: str, approach: str, out: Path) -> None:
        record, options, before = self._results.run, self._options, self._too_few
        layout = FORMATS.get(options.format, Tsv)(record.genome, self._has_info(trait, approach))
        no_rows = layout.convert(pa.Table.from_batches([], self._schema).select(self._columns))
        with replacing(out) as data:
            tables = map(layout.convert, self._rows(trait, approach))
            rows = _write(data, out.suffix.lower() == ".gz", tables, no_rows)
            left_out = +(layout.left_out + Counter({"with too few minor alleles": self._too_few - before}))
            texts = {SIDECAR: sidecar(record, trait, approach, options, rows=rows, left_out=left_out)}
            if isinstance(layout, Ssf):
                texts[SSF_METADATA] = ssf_metadata(
                    record, trait, approach, options, out.name, data, layout.is_sorted
                )
            for suffix, text in texts.items():
                with replacing(Path(f"{out}{suffix}")) as temporary:
                    temporary.write_text(text, "utf-8", "backslashreplace")
        log.info(f"Wrote {rows:,} rows of {trait} under {approach} to {out}")
        self._left_out += layout.left_out
        self._warnings |= dict.fromkeys(layout.warnings(rows))

    def warnings(self) -> Iterator[str]:
        record, options = self._results.run, self._options
        if self._left_out:
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in self._left_out.items())
            yield f"rows that the format cannot hold are left out: {reasons}"
        yield from self._warnings
        if options.format == "ssf" and not options.out.name.endswith((".tsv", ".tsv.gz")):
            yield "the GWAS Catalog asks for a name that ends in .tsv or .tsv.gz"
        if record.permutation_seed is not None:
            yield "the trait was permuted, so these are null results"
        for sentence in cuts(record):
            yield f"these are not genome-wide results, as LDSC and meta-analyses expect. {sentence}"
        if self._too_few:
            yield (
                f"rows with fewer than {options.mac:g} minor alleles are left out"
                f" ({self._too_few:,} in all), since they can reveal their carriers' values."
                " --mac 0 keeps them"
            )


def export(directory: str | PathLike[str], **keywords: Any) -> Path | list[Path]:
    """Write a trait of a finished run as text, and return the file's path. `all_traits` gives a list of them.

    The keywords are the command's options: `export("results", format="metal", out="height.tsv.gz")`.
    """
    refuse_unknown(keywords, ExportOptions)
    options, results = ExportOptions.among(keywords), Results(directory)
    exporter = _Exporter(results, options)
    models = results.run.null_models
    targets = _targets(results, options)
    approaches = {trait: _approach(trait, models[trait], options.approach) for trait in targets}
    for out in targets.values():
        for suffix in ("", SIDECAR, *[SSF_METADATA] * (options.format == "ssf")):
            _check_target(results, Path(f"{out}{suffix}"), options.overwrite)
    with messages(options.quiet):
        for trait, out in targets.items():
            if TRAIT_MARK in str(options.out):
                _make_folder(out.parent)
            exporter.write(trait, approaches[trait], out)
        for unit in dict.fromkeys(
            models[trait].approaches[name].beta_unit for trait, name in approaches.items()
        ):
            log.info(f"beta is in {unit}")
        for warning in exporter.warnings():
            log.warning(warning)
    return list(targets.values()) if options.all_traits else out
