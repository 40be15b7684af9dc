"""The covariances of sets of variants as tridiagonal matrices: exactly or, for a huge set, nearly."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.models.regression import Fit
from gwas2stage.scores.carriers import CarrierScores, Members
from gwas2stage.stats.mixture import Mixtures, tridiagonals

MOST_EXACT_VARIANTS = 5000  # Their covariance matrix takes 200 MB, and seconds to reduce.
_SMALL_MATRIX, _SPARE_SHARE = (
    100,
    1.25,
)  # Sets share a matrix that is small, or little larger than one of them.
_LEADING, _PROBES, _POWER_STEPS = 200, 200, 2


class Spectra(NamedTuple):
    """Under the null, each sum of squared scores is (mixture + offset) x unit. Arrays are (fits, sets).

    The `mixtures` are in the flattened order, and their last coordinate is along the sum of the scores.
    """

    mixtures: Mixtures
    units: Floats
    offsets: Floats
    traces: Floats  # The mixtures' means.


class _Reduced(NamedTuple):
    bands: Floats  # (2, entries)
    sizes: Ints  # (sets,), as are the rest
    units: Floats
    offsets: Floats


def _batches(sets: Members) -> Iterator[slice]:
    """Yield runs of sets that overlap enough to take their covariances from one matrix."""
    first, largest, held, variants = 0, 0, set[int](), sets.variants.tolist()
    for index, (start, stop) in enumerate(pairwise(sets.starts.tolist())):
        own, largest = set(variants[start:stop]), max(largest, stop - start)
        room = min(max(_SMALL_MATRIX, _SPARE_SHARE * largest), MOST_EXACT_VARIANTS)
        if held and len(held) + len(own - held) > room:
            yield slice(first, index)
            first, largest, held = index, len(own), set()
        held |= own
    yield slice(first, len(sets.starts) - 1)


def _sketch(times: Callable[[Floats], Floats], diagonal: Floats) -> _Reduced:
    """Stand in for a covariance K that is known by its products and its diagonal, as Lumley et al. (2018) do.

    K is kept exactly on a subspace with the sum, K times the sum, and the leading eigenvectors. The rest
    becomes a shifted chi-squared variable that restores the traces of K, K^2 and K^3. Random probes estimate
    their share of the last two. The seed is fixed, so that a run can be repeated.
    """
    from scipy.linalg import hessenberg

    size, unit, rng = len(diagonal), diagonal.max(), np.random.default_rng(0)
    leading, ones = rng.normal(size=(size, _LEADING)), np.ones((size, 1))
    for _ in range(_POWER_STEPS):
        leading = np.linalg.qr(times(leading))[0]
    basis = np.linalg.qr(np.hstack([ones, times(ones), leading]))[0]
    probes = rng.choice([-1.0, 1.0], (size, _PROBES)) / _PROBES**0.5
    once = times(np.hstack([basis, probes - basis @ (basis.T @ probes)])) / unit
    kept = basis.T @ once[:, : basis.shape[1]]
    mean = diagonal.sum() / unit - np.trace(kept)
    second = np.vdot(once, once) - np.vdot(kept, kept)
    third = np.vdot(once, times(once)) / unit - np.vdot(kept, kept @ kept)
    rest = np.empty(0)
    if min(second, third) > 1e-12 * np.vdot(kept, kept):
        count = int(np.clip(round(second**3 / third**2), 1, size))
        rest = np.full(count, np.sqrt(second / count))
    reduced = hessenberg(kept)[::-1, ::-1]  # The reduction leaves the first coordinate alone.
    bands = [np.append(rest, reduced.diagonal()), np.pad(reduced.diagonal(1) ** 2, (len(rest) + 1, 0))]
    return _Reduced(
        np.array(bands), np.array([len(bands[0])]), np.array([unit]), np.array([mean - rest.sum()])
    )


def _reduce(found: CarrierScores, variants: Ints, weights: Floats, starts: Ints) -> list[_Reduced]:
    """Reduce the sets of one batch, for each projection."""
    distinct, places = np.unique(variants, return_inverse=True)
    if len(distinct) <= MOST_EXACT_VARIANTS:
        bands, units, sizes = tridiagonals(found.covariances(distinct), places, weights, starts)
        return [
            _Reduced(own, sizes, unit, np.zeros(len(sizes))) for own, unit in zip(bands, units, strict=True)
        ]

    def times(fit: Fit, matrix: Floats) -> Floats:
        return weights[:, None] * found.covariance_times(fit, variants, weights[:, None] * matrix)

    diagonals = zip(found.distinct_fits, found.variances(variants) * weights**2, strict=True)
    return [_sketch(partial(times, fit), diagonal) for fit, diagonal in diagonals]


def spectra(found: CarrierScores, sets: Members) -> Spectra:
    """Reduce W G P G' W for each set. Fits with the same P share the work."""
    batches = []
    for batch in _batches(sets):
        starts = sets.starts[batch.start : batch.stop + 1]
        own = slice(starts[0], starts[-1])
        batches.append(_reduce(found, sets.variants[own], sets.weights[own], starts - starts[0]))
    in_order = [piece for projection in zip(*batches, strict=True) for piece in projection]
    bands, sizes, units, offsets = (np.concatenate(arrays, axis=-1) for arrays in zip(*in_order, strict=True))
    firsts, count = np.cumsum(sizes) - sizes, len(sets.starts) - 1
    chosen = found.projections[:, None] * count + np.arange(count)
    mixtures = Mixtures.of(np.ascontiguousarray(bands), firsts, sizes).take(chosen.ravel())
    return Spectra(mixtures, units[chosen], offsets[chosen], np.add.reduceat(bands[0], firsts)[chosen])
