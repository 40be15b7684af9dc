"""A finished run, as the commands and the Python API give it."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, to_numpy
from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.declare import path as as_path
from gwas2stage.record import FORMAT_VERSION, PROGRAM, RunRecord
from gwas2stage.results.parts import PART_NAME, groups_of, read_part
from gwas2stage.results.schema import CIS, HITS, RECORD, SUMMARY, TALLIES
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tables.genes import GENE_VARIANTS, GENES
from gwas2stage.results.tables.loci import LOCI
from gwas2stage.results.tally import OpenTally
from gwas2stage.results.tally_files import Totals, read_totals
from gwas2stage.results.verdict import advice
from gwas2stage.threads import lazy

if TYPE_CHECKING:
    import pandas as pd

CARRIER_COUNTS = ("minor_allele_count", "minor_group_count")
_OTHER_TEXT = (
    "effect_allele",
    "other_allele",
    "best_test",
    "best_mask",
    "best_domain",
    "best_max_maf",
    "annotation",
    "nearest_gene",
    "credible_set",
    "id",
)


def _read_json(directory: Path) -> dict[str, Any] | None:
    try:
        given = json.loads((directory / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(given, dict) or given.get("program") != PROGRAM:
        return None
    if given.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{directory} was written by a later gwas2stage: upgrade to read it")
    return given


def read_record(directory: Path) -> RunRecord | None:
    """run.json, if the directory has one that gwas2stage wrote."""
    given = _read_json(directory)
    with _reading(directory / RECORD):
        return None if given is None else RunRecord.from_json(given)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged: copy it again, or repeat the run") from None


class Results:
    """This reads the output directory of a run. A shard's has nothing to read until it is merged."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        try:
            self.directory = as_path(directory)
        except (TypeError, ValueError):
            raise UsageError(f"the directory of a run must be a path, not {directory!r}") from None

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        return f"Results({str(self.directory)!r})"

    @property
    def is_finished(self) -> bool:
        return (self.directory / SUMMARY).exists() and _read_json(self.directory) is not None

    @lazy
    def record(self) -> dict[str, Any]:
        """run.json, as it is written."""
        given = _read_json(self.directory)
        if given is None or not (self.directory / SUMMARY).exists():
            raise InputError(f"{self.directory} holds no finished run: resume it, or merge its shards")
        return given

    @lazy
    def run(self) -> RunRecord:
        """run.json, as typed objects."""
        given = self.record
        with _reading(self.directory / RECORD):
            return RunRecord.from_json(given)

    @lazy
    def _numbers(self) -> dict[tuple[str, str], int]:
        return {group: number for number, group in enumerate(self.run.groups)}

    def _groups(self, trait: str | None, approach: str | None) -> dict[int, tuple[str, str]]:
        """The traits and approaches that a user means, by their places in `run.groups`."""
        models, wanted = self.run.null_models, str(approach).lower()
        if trait is not None:
            check_trait(self, trait)
        groups = {}
        for name in models if trait is None else [trait]:
            if wanted == "recommended" and models[name].recommended is None:
                raise InputError(
                    f"{name!r}: {advice(models[name])} To read it all the same, name an approach"
                )
            meant = str(models[name].recommended).lower() if wanted == "recommended" else wanted
            for method in models[name].approaches:
                if approach is None or method.lower() == meant:
                    groups[self._numbers[name, method]] = name, method
        if not groups:
            raise InputError(f"{self.directory} has no results for the approach {approach!r}")
        return groups

    def parts(self, trait: str | None = None, approach: str | None = None) -> list[Path]:
        """The Parquet files, in order. The approach may be `recommended`."""
        groups, folder = self._groups(trait, approach).keys(), self.directory / self.run.table
        return [folder / name for name, held in self._parts.items() if not groups.isdisjoint(held)]

    @lazy
    def _parts(self) -> dict[str, range]:
        """The groups of each part. If some are shared, they are in the order of their shards and variants."""
        held = {name: groups_of(name) for name in sorted(self.run.parts) if PART_NAME.fullmatch(name)}
        if all(len(groups) == 1 for groups in held.values()):
            return held
        return {name: held[name] for name in sorted(held, key=lambda name: name.split("-")[2:4])}

    def table(
        self, trait: str | None = None, approach: str | None = None, columns: Sequence[str] | None = None
    ) -> "pd.DataFrame":
        """The variants or the sets. The approach may be `recommended`."""
        schema = scheme_of(self.run).schema
        if columns is not None:
            columns = (
                list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
            )
            if unknown := [name for name in columns if name not in schema.names]:
                raise InputError(f"there is no column {unknown[0]!r}: choose from {', '.join(schema.names)}")
        names, groups = list(columns or schema.names), self._groups(trait, approach).values()
        pieces = list(stream(self, trait, approach, list(dict.fromkeys([*names, "trait", "approach"]))))
        table = pa.concat_tables(pieces or [schema.empty_table()])
        # A shared part has a stretch of each group in turn.
        traits, approaches = (pa.array(list(dict.fromkeys(own))) for own in zip(*groups, strict=True))
        order = np.lexsort([pc.index_in(table["approach"], approaches), pc.index_in(table["trait"], traits)])
        return table.select(names).take(order).to_pandas()

    def tallies(self, trait: str | None = None) -> Iterator[Totals]:
        """The tally of each approach of a trait, or of every trait, in the order of `run.groups`."""
        scheme, groups, path = scheme_of(self.run), self.run.groups, self.directory / TALLIES
        if TALLIES in self.run.files:
            with _reading(path):
                numbers = self._groups(trait, None)
                yield from islice(read_totals([path], scheme, len(groups), min(numbers)), len(numbers))
            return
        for group in (group for group in groups if trait in (None, group[0])):  # Release 0.2.0 stored none.
            tally, totals = OpenTally(scheme), np.zeros(scheme.binned_cells + scheme.extra_cells, np.uint32)
            for table in stream(self, *group):
                tally.add(table)
            cells, counts, candidates = tally.counts()
            np.add.at(totals, cells, counts.astype(np.uint32))
            yield Totals(totals, candidates)

    def summary(self) -> "pd.DataFrame":
        return self.text_table(SUMMARY)

    def hits(self) -> "pd.DataFrame":
        return self.text_table(HITS)

    def genes(self) -> "pd.DataFrame":
        return self.text_table(GENES)

    def cis(self) -> "pd.DataFrame":
        return self.text_table(CIS)

    def loci(self) -> "pd.DataFrame":
        return self.text_table(LOCI)

    def text_table(self, name: str) -> "pd.DataFrame":
        """One of the run's TSV files, such as gene_variants.tsv, with names kept as text."""
        import pandas as pd

        words = {field.name for field in scheme_of(self.run).schema if field.type == "string"}
        path = self.directory / str(name)
        if name not in (SUMMARY, HITS, *self.run.files) and not path.exists():
            raise InputError(f"{self.directory} has no {name}: it is not that kind of run")
        with _reading(path):
            names = pd.read_csv(path, sep="\t", nrows=0).columns
            text = [column for column in names if column in words or column in _OTHER_TEXT]
            missing = {
                column: ["NA"] for column in names if column not in text
            }  # NA is a name like any other.
            table = pd.read_csv(
                path, sep="\t", dtype=dict.fromkeys(text, str), na_values=missing, keep_default_na=False
            )
        for column in text:
            table[column] = table[column].str.replace(r"^'(?=[=+@-].)", "", regex=True)
        return table.astype(dict.fromkeys(missing, float)) if table.empty else table


