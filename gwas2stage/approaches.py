"""The approaches: each is an outcome and a choice of stage-2 design."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["residual", "ranked residual", "ranked trait", "aligned rank"]


@dataclass(frozen=True)
class Approach:
    """An outcome, and whether stage 2 adjusts it for the covariates again."""

    name: str
    outcome: Outcome
    adjusted: bool  # Stage 2 holds the covariates, and not the intercept alone.


APPROACHES = {
    approach.name: approach
    for approach in (
        Approach("Resid-Adj", "residual", adjusted=True),
        Approach("Resid-Unadj", "residual", adjusted=False),
        Approach("RN-Resid-Adj", "ranked residual", adjusted=True),
        Approach("RN-Resid-Unadj", "ranked residual", adjusted=False),
        Approach("RN-Trait-Adj", "ranked trait", adjusted=True),
        Approach("RN-Aligned-Adj", "aligned rank", adjusted=True),
    )
}
RECOMMENDED = "RN-Aligned-Adj"
GENOME_WIDE_P = 5e-8
# Each test of a set of variants, and the statistics that it gives beside its p-value.
SET_TESTS: dict[str, tuple[str, ...]] = {
    "skat": ("q",),
    "burden": ("beta", "standard_error"),
    "carrier": ("beta", "standard_error"),
    "skato": (),
    "acatv": (),
    "acato": (),
}
PLAIN_SET_TESTS = ("skat", "burden")  # The default without masks.


def approach_name(value: object) -> str:
    """The approach that a user means, in any case, or by the word `recommended`."""
    names = {name.lower(): name for name in APPROACHES} | {"recommended": RECOMMENDED}
    if (name := names.get(str(value).lower())) is None:
        raise ValueError(f"one of {', '.join(APPROACHES)} and recommended")
    return name
