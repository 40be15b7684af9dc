"""The rows of rates.tsv."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from gwas2stage.approaches import RECOMMENDED
from gwas2stage.commands.simulate.batches import Cell, Findings

Row = dict[str, Any]


def rate_rows(cell: Cell, findings: Mapping[Cell, Findings], seed: int) -> Iterator[Row]:
    """`findings` holds the cell and its twin with a beta of 0."""
    found, null = findings[cell], findings[cell._replace(beta=0.0)]
    for (approach, test), tally in found.tallies.items():
        threshold = null.tallies[approach, test].calibrated_threshold() if cell.beta else None
        yield {
            "errors": cell.trait.errors,
            "n": cell.n,
            "gamma0": float(cell.variant.gamma0),
            "gamma_x": float(cell.variant.gamma_x),
            "beta": float(cell.beta),
            "approach": approach,
            "test": test,
            "replicates": found.replicates,
            "rate": tally.rate(),
            "standard_error": tally.standard_error(),
            "calibrated_power": math.nan if threshold is None else tally.rate(threshold),
            "calibrated_alpha": math.nan if threshold is None else tally.p_value_at(threshold),
            "lambda_gc": math.nan if cell.beta else tally.lambda_gc(),
            "recommended_share": float(approach == RECOMMENDED),
            "tested": tally.tested,
            "covariate_effect": cell.trait.covariate_effect,
            "alpha": tally.alpha,
            "seed": seed,
        }
