"""The dense product of packed rows and int16 weights, as it is defined.

Each compiled product must match it on the CPU at hand, and it stands in where none does.
"""

import ctypes
from collections.abc import Callable

import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.genotypes.packed.layout import (
    CENTRED_CALLS,
    GROUP_SAMPLES,
    GROUP_TERMS,
    TILE_VARIANTS,
    Rows,
    aligned_zeros,
    filled,
    padded,
)
from gwas2stage.products.interface import DenseProduct

_CALLS_OF_BYTE = np.array(CENTRED_CALLS, float)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
# Samples, variants and terms: every width of a last panel of terms, and more than one stride, tile and pass.
_TRIALS = [*((48, 33, terms) for terms in range(1, 10)), (1296, 530, 107)]


class Product:
    """This `DenseProduct` needs no compiler. Its sums are whole numbers below 2**31, exact in float64."""

    sparse_share = 0.1

    def __init__(self, weights: Ints) -> None:
        self._weights = weights.astype(float)

    def __call__(self, addresses: Ints, rows: Ints, terms: int, out: Ints) -> None:
        for first in range(0, len(rows), TILE_VARIANTS):
            tile = slice(first, first + TILE_VARIANTS)
            packed = b"".join(
                ctypes.string_at(start, len(self._weights) // 4) for start in addresses[tile].tolist()
            )
            calls = _CALLS_OF_BYTE[np.frombuffer(packed, np.uint8)].reshape(TILE_VARIANTS, -1)
            out[rows[tile], :terms] = calls @ self._weights[:, :terms]


def matches(product: Callable[[Ints], DenseProduct]) -> bool:
    """Whether a product gives the same integers, on random calls and on weights up to the largest allowed."""
    rng = np.random.default_rng(0)
    for samples, variants, terms in _TRIALS:
        packed = rng.integers(0, 256, (variants, samples // 4), np.uint8)
        packed[:4] = [[0b00000000], [0b01010101], [0b10101010], [0b11111111]]
        weights = aligned_zeros((samples, padded(terms, GROUP_TERMS)), np.int16)
        weights[:, :terms] = rng.integers(-2039, 2040, (samples, terms))
        weights[: 2 * GROUP_SAMPLES, 0] = 0
        weights[[0, GROUP_SAMPLES], 0] = 32639, -32639
        rows, chosen = Rows.of(packed), filled(rng.permutation(variants), TILE_VARIANTS)
        found, expected = np.zeros((2, variants, weights.shape[1]), np.int32)
        product(weights)(rows.addresses[chosen], chosen, terms, found)
        Product(weights)(rows.addresses[chosen], chosen, terms, expected)
        if not np.array_equal(found, expected):
            return False
    return True
