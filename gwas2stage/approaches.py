"""The approaches: each is an outcome and a choice of stage-2 design."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["residual", "ranked residual", "ranked trait", "aligned rank"]


@dataclass(frozen=True)
class Approach:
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
PAPER_APPROACHES = tuple(APPROACHES)[:5]
