"""Reading blocks of genotypes for a kernel, with the impossible calls of X, Y and MT made missing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import pairwise
from types import ModuleType

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints
from gwas2stage.errors import InputError, UsageError
from gwas2stage.genotypes.chromosomes import HAPLOID, canonical, encode_chromosomes
from gwas2stage.genotypes.source import Block, Source
from gwas2stage.kernels import dosage
from gwas2stage.kernels.alleles import Haploids, Ploidy
from gwas2stage.models.null import NullModel
from gwas2stage.run.study import Study

DIPLOID, ON_X = -1, HAPLOID.index("X")
HAPLOID_HETEROZYGOTES = "heterozygous haploid calls"
DIPLOID_SITES = "haploid sites that look diploid"
_SMALL_CALLS = 3e7  # Fewer take no longer in float64, and then need less to be compiled.
_BLOCK_BYTES, _MOST_BLOCK_BYTES = 2**22, 2**26
_MANY_TRAIT_VARIANTS = 4096
_PACKED_VARIANTS, _DOSAGE_VARIANTS = 512, 64  # Enough to repay a pass over the weights.


def ploidy_codes(chromosomes: pa.ChunkedArray) -> Ints:
    """Each variant's index in HAPLOID, or DIPLOID."""
    names, codes = encode_chromosomes(chromosomes)
    kinds = [HAPLOID.index(name) if name in HAPLOID else DIPLOID for name in map(canonical, names)]
    return np.array(kinds, np.int8)[codes]


def haploid_warnings(haploids: Sequence[Haploids | None]) -> Counter[str]:
    """For each variant, the worst over the traits."""
    found = [haploid for haploid in haploids if haploid is not None]
    if not found:
        return Counter()
    calls = np.max([haploid.heterozygous for haploid in found], axis=0)
    sites = np.any([haploid.look_diploid for haploid in found], axis=0)
    return Counter({HAPLOID_HETEROZYGOTES: int(calls.sum()), DIPLOID_SITES: int(sites.sum())})


def choose_kernel(source: Source, choice: str, variants: int) -> ModuleType:
    if choice == "packed" and not source.has_packed:
        raise UsageError("--kernel packed needs hard calls, and these genotypes are read as dosages")
    small = choice == "auto" and variants * len(source.samples) < _SMALL_CALLS
    return (
        dosage
        if choice == "dosage" or small or not source.has_packed
        else import_module("gwas2stage.kernels.packed")
    )


class Blocks:
    def __init__(self, source: Source, kernel: ModuleType, study: Study, chromosomes: set[str]) -> None:
        if "X" in chromosomes and study.x_models is None:
            raise InputError("the null models were fitted without chromosome X: fit them with its genotypes")
        self.source, self.kernel, self._study = source, kernel, study
        self._ploidies: dict[tuple[int, bool], Ploidy] = {}
        row_bytes = len(source.samples) * kernel.BLOCK_BYTES_PER_CALL
        least = _DOSAGE_VARIANTS if kernel is dosage else _PACKED_VARIANTS
        if any(fit.mixed for model in study.models for fit in model.fits.values()):
            least = _PACKED_VARIANTS
        # Each trait costs a block some hundred NumPy calls, and a variant about 40 numbers to keep in cache.
        cached = _BLOCK_BYTES / max(row_bytes, 8 * 40)
        shared = 0 if kernel is dosage else min(least * len(study.models) / 2, _MANY_TRAIT_VARIANTS)
        self.size = max(int(min(max(cached, least, shared), _MOST_BLOCK_BYTES / row_bytes)) // 16 * 16, 16)
        self.bytes = int(self.size * row_bytes)

    def models(self, on_x: bool = False) -> list[NullModel]:
        return (self._study.x_models or []) if on_x else self._study.models

    def slices(self, ploidies: Ints, size: int | None = None) -> Iterator[tuple[slice, int]]:
        """Blocks of one ploidy each."""
        size = size or self.size
        for first, end in pairwise([*np.flatnonzero(np.diff(ploidies, prepend=-2)).tolist(), len(ploidies)]):
            for start in range(first, end, size):
                yield slice(start, min(start + size, end)), int(ploidies[start])

    def read(self, locators: Ints, ploidy: int, on_x: bool) -> tuple[Block, Sequence[Haploids | None]]:
        """The genotypes, and the haploid calls of each of `models(on_x)`."""
        block = self.source.read_dosages(locators) if self.kernel is dosage else self.source.read(locators)
        if ploidy == DIPLOID:
            return block, [None] * len(self._study.models)
        if (ploidy, on_x) not in self._ploidies:
            samples = [model.design.samples for model in self.models(on_x)]
            self._ploidies[ploidy, on_x] = Ploidy(
                self.kernel, HAPLOID[ploidy], self.source.samples.sex, samples
            )
        return block, self._ploidies[ploidy, on_x].clean(block)
