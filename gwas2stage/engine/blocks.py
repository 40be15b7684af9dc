"""Reading blocks of genotypes for a kernel. A block has one ploidy and one list of null models."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.genome import Copies
from gwas2stage.genotypes.source import Block, Source
from gwas2stage.products.alleles import Haploids, Ploidy
from gwas2stage.products.interface import Kernel
from gwas2stage.study.fitting import Models, Study, states_ploidy

HAPLOID_HETEROZYGOTES = "heterozygous haploid calls"
DIPLOID_SITES = "haploid sites that look diploid"
WARNINGS = (
    (
        HAPLOID_HETEROZYGOTES,
        "heterozygous calls on X in males, or on Y or MT, were set to missing. Many of them mean wrong sex"
        " codes (plink2 --check-sex)",
    ),
    (
        DIPLOID_SITES,
        "variants are heterozygous in many males or haploid samples, and were not tested: give --split-par"
        " for the pseudo-autosomal regions or --chr-set for another species, or correct the sex codes",
    ),
)
_BLOCK_BYTES, _MOST_BLOCK_BYTES = 2**22, 2**26
_MANY_TRAIT_BLOCKS = 8
_COPIES_OF_VALUES = 3  # Lists are never copied, so a block of them may be this much longer.
_MIXED_VARIANTS = 512  # Enough to repay a pass over a mixed model's precision.


@dataclass(frozen=True)
class Treatment:
    """The variants of a block have this ploidy and these null models in common."""

    copies: Copies
    models: Models


def haploid_warnings(haploids: Sequence[Haploids | None]) -> Counter[str]:
    """For each variant, the worst over the traits."""
    found = [haploid for haploid in haploids if haploid is not None]
    if not found:
        return Counter()
    calls = np.max([haploid.heterozygous for haploid in found], axis=0)
    sites = np.any([haploid.look_diploid for haploid in found], axis=0)
    return Counter({HAPLOID_HETEROZYGOTES: int(calls.sum()), DIPLOID_SITES: int(sites.sum())})


class Blocks:
    """This cuts variants into blocks of the right size, and reads their genotypes."""

    def __init__(
        self,
        source: Source,
        kernel: Kernel,
        study: Study,
        chromosomes: Iterable[str],
        traits: Sequence[int] = (),
        takes_lists: bool = False,
    ) -> None:
        """`chromosomes` are the canonical names of all that will be read. `traits` may choose some models.

        A caller `takes_lists` if it multiplies lists of carriers as they come, and never spreads them out.
        """

        def chosen(models: Models) -> Models:
            return tuple(models[index] for index in traits) or models

        self.source, self.kernel, self.study, self.models = source, kernel, study, chosen(study.models)
        numbers: dict[Treatment, int] = {}
        self._numbers = {
            name: numbers.setdefault(
                Treatment(source.genome.copies(name), chosen(study.models_for(name))), len(numbers)
            )
            for name in sorted(chromosomes)
        }
        self.treatments = list(numbers)
        self._stated = {item.copies: states_ploidy(source, item.copies) for item in self.treatments}
        self._ploidies: dict[Treatment, Ploidy] = {}
        row_bytes = len(source.samples) * kernel.BLOCK_BYTES_PER_CALL
        least = kernel.LEAST_BLOCK_VARIANTS
        if any(fit.mixed for model in self.models for fit in model.fits.values()):
            least, takes_lists = _MIXED_VARIANTS, False
        # Each trait costs a block some hundred NumPy calls, and a variant about 40 numbers to keep in cache.
        cached = _BLOCK_BYTES / max(row_bytes, 8 * 40)
        shared = min(least * len(self.models) / 2, _MANY_TRAIT_BLOCKS * kernel.LEAST_BLOCK_VARIANTS)
        self.size = max(int(min(max(cached, least, shared), _MOST_BLOCK_BYTES / row_bytes)) // 16 * 16, 16)
        self.bytes = int(self.size * row_bytes)
        self.diploid_size = self.size * (_COPIES_OF_VALUES if takes_lists and source.has_lists else 1)

    def treatment_codes(self, names: Sequence[str], codes: Ints) -> Ints:
        """Each variant's index in `treatments`, from its chromosome's index in `names`."""
        return np.array([self._numbers[name] for name in names], np.int16)[codes]

    def slices(self, codes: Ints, size: int | None = None) -> Iterator[tuple[slice, Treatment]]:
        """Blocks of one treatment each."""
        for first, end in pairwise([*np.flatnonzero(np.diff(codes, prepend=-1)).tolist(), len(codes)]):
            treatment = self.treatments[codes[first]]
            step = size or (self.diploid_size if treatment.copies is Copies.TWO else self.size)
            for start in range(first, end, step):
                yield slice(start, min(start + step, end)), treatment

    def read(self, locators: Ints, treatment: Treatment) -> tuple[Block, Sequence[Haploids | None]]:
        """The genotypes, with impossible calls made missing, and the haploid calls of each model."""
        block = self.kernel.read(self.source, locators)
        if treatment.copies is Copies.TWO and block.haploid is None:
            return block, [None] * len(treatment.models)
        if treatment not in self._ploidies:
            samples = [model.design.samples for model in treatment.models]
            self._ploidies[treatment] = Ploidy(
                self.kernel, treatment.copies, self.study.sex, samples, self._stated[treatment.copies]
            )
        return block, self._ploidies[treatment].clean(block)
