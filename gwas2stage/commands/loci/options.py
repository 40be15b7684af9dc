"""The options of `loci`."""

from dataclasses import dataclass
from pathlib import Path

from gwas2stage.approaches import approach_name
from gwas2stage.commands.export.options import shared_mac
from gwas2stage.options.declare import Options, id_files, many, number, option, path, table_file, verbatim
from gwas2stage.options.in_memory import sample_files, variant_files
from gwas2stage.options.run import CommonOptions

_distance = number(0, 1e10, whole=True)


@dataclass(frozen=True, kw_only=True)
class LociOptions(Options):
    """These options say what a hit, a locus and a signal are."""

    title = "Loci"
    genes: Path | None = option("FILE", "GTF, GFF3 or BED file of genes, in the genotypes' build.", path)
    trait: tuple[str, ...] = many("NAME", "Repeatable. Default: all.", verbatim)
    approach: str | None = option("NAME", "Default: each trait's recommended one.", approach_name)
    hit_threshold: float | None = option(
        "P", "A hit, and a signal beside the others, is below it. Default: the run's.", number(0, 0.01)
    )
    flank: int = option("BP", "A locus reaches so far beyond its hits.", _distance, 250_000)
    r2: float = option("F", "Hits in so much LD with a stronger one share its locus.", number(0, 1), 0.1)
    ld_window: int | None = option("BP", "Take hits further apart to be in no LD.", number(1, whole=True))
    max_signals: int = option("N", "Most signals in a locus.", number(1, 200, whole=True), 20)
    mac: float = shared_mac()


@dataclass(frozen=True, kw_only=True)
class MovedOptions(Options):
    """These options give the run's inputs again. All but `look_in` have the names of the scan's own."""

    title = "Inputs that have moved since the run"
    bfile: tuple[Path, ...] = many("PREFIX", "The PLINK 1 filesets.", path)
    pfile: tuple[Path, ...] = many("PREFIX", "The PLINK 2 filesets.", path)
    bgen: tuple[Path, ...] = many("FILE", "The BGEN files.", path)
    vcf: tuple[Path, ...] = many("FILE", "The VCF or BCF files.", path)
    pheno: Path | None = table_file("The phenotype table.")
    covar: Path | None = table_file("The covariate table.")
    keep: tuple[Path, ...] = id_files("The lists of samples to keep.", sample_files)
    remove: tuple[Path, ...] = id_files("The lists of samples to leave out.", sample_files)
    extract: tuple[Path, ...] = id_files("The lists of variants to keep.", variant_files)
    exclude: tuple[Path, ...] = id_files("The lists of variants to leave out.", variant_files)
    null: Path | None = option("FILE", "The saved null models.", path)
    look_in: tuple[Path, ...] = many("DIR", "A folder that has any inputs, under their old names.", path)


GROUPS = (LociOptions, MovedOptions, CommonOptions)
