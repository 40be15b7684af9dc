"""Close relatives, found from short sketches of the genotypes and not from the whole relationship matrix.

A sketch is a random projection of a person's adjusted genotypes, so the cosine between two people's estimates
their relationship, which is twice their kinship. The signs of half of it screen all pairs at a few cycles
each.
"""

from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints, evenly_spaced
from gwas2stage.compiled.jit import kernel
from gwas2stage.compiled.vectors import bit_count
from gwas2stage.models.polygenic.variants import ModelCalls
from gwas2stage.products.packed.residuals import BLOCK_VARIANTS

_DIMENSIONS, _SKETCHED_BLOCKS, _SCREENED_WORDS = 1024, 32, 8
_STEPS_PER_SD = 25  # Of a sketch's entries, which are bytes.
_SCREENED_SDS, _SURE_SDS, _LEAST_RELATIONSHIP = 3.0, 5.0, 0.15
_TRIAL_PAIRS = 50_000
_TILE, _TASK_PEOPLE, _MOST_RELATIVES = 2048, 512, 200


@dataclass(frozen=True)
class Relatives:
    """The pairs of close relatives, and how related everyone else is."""

    pairs: Ints  # (pairs, 2)
    relationships: Floats  # (pairs,)
    # The sum of one person's squared relationships to all others, which is 0.25 for each sibling. It is zero
    # unless it is sure, and so speaks only of relatedness that pervades the sample.
    pervasive: float = 0.0

    def among(self, rows: Ints) -> "Relatives":
        """The pairs within some ascending `rows`, as places among those."""
        places = np.minimum(np.searchsorted(rows, self.pairs), len(rows) - 1)
        inside = (rows[places] == self.pairs).all(axis=1)
        return Relatives(places[inside], self.relationships[inside], self.pervasive)

    def times(self, values: Floats) -> Floats:
        """Kr, where K holds the relationships and has 1 on its diagonal."""
        shares = self.relationships[:, None] * values[self.pairs[:, ::-1]]
        return values + np.bincount(self.pairs.ravel(), shares.ravel(), len(values))

    def squares(self, values: Floats) -> float:
        """r'Kr, which is the variance of g'r for a null variant g of variance 1."""
        return float(values @ self.times(values))

    def error(self, values: Floats) -> float:
        """The standard error of r'Kr - r'r, if relatives are no more alike than others."""
        return float(2 * np.linalg.norm(self.relationships) * np.mean(values * values))


NO_RELATIVES = Relatives(np.empty((0, 2), np.int64), np.empty(0))


@kernel()
def _search(
    signs: Ints, sketches: Ints, first: int, end: int, limits: Ints, distances: Ints, found: Ints
) -> None:
    """List the earlier relatives of people `first` to `end`. The last row of `found` gets their count."""
    count = 0
    for start in range(0, end, _TILE):
        for person in range(max(first, start + 1), end):
            others, own = min(_TILE, person - start), signs[:, person]
            for other in range(others):
                distance = 0
                for word in range(_SCREENED_WORDS):
                    distance += bit_count(own[word] ^ signs[word, np.uint64(start + other)])
                distances[other] = distance
            for run in range(0, others, 32):
                nearest = np.int16(64 * _SCREENED_WORDS)
                for other in range(32):
                    nearest = min(nearest, distances[np.uint64(run + other)])
                for other in range(run, min(run + 32, others) if nearest <= limits[0] else run):
                    if distances[other] <= limits[0]:
                        total, mine, theirs = np.int32(0), sketches[person], sketches[start + other]
                        for place in range(_DIMENSIONS):
                            total = np.int32(total + np.int32(mine[place]) * np.int32(theirs[place]))
                        if total >= limits[1] and count < len(found) - 1:
                            found[count, 0], found[count, 1], found[count, 2] = person, start + other, total
                            count += 1
    found[-1, 0] = count


def _sketches(calls: ModelCalls, basis: Floats) -> Ints:
    """(people, `_DIMENSIONS`), all of one length. Its two halves come from different parts of the genome."""
    chosen = evenly_spaced(len(calls.means), _SKETCHED_BLOCKS * BLOCK_VARIANTS)
    parts = min(len(chosen), _SKETCHED_BLOCKS)
    rng, sketches = np.random.default_rng(0), np.zeros((calls.people, _DIMENSIONS), np.int8)
    places, basis = np.array_split(np.arange(_DIMENSIONS), parts), basis.astype(np.float32)
    for place, (variants, rows) in zip(places, calls.stream(np.array_split(chosen, parts)), strict=True):
        signs = rng.choice([-1, 1], (len(variants), len(place)))
        sums = calls.residuals(np.zeros((calls.people, len(place))))
        sums.subtract(rows, calls.means[variants], signs / np.sqrt(calls.variances[variants, None]))
        values = sums.values()
        values -= basis @ (basis.T @ values)
        values *= _STEPS_PER_SD / np.maximum(
            np.sqrt(np.einsum("ij,ij->j", values, values) / len(values)), 1e-9
        )
        sketches[:, place[0] : place[-1] + 1] = np.rint(values.clip(-100, 100))
    for first in range(0, calls.people, _TILE):
        tile = sketches[first : first + _TILE].astype(np.float32)
        tile *= _STEPS_PER_SD * _DIMENSIONS**0.5 / np.maximum(np.sqrt(np.vecdot(tile, tile)), 1)[:, None]
        sketches[first : first + _TILE] = np.rint(tile.clip(-127, 127))
    return sketches


def find_relatives(calls: ModelCalls, basis: Floats) -> Relatives:
    """Find nearly all pairs of the first degree and most of the second. The cost grows as people squared.

    `basis` is (people, covariates), and keeps shared ancestry from passing for kinship.
    """
    sketches, whole = _sketches(calls, basis), _DIMENSIONS * _STEPS_PER_SD**2
    signs = np.packbits(sketches[:, :: _DIMENSIONS // (64 * _SCREENED_WORDS)] > 0, axis=1).view(np.int64)
    # Random pairs show the noise, which depends on the variants' number and LD.
    rng = np.random.default_rng(0)
    one = rng.integers(calls.people, size=_TRIAL_PAIRS)
    other = (one + rng.integers(1, calls.people, _TRIAL_PAIRS)) % calls.people
    distances = np.bitwise_count(signs[one] ^ signs[other]).sum(axis=1)
    halves = np.einsum(
        "phd,phd->ph", *(sketches[side].reshape(len(one), 2, -1) for side in (one, other)), dtype="i4"
    )
    halves = halves * (2 / whole)
    agreement = halves[:, 0] * halves[:, 1]  # Only true relatedness is in both halves.
    pervasive = calls.people * agreement.mean() * (agreement.mean() * len(one) ** 0.5 > 5 * agreement.std())
    least = max(_LEAST_RELATIONSHIP, _SURE_SDS * np.std(halves[:, 0] - halves[:, 1]) / 2)
    limits = np.array([distances.mean() - _SCREENED_SDS * distances.std(), least * whole], np.int64)
    by_word = np.ascontiguousarray(signs.T)

    def search(first: int) -> Ints:
        found = np.empty((_TASK_PEOPLE * _MOST_RELATIVES + 1, 3), np.int64)
        end = min(first + _TASK_PEOPLE, calls.people)
        _search(by_word, sketches, first, end, limits, np.zeros(_TILE, np.int16), found)
        return found[: found[-1, 0]].copy()

    found = np.concatenate(list(calls.map(search, range(0, calls.people, _TASK_PEOPLE))))
    return Relatives(found[:, :2], found[:, 2] / whole, float(pervasive))
