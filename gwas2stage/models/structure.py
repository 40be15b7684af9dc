"""How much relatedness or population structure that a model leaves out inflates its tests.

Polygenic signal raises the statistics too, but it leaves variants on different chromosomes uncorrelated.
Relatives and ancestry correlate them, so the genotypes can tell the two apart.
"""

from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Bools, Floats

TOLERATED_INFLATION = 1.1
_SURE = 4  # Standard errors.
_LEAST_PAIRS = 1000
_MOST_LINKED_R2 = 0.2


def looks_inflated(z: Floats) -> bool:
    """Whether the mean chi-squared of some variants is too high, for whatever reason."""
    return len(z) > 0 and float(np.mean(z * z)) > max(TOLERATED_INFLATION, 1 + 3 * (2 / len(z)) ** 0.5)


def _pruned(correlations: Floats, unlinked: Bools) -> Bools:
    """Variants that are in little LD with each other, so that a locus counts once."""
    in_ld, kept = ~unlinked & (correlations**2 > _MOST_LINKED_R2), np.ones(len(unlinked), bool)
    for variant in range(len(kept)):
        if kept[variant]:
            kept[variant + 1 :] &= ~in_ld[variant, variant + 1 :]
    return kept


@dataclass(frozen=True)
class Structure:
    """What the correlations of unlinked variants say of some samples."""

    kept: Bools  # (variants,): those that were used
    axes: Floats  # (kept variants, k): axes of ancestry, or large families
    strengths: Floats  # (k,): their eigenvalues
    by_relatives: float  # The inflation, less 1, of a wholly heritable trait.

    def inflation(self, z: Floats, relatives_modelled: bool) -> float:
        """The mean chi-squared that structure alone would give a trait whose statistics are `z`."""
        z = z[self.kept]
        along_axes = np.sum((z @ self.axes) ** 2 - 1 - self.strengths) / len(z)
        most = max(along_axes, 0 if relatives_modelled else self.by_relatives)
        return float(1 + max(min(np.mean(z * z) - 1, most), 0))


def find_structure(correlations: Floats, unlinked: Bools, residual_df: int) -> Structure | None:
    """The structure of some samples, or None if too few of the variants are unlinked.

    `correlations` (m, m) are those of common variants' dosages given the covariates, and `unlinked` (m, m)
    marks the pairs that are too far apart for LD.
    """
    kept = _pruned(correlations, unlinked)
    unlinked = unlinked[np.ix_(kept, kept)]
    if (pairs := unlinked.sum() // 2) < _LEAST_PAIRS:
        return None
    apart = correlations[np.ix_(kept, kept)] * unlinked
    values, axes = np.linalg.eigh(apart)
    ratio = len(apart) / residual_df
    real = values > 2 * np.sqrt(ratio) + ratio  # Noise reaches so far, by Marchenko and Pastur's law.
    # Small families make no axis, but they raise the squared correlations, as in LDAK-KVIK's test.
    excess = float(residual_df * np.sum(apart**2) / (2 * pairs) - 1)
    return Structure(kept, axes[:, real], values[real], excess * (excess > _SURE * np.sqrt(2 / pairs)))
