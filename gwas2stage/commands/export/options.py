"""The options of `export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gwas2stage.approaches import approach_name
from gwas2stage.errors import UsageError
from gwas2stage.options.declare import Options, choice, flag, many, number, option, path, required, verbatim

TRAIT_MARK = "{trait}"
_BUILDS = {"GRCh38": ("38", "hg38"), "GRCh37": ("37", "hg19"), "NCBI36": ("36", "hg18")}


def shared_mac() -> Any:
    """`--mac` of the commands whose output is for sharing."""
    return option(
        "N", "Leave out rows with fewer minor alleles, which reveal their carriers' values.", number(0), 5
    )


def _genome_build(value: Any) -> str:
    for name, aliases in _BUILDS.items():
        if str(value).lower() in (name.lower(), *aliases):
            return name
    raise ValueError("one of " + ", ".join(_BUILDS))


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    """These options choose what is exported, and how."""

    title = "Export"
    format: str = required(
        "NAME",
        "ssf (GWAS Catalog), metal, ldsc, or tsv (every column). With masks, also genes and gene-variants.",
        choice("ssf", "metal", "ldsc", "tsv", "genes", "gene-variants"),
    )
    out: Path = required("FILE", "Gzipped if it ends in .gz. {trait} stands for the trait's name.", path)
    trait: str | None = option("NAME", "Needed if the run has several.")
    all_traits: bool = flag("Write a file for each trait. --out must hold {trait}.")
    approach: str | None = option("NAME", "Default: the trait's recommended one.", approach_name)
    mac: float = shared_mac()
    genome_build: str | None = option("BUILD", "GRCh38, GRCh37 or NCBI36. Needed for ssf.", _genome_build)
    ancestry: tuple[str, ...] = many("TEXT", "For ssf: a GWAS Catalog ancestry category.", verbatim)
    genotyping_technology: tuple[str, ...] = many(
        "TEXT", "For ssf: 'Genome-wide genotyping array', say.", verbatim
    )
    overwrite: bool = flag("Replace an existing file, once the new one is complete.")
    quiet: bool = flag("Show only warnings and errors.")

    def check(self) -> None:
        if self.all_traits and self.trait is not None:
            raise UsageError("give either --trait or --all-traits")
        if self.all_traits and TRAIT_MARK not in str(self.out):
            raise UsageError("--all-traits needs {trait} in --out, such as upload/{trait}.tsv.gz")
        if self.format == "ssf" and self.genome_build is None:
            raise UsageError("--format ssf needs --genome-build, which genotype files do not record")
