"""The options that name the genotypes, and choose among their variants."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gwas2stage.errors import UsageError
from gwas2stage.options.declare import Options, choice, id_files, many, number, option, path
from gwas2stage.options.in_memory import variant_files

MAX_POSITION = 2**53


class Region(NamedTuple):
    """Positions `start` to `end` of a chromosome, counted from 1, both included."""

    chromosome: str
    start: int = -MAX_POSITION
    end: int = MAX_POSITION

    def __str__(self) -> str:
        return f"{self.chromosome}:{self.start}-{self.end}"


def _region(value: Any) -> Region:
    found = re.fullmatch(r"(.+):(\d{1,15})-(\d{1,15})", str(value).replace(",", "").strip())
    if not found or int(found[2]) > int(found[3]):
        raise ValueError("CHR:START-END, with START at most END")
    return Region(found[1], int(found[2]), int(found[3]))


@dataclass(frozen=True, kw_only=True)
class GenotypeOptions(Options):
    """These options name the genotype files and their species."""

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
class VariantOptions(Options):
    """These options choose variants by their records alone."""

    title = "Variant filters"
    extract: tuple[Path, ...] = id_files("Use only the variant IDs listed.", variant_files)
    exclude: tuple[Path, ...] = id_files("Leave out the variant IDs listed.", variant_files)
    chr: tuple[str, ...] = many("LIST", "Use only these chromosomes, such as 1-22,X.")
    region: Region | None = option("CHR:START-END", "Use only this region, both ends included.", _region)


@dataclass(frozen=True, kw_only=True)
class QualityOptions(Options):
    """These options choose variants by their genotypes."""

    title = "Variant filters in each trait's samples"
    maf: float = option("F", "Least minor allele frequency.", number(0, 0.5), 0)
    mac: float = option("N", "Least minor allele count.", number(0), 0)
    geno: float = option("F", "Greatest share of missing calls.", number(0, 1), 1)
    min_info: float = option("F", "Least observed over binomial variance of the dosage.", number(0), 0)
