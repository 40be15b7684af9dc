"""How much relatedness or population structure that a model leaves out inflates its tests.

Polygenic signal raises the statistics too, but it leaves variants on different chromosomes uncorrelated.
Relatives and ancestry correlate them, so the genotypes can tell the two apart.
"""

import numpy as np

from gwas2stage.arrays import Bools, Floats

TOLERATED_INFLATION = 1.1
_SURE = 4  # Standard errors.
_LEAST_PAIRS = 1000
_MOST_LINKED_R2 = 0.2


def looks_inflated(z: Floats) -> bool:
    """Whether the mean chi-squared of some variants is too high, for whatever reason."""
    return len(z) > 0 and np.mean(z * z) > max(TOLERATED_INFLATION, 1 + 3 * np.sqrt(2 / len(z)))


def _pruned(correlations: Floats, unlinked: Bools) -> Bools:
    """Variants that are in little LD with each other, so that a locus counts once."""
    in_ld, kept = ~unlinked & (correlations**2 > _MOST_LINKED_R2), np.ones(len(unlinked), bool)
    for variant in range(len(kept)):
        if kept[variant]:
            kept[variant + 1 :] &= ~in_ld[variant, variant + 1 :]
    return kept


def hidden_inflation(
    z: Floats, correlations: Floats, unlinked: Bools, residual_df: int, relatives_modelled: bool
) -> float | None:
    """The mean chi-squared that structure alone would give, or None if too few variants are unlinked.

    `z` has the statistics of m common variants, `correlations` (m, m) those of their dosages given the
    covariates, and `unlinked` (m, m) marks the pairs that are too far apart for LD.
    """
    kept = _pruned(correlations, unlinked)
    z, unlinked = z[kept], unlinked[np.ix_(kept, kept)]
    if (pairs := unlinked.sum() // 2) < _LEAST_PAIRS:
        return None
    apart = correlations[np.ix_(kept, kept)] * unlinked
    # An eigenvalue beyond those of noise is an axis of ancestry or a large family. What the statistics have
    # along such axes, beyond their share, is confounding.
    values, axes = np.linalg.eigh(apart)
    ratio = len(z) / residual_df
    real = values > 1.2 * (2 * np.sqrt(ratio) + ratio)
    along_axes = np.sum((z @ axes[:, real]) ** 2 - 1 - values[real]) / len(z)
    # Small families make no axis. The excess of the squared correlations is the inflation that they give
    # a wholly heritable trait, as in LDAK-KVIK's test.
    by_relatives = residual_df * np.sum(apart**2) / (2 * pairs) - 1
    if relatives_modelled or by_relatives < _SURE * np.sqrt(2 / pairs):
        by_relatives = 0
    return float(1 + max(min(np.mean(z * z) - 1, max(along_axes, by_relatives)), 0))
