"""The options of `scan`."""

from dataclasses import dataclass
from pathlib import Path

from gwas2stage.approaches import GENOME_WIDE_P
from gwas2stage.errors import UsageError
from gwas2stage.options.declare import Options, choice, number, option, path
from gwas2stage.options.run import STUDY_GROUPS, CommonOptions, RunOptions, TestOptions

_CIS_WINDOW = 1_000_000
_p_value = number(1e-300, 1)


@dataclass(frozen=True, kw_only=True)
class ScanOptions(Options):
    """These options say which effects a scan tests, and which of its rows are kept."""

    title = "Effects and rows"
    genetic_model: str = option(
        "additive|dominant|recessive",
        "How the effect allele is coded.",
        choice("additive", "dominant", "recessive"),
        "additive",
    )
    interaction: str | None = option("COLUMN", "Also test each variant's product with this covariate.")
    max_p: float | None = option("P", "Keep only the rows with a p-value at or below P.", _p_value)
    hit_threshold: float = option("P", "A p-value below P is a hit.", _p_value, GENOME_WIDE_P)
    cis: Path | None = option("FILE", "Each trait's position. Test the variants near it.", path)
    cis_window: int = option(
        "BP", "How near, on either side of the position.", number(0, 1e10, whole=True), _CIS_WINDOW
    )

    @property
    def cis_only(self) -> bool:
        """Whether the variants outside a trait's window go untested."""
        return self.cis is not None and self.max_p is None

    def check(self) -> None:
        if self.cis_window != _CIS_WINDOW and not self.cis:
            raise UsageError("--cis-window needs --cis, which gives each trait's position")


GROUPS = (*STUDY_GROUPS, TestOptions, ScanOptions, RunOptions, CommonOptions)
