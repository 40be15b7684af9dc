"""The options of `report`."""

from dataclasses import dataclass

from gwas2stage.commands.export.options import shared_mac
from gwas2stage.options.declare import Options, flag, many, number, option, verbatim

MOST_SECTIONS, PANEL_SECTIONS = 20, 10  # A run with more traits than the first is a panel.


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    """These options choose what a report shows."""

    title = "Report"
    trait: tuple[str, ...] = many(
        "NAME",
        f"Report only these traits. Of more than {MOST_SECTIONS}, {PANEL_SECTIONS} have sections by default.",
        verbatim,  # A name may hold a comma, so a list is split once the run's traits are known.
    )
    regional_plots: int = option("N", "The most loci of a trait that are drawn.", number(0, whole=True), 300)
    mac: float = shared_mac()
    quiet: bool = flag("Show only warnings and errors.")
