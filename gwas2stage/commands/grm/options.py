"""The options of `grm`."""

from dataclasses import dataclass
from pathlib import Path

from gwas2stage.options.declare import Options, many, number, option, path, required
from gwas2stage.options.genotypes import GenotypeOptions, VariantOptions
from gwas2stage.options.run import CommonOptions
from gwas2stage.options.tables import SampleOptions


@dataclass(frozen=True, kw_only=True)
class GrmOptions(Options):
    title = "Matrix"
    out: Path = required("PREFIX", "Writes PREFIX.grm.id, and .grm.bin and .grm.N.bin, or .grm.sp.", path)
    sparse: float | None = option("F", "Keep only the pairs of at least F, such as 0.05.", number(0, 2))
    not_chr: tuple[str, ...] = many("LIST", "Leave out these chromosomes.")
    maf: float = option("F", "Least minor allele frequency.", number(0, 0.5), 0.001)
    geno: float = option("F", "Greatest share of missing calls.", number(0, 1), 1)


GRM_GROUPS = (GenotypeOptions, GrmOptions, SampleOptions, VariantOptions, CommonOptions)
