"""Reading the variants that qualify for sets, as each trait's carriers."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array, vstack

from gwas2stage.arrays import Floats, Ints
from gwas2stage.kernels.alleles import count_alleles
from gwas2stage.kernels.carriers import minor_dosages
from gwas2stage.options.study import QualityOptions
from gwas2stage.run.blocks import Blocks, haploid_warnings
from gwas2stage.run.set_layout import Sites

MAX_CARRIERS = 20_000_000  # Held by a thread at once, over all traits.


@dataclass
class Qualifying:
    """One trait's variants, in pieces as they are read."""

    pieces: list[tuple[Ints, Floats, Floats]] = field(default_factory=list)
    dosage_pieces: list[csr_array] = field(default_factory=list)

    def joined(self) -> tuple[Ints, Floats, Floats]:
        """The variants, their minor allele counts, and their minor allele frequencies."""
        variants, counts, frequencies = map(np.concatenate, zip(*self.pieces, strict=True))
        return variants, counts, frequencies

    def dosages(self) -> csr_array:
        return csr_array(vstack(self.dosage_pieces, format="csr"))


@dataclass(frozen=True)
class Reading:
    traits: list[Qualifying]
    complete: bool  # False where the carriers were too many to keep.
    warnings: Counter[str]


class SetReader:
    def __init__(self, blocks: Blocks, sites: Sites, filters: QualityOptions, max_maf: float) -> None:
        self._blocks, self._sites, self._filters, self._max_maf = blocks, sites, filters, max_maf
        self._counters = {
            on_x: [
                blocks.kernel.Counter(model.design.samples, len(blocks.source.samples))
                for model in blocks.models(on_x)
            ]
            for on_x in (False, True)
        }

    def read(self, variants: Ints, on_x: bool, traits: range) -> Reading:
        found, carriers, warnings = [Qualifying() for _ in traits], 0, Counter[str]()
        for rows, ploidy in self._blocks.slices(self._sites.ploidies[variants]):
            block, haploids = self._blocks.read(self._sites.locators[variants[rows]], ploidy, on_x)
            warnings += haploid_warnings(haploids)
            for qualifying, trait in zip(found, traits, strict=True):
                counter, haploid = self._counters[on_x][trait], haploids[trait]
                moments = counter.moments(block)
                alleles = count_alleles(moments, haploid, self._filters)
                passing = alleles.passing & alleles.varies
                passing &= alleles.minor_frequency <= self._max_maf * (1 + 1e-12)
                kept = np.flatnonzero(passing if haploid is None else passing & ~haploid.look_diploid)
                chosen, frequency = variants[rows][kept], alleles.frequency[kept]
                qualifying.pieces.append((chosen, alleles.minor_count[kept], alleles.minor_frequency[kept]))
                if carriers <= MAX_CARRIERS:
                    # At exactly one half the alleles' names decide, so that their order does not.
                    major = (frequency > 0.5) | ((frequency == 0.5) & self._sites.effect_first[chosen])
                    qualifying.dosage_pieces.append(minor_dosages(counter, block, kept, moments, major))
                    carriers += qualifying.dosage_pieces[-1].nnz
        return Reading(found, carriers <= MAX_CARRIERS, warnings)
