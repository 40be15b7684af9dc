"""The commands. Importing this package and the commands' options loads no numeric library."""

from dataclasses import dataclass

from gwas2stage.commands.export.options import ExportOptions
from gwas2stage.commands.grm.options import GRM_GROUPS
from gwas2stage.commands.loci.options import GROUPS as LOCI_GROUPS
from gwas2stage.commands.merge.options import MergeOptions
from gwas2stage.commands.report.options import ReportOptions
from gwas2stage.commands.scan.options import GROUPS as SCAN_GROUPS
from gwas2stage.commands.sets.options import GROUPS as SETS_GROUPS
from gwas2stage.commands.simulate.options import GridOptions, SimulationOptions
from gwas2stage.commands.submit.options import SlurmOptions
from gwas2stage.options.declare import Options
from gwas2stage.options.run import FIT_GROUPS, CommonOptions


@dataclass(frozen=True)
class Command:
    """What the command line, the Python API and the manual's reference are all built from."""

    module: str  # Within this package. It has a function with the command's name.
    help: str
    groups: tuple[type[Options], ...]
    example: str
    arguments: str = ""  # As the usage line shows them.


_TABLES = "--pheno pheno.tsv --covar covar.tsv"
COMMANDS = {
    "scan": Command(
        "scan.command",
        "Test each variant, under every approach in one pass.",
        SCAN_GROUPS,
        f"--bfile cohort {_TABLES} --out results",
    ),
    "sets": Command(
        "sets.command",
        "Test genes, windows or other sets of rare variants.",
        SETS_GROUPS,
        f"--bfile wgs {_TABLES} --window 5000,50000 --out results",
    ),
    "loci": Command(
        "loci.command",
        "Group a scan's hits into loci, with independent signals and credible sets.",
        LOCI_GROUPS,
        "results --genes genes.gtf.gz",
        "DIR",
    ),
    "report": Command(
        "report.command",
        "Write DIR/report.html, and its figures in DIR/figures.",
        (ReportOptions,),
        "results",
        "DIR",
    ),
    "export": Command(
        "export.command",
        "Write results as text for other tools.",
        (ExportOptions,),
        "results --trait height --format metal --out height.tsv.gz",
        "DIR",
    ),
    "fit": Command(
        "fit",
        "Fit the null models once and save them, for scan --null and sets --null.",
        FIT_GROUPS,
        f"--bfile cohort {_TABLES} --out null.zip",
    ),
    "merge": Command(
        "merge.command",
        "Check the shards in DIR and finish the run, or join finished runs into --out.",
        (MergeOptions, CommonOptions),
        "chr1 chr2 chrX --out genome",
        "DIR...",
    ),
    "submit": Command(
        "submit.command",
        "Run a scan or sets command line on Slurm: fit, array, merge.\n\n"
        "Prints the ID of the merge job. Submit the same command again to run only what is missing.",
        (SlurmOptions, CommonOptions),
        "--shards 50 --mem 8G -- scan --bfile cohort --pheno pheno.tsv --out results",
        "-- scan|sets ...",
    ),
    "grm": Command(
        "grm.command",
        "Compute a genetic relationship matrix from the autosomes.",
        GRM_GROUPS,
        "--bfile cohort --sparse 0.05 --out kinship",
    ),
    "simulate": Command(
        "simulate.command",
        "Simulate each approach's Type I error and power.\n\n"
        "The defaults are the study of Sofer et al. (2019). Writes DIR/rates.tsv and its figures.",
        (GridOptions, SimulationOptions, CommonOptions),
        "--errors non-normal --beta 0 --replicates 1e6 --out rates",
    ),
}


def keyword_groups(name: str) -> tuple[type[Options], ...]:
    """The options that a command's Python function takes. `submit` also takes those of what it runs."""
    return (*COMMANDS[name].groups, *(SCAN_GROUPS + SETS_GROUPS if name == "submit" else ()))
