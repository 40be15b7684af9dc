"""Which approach to trust, from the null model alone."""

from dataclasses import dataclass

from gwas2stage.models.stages import TwoStages


@dataclass(frozen=True)
class Recommendation:
    approach: str
    reason: str = ""  # Why it is not RN-Resid-Adj.


def recommend(stages: TwoStages) -> Recommendation:
    """The paper's choice, unless the trait is of a kind on which it is known to fail."""
    reasons = []
    if stages.ties.heavy:
        reasons.append(f"heavy ties: {stages.ties.largest_share:.0%} of the samples share one value")
    if stages.spreads:
        names = " and of ".join(spread.factor.name for spread in stages.spreads)
        reasons.append(f"residual variance differs between the levels of {names}")
    return Recommendation("RN-Aligned-Adj" if reasons else "RN-Resid-Adj", "; ".join(reasons))
