"""The independent signals of a locus and their credible sets, from U = g'Pr and a few rows of G'PG."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import chdtri, logsumexp, softmax

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.stats.single import estimate
from gwas2stage.stats.tails import neg_log10_p, p_value

COVERAGE = 0.95
# Two variants that differ only by a few missing or wrong calls must not count as two signals.
_LEAST_OWN_SHARE = 0.1
_TESTABLE_SHARE = 1e-4  # Of a variant's V, left by the signals. Rounding blurs a smaller one.
_TIE = 1e-5  # Variants in perfect LD differ by rounding, which must not choose among them.
_PROMISING_P, _STEPS_AHEAD = 1e-3, 2
_STARTS, _PROXY_R2, _LINKED_R2 = 3, 0.7, 0.01
_GAIN_P = 1e-5  # A larger set must also fit this much better, or two proxies could stand in for one signal.
_REMEMBERED_TESTS = 64
_PRIOR_SDS = np.array([0.05, 0.2, 0.8])  # Of the effect of an allele, in SDs of the outcome.


@dataclass(frozen=True)
class Tests:
    """Each variant is tested beside some signals. The arrays are (variants,), and NaN without a test."""

    beta: Floats
    standard_error: Floats
    p_value: Floats
    neg_log_10_p_value: Floats
    distinct: Bools  # The variant differs enough from those signals to be another.
    unexplained: float  # What the signals alone leave of S.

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
        unexplained = self.outcome_squares - float(explained @ explained)
        left = self.variances - np.square(along).sum(axis=0)
        variances = np.where(left > _TESTABLE_SHARE * self.variances, left, np.nan)
        df = self.residual_df - len(signals)
        found = estimate(self.scores - explained @ along, variances, unexplained, df)
        neg_log10 = neg_log10_p(found.wald_t, None if self.normal_reference else df - 1)
        distinct = left > _LEAST_OWN_SHARE * self.variances
        return Tests(found.beta, found.standard_error, p_value(neg_log10), neg_log10, distinct, unexplained)

    def given_the_others(self, signals: Sequence[int]) -> list[Tests]:
        """For each signal, test each variant in its place."""
        return [self.given([other for other in signals if other != signal]) for signal in signals]


class _Search:
    """It looks for the variants that together leave the least of the outcome unexplained."""

    def __init__(self, sums: LocusSums, promising_p: float) -> None:
        self._promising_p = promising_p
        self._sums, self._given = sums, lru_cache(_REMEMBERED_TESTS)(lambda key: sums.given(sorted(key)))

    def given(self, signals: Collection[int], without: int | None = None) -> Tests:
        return self._given(frozenset(signals) - {without})

    def _r2(self, variant: int) -> Floats:
        return self._sums.covariances(variant) ** 2 / self._sums.variances / self._sums.variances[variant]

    def leads(self, signals: Collection[int], count: int) -> list[int]:
        """Return up to `count` promising variants beside the signals, none a close proxy of a stronger."""
        tests, found = self.given(signals), list[int]()
        while len(found) < count and (lead := tests.strongest()) is not None:
            if tests.p_value[lead] >= self._promising_p:
                break
            found.append(lead)
            tests = replace(tests, distinct=tests.distinct & (self._r2(lead) < _PROXY_R2))
        return found

    def improved(self, signals: list[int]) -> list[int]:
        """Take out each signal in turn and put the strongest variant in its place, until none changes."""
        seen: set[frozenset[int]] = set()
        while frozenset(signals) not in seen:
            seen.add(frozenset(signals))
            for signal in list(signals):
                lead = self.given(signals, without=signal).strongest()
                signals = [other for other in signals if other != signal] + ([] if lead is None else [lead])
        return signals

    def extended(self, signals: list[int]) -> list[int]:
        """Return the best set found with one more variant, or the same set if none is promising.

        A lead in LD with the newcomer may be a proxy for two signals at once. No single exchange may then
        lead to those two, so the search also starts from a few other variants in either place.
        """
        starts = [[*signals, lead] for lead in self.leads(signals, 1)]
        if linked := [
            signal for start in starts for signal in signals if self._r2(start[-1])[signal] > _LINKED_R2
        ]:
            starts += [[*signals, lead] for lead in self.leads(signals, _STARTS)[1:]]
            for signal in linked:
                others = [other for other in signals if other != signal]
                for lead in self.leads(others, _STARTS)[1:]:
                    starts += [[*others, lead, second] for second in self.leads([*others, lead], 1)]
        return min(
            map(self.improved, starts), key=lambda found: self.given(found).unexplained, default=signals
        )


def select_signals(sums: LocusSums, threshold: float, most: int) -> list[int]:
    """Return up to `most` variants, each with a p-value below `threshold` beside the rest, strongest first.

    Each forward step adds a variant, and backward steps then exchange any for a better one. The search goes
    a step past the first set that fails, since two signals may each hide the other.
    """
    search, signals, tried = _Search(sums, max(threshold, _PROMISING_P)), list[int](), list[int]()
    least_gain = chdtri(1, max(threshold, _GAIN_P))
    while len(tried) < min(most, sums.residual_df - 2, len(signals) + _STEPS_AHEAD):
        if len(larger := search.extended(tried)) <= len(tried):
            break
        tried = larger
        gain = sums.residual_df * np.log(search.given(signals).unexplained / search.given(tried).unexplained)
        significant = all(search.given(tried, without=one).p_value[one] < threshold for one in tried)
        if significant and (not signals or gain > least_gain * (len(tried) - len(signals))):
            signals = list(tried)
    ordered: list[int] = []
    while signals:
        ordered.append(signals.pop(int(np.nanargmax(search.given(ordered).neg_log_10_p_value[signals]))))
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
