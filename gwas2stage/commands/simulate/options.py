"""The options of `simulate`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gwas2stage.approaches import APPROACHES, approach_name
from gwas2stage.options.declare import Options, many, number, option, path, required

PAPER_ERRORS = ("normal", "outlier", "non-normal")
ERRORS = (
    *PAPER_ERRORS,
    *("unequal-variances", "skewed", "heavy-tailed", "log-normal", "spread-follows-pc", "spread-at-one-site"),
    *("skew-follows-pc", "curved-mean", "counts", "detection-limit", "two-part", "five-point"),
)
NULL_REPLICATES, POWER_REPLICATES = 10**7, 10**4


def _errors(value: Any) -> str:
    name = str(value).lower()
    if name in ERRORS or re.fullmatch(r"zeros-([1-9]|[1-8]\d|90)", name):
        return name
    raise ValueError(f"{', '.join(ERRORS)}, or zeros-1 to zeros-90")


@dataclass(frozen=True, kw_only=True)
class GridOptions(Options):
    """These options span the grid of cells."""

    title = "Grid"
    errors: tuple[str, ...] = many(
        "LIST", f"Trait families: {', '.join(ERRORS)}, or zeros-P for P% zeros.", _errors, PAPER_ERRORS
    )
    n: tuple[int, ...] = many("LIST", "Sample sizes.", number(50, 1e6, whole=True), (10_000,))
    gamma0: tuple[float, ...] = many(
        "LIST", "Log odds of the allele where the covariate is 0.", number(-15, 0), (-2, -3, -4, -5, -6, -7)
    )
    gamma_x: tuple[float, ...] = many(
        "LIST", "Confounding: the covariate's effect on those log odds.", number(-5, 5), (0, 1, 2)
    )
    beta: tuple[float, ...] = many(
        "LIST", "Effects of the variant: 0 gives the Type I error.", number(-100, 100), (0, 0.1, 0.15, 0.2)
    )
    covariate_effect: float | None = option(
        "B", "The covariate's effect on the trait. Default: the family's own.", number(-100, 100)
    )


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(Options):
    """These options say how each cell is simulated, and where the rates go."""

    title = "Simulation"
    out: Path = required("DIR", "Where the table and the figures go.", path)
    replicates: int = option("N", "Tests in a cell.", number(1, 1e10, whole=True), NULL_REPLICATES)
    power_replicates: int | None = option(
        "N",
        f"Tests in a cell whose beta is not 0. Default: --replicates, up to {POWER_REPLICATES}.",
        number(1, 1e7, whole=True),
    )
    alpha: float = option("P", "Significance level.", number(1e-12, 0.5), 1e-4)
    seed: int = option("N", "The same seed gives the same table.", number(0, 2**53, whole=True), 1)
    approach: tuple[str, ...] = many(
        "NAMES", f"recommended, or any of {', '.join(APPROACHES)}. Default: all.", approach_name
    )
