"""The options that say how a run is carried out, and where it goes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gwas2stage.options.declare import Options, accepting, choice, flag, many, number, option, path, required
from gwas2stage.options.genotypes import GenotypeOptions, QualityOptions, VariantOptions
from gwas2stage.options.model import NULL_GROUPS

MAX_SHARDS = 100_000


class Shard(NamedTuple):
    """A shard is part `number` of a run that is cut into `total` parts."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


@accepting("str | tuple[int, int]")
def _shard(value: Any) -> Shard:
    text = "/".join(map(str, value)) if isinstance(value, tuple) else str(value)
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise ValueError(f"I/N, with I from 1 to N and N at most {MAX_SHARDS:,}")
    return Shard(int(found[1]), int(found[2]))


@dataclass(frozen=True, kw_only=True)
class TestOptions(Options):
    title = "Tests"
    wald_reference: str = option("t|normal", "Distribution of the Wald test.", choice("t", "normal"), "t")


@dataclass(frozen=True, kw_only=True)
class CommonOptions(Options):
    title = "General"
    threads: int | None = option("N", "Default: the CPUs that this job may use.", number(1, 4096, whole=True))
    overwrite: bool = flag("Replace an existing result, once the new one is complete.")
    quiet: bool = flag("Show only warnings and errors.")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    title = "Run"
    out: Path = required("DIR", "Where the results go.", path)
    null: Path | None = option("FILE", "Null models saved by `fit`, in place of the tables.", path)
    shard: Shard | None = option("I/N", "Run part I of N. `merge` finishes the run.", _shard)
    resume: bool = flag("Continue an interrupted run or shard.")
    chunk_size: int | None = option("N", "Variants in a Parquet part.", number(1, 2**20, whole=True))
    kernel: str = option(
        "auto|packed|dosage", "How hard calls are multiplied.", choice("auto", "packed", "dosage"), "auto"
    )


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    title = "Saved models"
    out: Path = required("FILE", "Where the null models go. The file holds per-person data.", path)
    chr: tuple[str, ...] = many("LIST", "The chromosomes to be tested. X and Y have their own models.")


# What `scan` and `sets` have in common, before their own options.
STUDY_GROUPS = (GenotypeOptions, *NULL_GROUPS, VariantOptions, QualityOptions)
FIT_GROUPS = (GenotypeOptions, *NULL_GROUPS, FitOptions, CommonOptions)
