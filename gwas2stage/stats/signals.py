"""The independent signals of a locus and their credible sets, from U = g'Pr and a few rows of G'PG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.stats.single import estimate
from gwas2stage.stats.tails import neg_log10_p, p_value

COVERAGE = 0.95
# Two variants that differ only by a few missing or wrong calls must not count as two signals.
_LEAST_OWN_SHARE = 0.1
_TESTABLE_SHARE = 1e-4  # Of a variant's V, left by the signals. Rounding blurs a smaller one.
_TIE = 1e-5  # Variants in perfect LD differ by rounding, which must not choose among them.
_PRIOR_SDS = np.array([0.05, 0.2, 0.8])  # Of the effect of an allele, in SDs of the outcome.


@dataclass(frozen=True)
class Tests:
    """Each variant is tested beside some signals. The arrays are (variants,), and NaN without a test."""

    beta: Floats
    standard_error: Floats
    p_value: Floats
    neg_log_10_p_value: Floats
    distinct: Bools  # The variant differs enough from those signals to be another.

    def strongest(self) -> int | None:
        """Return the distinct variant with the least p-value, and the first of any that tie."""
        sizes = np.where(self.distinct, self.neg_log_10_p_value, -1)
        return int(np.argmax(sizes >= sizes.max() * (1 - _TIE))) if self.distinct.any() else None


@dataclass(frozen=True)
class LocusSums:
    """These are all that a regression on any of a locus's variants needs of the null model."""

    scores: Floats  # U: (variants,)
    variances: Floats  # V: (variants,)
    covariances: Callable[[int], Floats]  # G'Pg for one variant g: (variants,). Few are ever asked for.
    outcome_squares: float  # S = r'Pr
    residual_df: int
    normal_reference: bool

    def given(self, signals: Sequence[int]) -> Tests:
        """Test each variant in a multiple regression with the `signals`.

        With C their rows of G'PG, and K its columns for them, U loses C'K^-1 U_signals and V loses C'K^-1 C.
        """
        rows = np.reshape([self.covariances(signal) for signal in signals], (len(signals), len(self.scores)))
        root = np.linalg.cholesky(rows[:, list(signals)])
        along, explained = np.linalg.solve(root, rows), np.linalg.solve(root, self.scores[list(signals)])
        left = self.variances - np.square(along).sum(axis=0)
        variances, df = (
            np.where(left > _TESTABLE_SHARE * self.variances, left, np.nan),
            self.residual_df - len(signals),
        )
        found = estimate(
            self.scores - explained @ along, variances, self.outcome_squares - explained @ explained, df
        )
        neg_log10 = neg_log10_p(found.wald_t, None if self.normal_reference else df - 1)
        distinct = left > _LEAST_OWN_SHARE * self.variances
        return Tests(found.beta, found.standard_error, p_value(neg_log10), neg_log10, distinct)

    def given_the_others(self, signals: Sequence[int]) -> list[Tests]:
        """For each signal, test each variant in its place."""
        return [self.given([other for other in signals if other != signal]) for signal in signals]


def select_signals(sums: LocusSums, threshold: float, most: int) -> list[int]:
    """Return up to `most` variants, each with a p-value below `threshold` beside the rest, strongest first.

    A forward step adds the strongest variant. A backward step takes one out, and puts the strongest in its
    place if any is significant: the first lead is often only a proxy for two signals at once.
    """

    def extended(signals: list[int]) -> list[int]:
        tests = sums.given(signals)
        best = tests.strongest()
        return [*signals, best] if best is not None and tests.p_value[best] < threshold else signals

    signals: list[int] = []
    seen: set[frozenset[int]] = set()
    while frozenset(signals) not in seen:
        seen.add(frozenset(signals))
        if len(signals) < min(most, sums.residual_df - 2):
            signals = extended(signals)
        for signal in list(signals):
            signals = extended([other for other in signals if other != signal])
    ordered: list[int] = []
    while signals:
        ordered.append(signals.pop(int(np.nanargmax(sums.given(ordered).neg_log_10_p_value[signals]))))
    return ordered


def posteriors(tests: Tests, outcome_sd: float) -> Floats:
    """Return each variant's probability of being the one that has an effect, with equal prior odds.

    Its Bayes factor is sqrt(1 - s) exp(s z^2 / 2), with s = W / (W + se^2) for a prior variance W of the
    effect (Wakefield 2009), averaged over a small, a middling and a large W.
    """
    error, found = tests.standard_error[tests.distinct], np.zeros(len(tests.beta))
    ratios = np.square(_PRIOR_SDS[:, None] * outcome_sd / error)
    logs = (np.square(tests.beta[tests.distinct] / error) * ratios / (1 + ratios) - np.log1p(ratios)) / 2
    found[tests.distinct] = softmax(logsumexp(logs, axis=0))
    return found


def credible_set(probabilities: Floats) -> Ints:
    """Return the fewest variants that reach `COVERAGE`, the most probable first, and any that tie."""
    order = np.argsort(-probabilities, kind="stable")
    last = order[np.searchsorted(np.cumsum(probabilities[order]), COVERAGE)]
    return order[probabilities[order] >= probabilities[last] * 0.999]
