"""The options of `report`."""

from dataclasses import dataclass

from gwas2stage.commands.export.options import shared_mac
from gwas2stage.options.declare import Options, flag, many, verbatim

TRAITS_WITH_FIGURES = 20


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    """These options choose what a report shows."""

    title = "Report"
    trait: tuple[str, ...] = many(
        "NAME",
        f"Report only these traits. Default: all, with figures for the first {TRAITS_WITH_FIGURES}.",
        verbatim,  # A name may hold a comma, so a list is split once the run's traits are known.
    )
    mac: float = shared_mac()
    quiet: bool = flag("Show only warnings and errors.")
