"""The options of `scan`, `sets` and `fit`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gwas2stage.errors import UsageError
from gwas2stage.options.approach import ApproachOptions
from gwas2stage.options.declare import Options, choice, flag, many, number, option, path, required
from gwas2stage.options.tables import ModelOptions, SampleOptions

MAX_POSITION = 2**53
MAX_SHARDS = 100_000


class Region(NamedTuple):
    """Positions `start` to `end` of a chromosome, counted from 1, both included."""

    chromosome: str
    start: int = -MAX_POSITION
    end: int = MAX_POSITION

    def __str__(self) -> str:
        return f"{self.chromosome}:{self.start}-{self.end}"


class Shard(NamedTuple):
    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


def _region(value: Any) -> Region:
    found = re.fullmatch(r"(.+):(\d{1,15})-(\d{1,15})", str(value).replace(",", "").strip())
    if not found or int(found[2]) > int(found[3]):
        raise ValueError("CHR:START-END, with START at most END")
    return Region(found[1], int(found[2]), int(found[3]))


def _shard(value: Any) -> Shard:
    text = "/".join(map(str, value)) if isinstance(value, tuple) else str(value)
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise ValueError(f"I/N, with I from 1 to N and N at most {MAX_SHARDS:,}")
    return Shard(int(found[1]), int(found[2]))


@dataclass(frozen=True, kw_only=True)
class GenotypeOptions(Options):
    title = "Genotypes"
    bfile: tuple[Path, ...] = many("PREFIX", "PLINK 1 fileset. Repeat it for one per chromosome.", path)
    pfile: tuple[Path, ...] = many("PREFIX", "PLINK 2 fileset. Repeatable.", path)
    bgen: tuple[Path, ...] = many("FILE", "BGEN file. Repeatable.", path)
    sample: Path | None = option("FILE", "Oxford sample file for --bgen.", path)
    bgen_ref: str = option("first|last", "BGEN's reference allele.", choice("first", "last"), "first")
    vcf: tuple[Path, ...] = many("FILE", "VCF, bgzipped VCF or BCF file. Repeatable.", path)
    chr_set: int | None = option(
        "N",
        "Autosomes of a species that is not human, or -N if haploid.",
        number(-10_000, 10_000, whole=True),
    )
    split_par: str | None = option(
        "hg19|hg38", "Count males as diploid in this build's PAR on X.", choice("hg19", "hg38")
    )

    def check(self) -> None:
        if self.chr_set == 0:
            raise UsageError("--chr-set takes the number of autosomes, which cannot be 0")
        if sum(map(bool, (self.bfile, self.pfile, self.bgen, self.vcf))) != 1:
            raise UsageError("give the genotypes with one of --bfile, --pfile, --bgen and --vcf")
        if not self.bgen and (self.sample or self.bgen_ref != "first"):
            raise UsageError("--sample and --bgen-ref go with --bgen")


@dataclass(frozen=True, kw_only=True)
class MixedOptions(Options):
    title = "Mixed model"
    grm: tuple[Path, ...] = many("PATH", "Relationship matrix: GCTA, .rel or a pair list. Repeatable.", path)
    random_effect: tuple[str, ...] = many("COLUMN", "Grouping effect, such as household. Repeatable.")
    variance_group: str | None = option("COLUMN", "Give each level its own residual variance.")


@dataclass(frozen=True, kw_only=True)
class VariantOptions(Options):
    title = "Variant filters"
    extract: tuple[Path, ...] = many("FILE", "Use only the variant IDs listed.", path)
    exclude: tuple[Path, ...] = many("FILE", "Leave out the variant IDs listed.", path)
    chr: tuple[str, ...] = many("LIST", "Use only these chromosomes, such as 1-22,X.")
    region: Region | None = option("CHR:START-END", "Use only this region, both ends included.", _region)


@dataclass(frozen=True, kw_only=True)
class QualityOptions(Options):
    title = "Variant filters in each trait's samples"
    maf: float = option("F", "Least minor allele frequency.", number(0, 0.5), 0)
    mac: float = option("N", "Least minor allele count.", number(0), 0)
    geno: float = option("F", "Greatest share of missing calls.", number(0, 1), 1)
    min_info: float = option("F", "Least observed over binomial variance of the dosage.", number(0), 0)


@dataclass(frozen=True, kw_only=True)
class TestOptions(Options):
    title = "Tests"
    wald_reference: str = option("t|normal", "Distribution of the Wald test.", choice("t", "normal"), "t")


@dataclass(frozen=True, kw_only=True)
class SetOptions(Options):
    title = "Sets"
    window: tuple[int, ...] = many("BP", "Sizes of non-overlapping windows.", number(1, 1e10, whole=True))
    set_file: Path | None = option("FILE", "Named sets: BED intervals, or lists of variant IDs.", path)
    max_maf: float = option("F", "Greatest minor allele frequency in a set.", number(0, 0.5), 0.01)
    weights: str = option("beta|flat", "Beta(1, 25) or equal weights.", choice("beta", "flat"), "beta")

    def check(self) -> None:
        if not self.window and not self.set_file:
            raise UsageError("give the sets with --window or --set-file")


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


NULL_GROUPS = (ModelOptions, ApproachOptions, MixedOptions, SampleOptions)
_FILTER_GROUPS = (GenotypeOptions, *NULL_GROUPS, VariantOptions, QualityOptions)
COMMAND_GROUPS: dict[str, tuple[type[Options], ...]] = {
    "scan": (*_FILTER_GROUPS, TestOptions, RunOptions, CommonOptions),
    "sets": (*_FILTER_GROUPS, SetOptions, TestOptions, RunOptions, CommonOptions),
}