def with_temporary_out(command: Callable[..., Results]) -> Callable[..., Results]:
    """Let a Python call leave out `out`. Its results then lie in a folder that lasts as long as they do."""

    @wraps(command)
    def run(**keywords: Any) -> Results:
        if any(keywords.get(name) not in (None, False) for name in ("out", "shard", "resume")):
            return command(**keywords)
        folder = tempfile.mkdtemp(prefix="gwas2stage-")  # Only its owner can read it.
        try:
            results = command(**keywords | {"out": Path(folder, "results")})
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        weakref.finalize(results, shutil.rmtree, folder, ignore_errors=True)
        return results

    return run


def check_trait(results: Results, trait: str) -> None:
    if not isinstance(trait, str) or trait not in results.run.null_models:
        raise InputError(f"{results.directory} has no trait {trait!r}: choose from {list_traits(results)}")


def list_traits(results: Results) -> str:
    traits = list(results.run.null_models)
    return ", ".join(traits[:10]) + (f" and {len(traits) - 10:,} more" if len(traits) > 10 else "")


def shareable(table: pa.Table, mac: float) -> Bools:
    """The rows with at least `mac` minor alleles. A singleton's beta or p-value gives its carrier's value.

    So does a lone homozygote's under a recessive model, so the rarer coded group must be as large too.
    """
    counts = [to_numpy(table[name]) for name in CARRIER_COUNTS if name in table.column_names]
    return np.min(counts, axis=0) >= mac


def shareable_gene_variants(results: Results, mac: float) -> "pd.DataFrame":
    """gene_variants.tsv, less each p-value without a variant that may rest on fewer than `mac` alleles."""
    variants, keys = results.text_table(GENE_VARIANTS), ["trait", "approach", "set"]
    own = variants["minor_allele_count"]
    in_best_mask = variants[keys].merge(results.genes(), "left", keys)["minor_allele_count"]
    in_gene = variants.groupby(keys)["minor_allele_count"].transform("sum")
    few = (in_best_mask < mac) | (in_gene - own < mac) | (in_best_mask - own).between(0, mac, "neither")
    variants.loc[few, ["p_value_without", "neg_log_10_p_value_without"]] = np.nan
    return variants


def stream(
    results: Results,
    trait: str | None,
    approach: str | None,
    columns: Sequence[str] | None = None,
    where: tuple[str, Sequence[Any]] | None = None,
) -> Iterator[pa.Table]:
    """The row groups of a trait and approach, or only their rows `where` a column has one of some values."""
    groups = results._groups(trait, approach)
    traits, approaches = (sorted(set(names)) for names in zip(*groups.values(), strict=True))
    for path in results.parts(trait, approach):
        is_all_wanted = all(group in groups for group in groups_of(path.name))
        wanted: dict[str, Sequence[Any]] = {} if is_all_wanted else {"trait": traits, "approach": approaches}
        with _reading(path):
            yield from read_part(path, wanted | dict([where] if where else []), columns)
