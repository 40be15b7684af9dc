"""Reading the variants that qualify for sets, as each trait's carriers."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array, vstack

from gwas2stage.arrays import Floats, Ints
from gwas2stage.commands.sets.layout import Sites
from gwas2stage.engine.blocks import Blocks, haploid_warnings
from gwas2stage.genome import Copies
from gwas2stage.options.genotypes import QualityOptions
from gwas2stage.products.alleles import count_alleles
from gwas2stage.scores.carriers import minor_dosages
from gwas2stage.study.fitting import Models

MAX_CARRIERS = 20_000_000  # Held by a thread at once, over all traits.
_STRICTNESS = {Copies.X: 1, Copies.Y: 2}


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
    """What one pass over some variants gave."""

    traits: list[Qualifying]
    complete: bool  # False where the carriers were too many to keep.
    warnings: Counter[str]


class SetReader:
    """It reads variants, and keeps the carriers of those that pass the filters in each trait's samples."""

    def __init__(self, blocks: Blocks, sites: Sites, filters: QualityOptions, max_maf: float) -> None:
        self.blocks, self._sites, self._filters, self._max_maf = blocks, sites, filters, max_maf
        self._treatments = blocks.treatment_codes(sites.class_names, sites.classes)
        self._counters = {
            model: blocks.kernel.Counter(model.design.samples, len(blocks.source.samples))
            for model in {model for treatment in blocks.treatments for model in treatment.models}
        }
        genome = sites.genome
        self._strictness = np.array(
            [_STRICTNESS.get(genome.copies(name), 0) for name in sites.class_names], int
        )

    def models_for(self, variants: Ints) -> Models:
        """A set that spans chromosomes is tested in the samples that suit them all."""
        classes = self._sites.classes[variants]
        return self.blocks.study.models_for(
            self._sites.class_names[classes[self._strictness[classes].argmax()]]
        )

    def read(self, variants: Ints, models: Models, traits: range) -> Reading:
        found, carriers, warnings = [Qualifying() for _ in traits], 0, Counter[str]()
        for rows, treatment in self.blocks.slices(self._treatments[variants]):
            locators = self._sites.locators[variants[rows]]
            block, haploids = self.blocks.read(locators, replace(treatment, models=models))
            warnings += haploid_warnings(haploids)
            for qualifying, trait in zip(found, traits, strict=True):
                counter, haploid = self._counters[models[trait]], haploids[trait]
                moments = counter.moments(block)
                alleles = count_alleles(moments, haploid, self._filters)
                passing = alleles.passing & alleles.varies
                passing &= alleles.minor_frequency <= self._max_maf * (1 + 1e-12)
                if haploid is not None:
                    passing &= ~haploid.look_diploid & (not haploid.too_few_males)
                kept = np.flatnonzero(passing)
                chosen, frequency = variants[rows][kept], alleles.frequency[kept]
                qualifying.pieces.append((chosen, alleles.minor_count[kept], alleles.minor_frequency[kept]))
                if carriers <= MAX_CARRIERS:
                    # At exactly one half the alleles' names decide, so that their order does not.
                    major = (frequency > 0.5) | ((frequency == 0.5) & self._sites.effect_first[chosen])
                    qualifying.dosage_pieces.append(minor_dosages(counter, block, kept, moments, major))
                    carriers += qualifying.dosage_pieces[-1].nnz
        return Reading(found, carriers <= MAX_CARRIERS, warnings)
