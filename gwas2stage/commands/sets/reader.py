"""Reading the variants that qualify for sets, as each trait's carriers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.commands.sets.layout import Sites
from gwas2stage.commands.sets.options import SINGLETON
from gwas2stage.engine.blocks import Blocks, haploid_warnings
from gwas2stage.genome import Copies
from gwas2stage.options.genotypes import QualityOptions
from gwas2stage.products.alleles import count_alleles
from gwas2stage.scores.carriers import minor_dosages
from gwas2stage.study.fitting import Models

_STRICTNESS = {Copies.X: 1, Copies.Y: 2}


def within_cut_offs(cut_offs: Sequence[str], counts: Floats, frequencies: Floats) -> Bools:
    """Say which variants are rare enough, as (variants, cut-offs). A singleton's dosages round to one."""
    return np.column_stack(
        [
            np.floor(counts + 0.5) == 1 if text == SINGLETON else frequencies <= float(text) * (1 + 1e-12)
            for text in cut_offs
        ]
    )


class Qualifying(NamedTuple):
    """These variants pass the filters and a cut-off in one trait's samples."""

    variants: Ints  # Ascending places among the `Sites`.
    counts: Floats  # Of the minor allele, as are the frequencies.
    frequencies: Floats
    effect_is_major: Bools
    calls: csr_array  # (variants, samples), from `minor_dosages`

    @classmethod
    def joined(cls, pieces: Sequence["Qualifying"]) -> "Qualifying":
        if len(pieces) == 1:
            return pieces[0]
        *arrays, calls = zip(*pieces, strict=True)
        return cls._make([*map(np.concatenate, arrays), vstack(calls, "csr")])


class Reading(NamedTuple):
    """One pass over some variants gives this."""

    traits: list[Qualifying] | None  # None where the carriers were too many to keep.
    warnings: Counter[str]


class SetReader:
    """This reads variants, and keeps the carriers of those that pass the filters in each trait's samples."""

    def __init__(
        self, blocks: Blocks, sites: Sites, filters: QualityOptions, cut_offs: Sequence[str]
    ) -> None:
        self.blocks, self._sites, self._filters, self._cut_offs = blocks, sites, filters, cut_offs
        self._treatments = blocks.treatment_codes(sites.class_names, sites.classes)
        self._counter = cache(
            lambda design: blocks.kernel.Counter(design.samples, len(blocks.source.samples))
        )
        copies = map(sites.genome.copies, sites.class_names)
        self._strictness = np.array([_STRICTNESS.get(kind, 0) for kind in copies], int)

    def models_for(self, variants: Ints) -> Models:
        """A set that spans chromosomes is tested in the samples that suit them all."""
        classes = self._sites.classes[variants]
        strictest = classes[self._strictness[classes].argmax()]
        return self.blocks.study.models_for(self._sites.class_names[strictest])

    def read(self, variants: Ints, models: Models, traits: Sequence[int], most_carriers: int) -> Reading:
        """Carriers are all the calls that are missing or have a minor allele, over all these traits."""
        found: list[list[Qualifying]] = [[] for _ in traits]
        carriers, warnings = 0, Counter[str]()
        for rows, treatment in self.blocks.slices(self._treatments[variants]):
            locators = self._sites.locators[variants[rows]]
            block, haploids = self.blocks.read(locators, replace(treatment, models=models))
            warnings += haploid_warnings(haploids)
            for pieces, trait in zip(found, traits, strict=True):
                if carriers > most_carriers:
                    break
                counter, haploid = self._counter(models[trait].design), haploids[trait]
                moments = counter.moments(block)
                alleles = count_alleles(moments, haploid, self._filters)
                counts, frequencies = alleles.minor_count, alleles.minor_frequency
                passing = alleles.passing & alleles.varies
                passing &= within_cut_offs(self._cut_offs, counts, frequencies).any(axis=1)
                if haploid is not None:
                    passing &= ~haploid.look_diploid & (not haploid.too_few_males)
                kept = np.flatnonzero(passing)
                chosen, frequency = variants[rows][kept], alleles.frequency[kept]
                # At exactly one half the alleles' names decide, so that their order does not.
                major = (frequency > 0.5) | ((frequency == 0.5) & self._sites.effect_first[chosen])
                calls = minor_dosages(counter, block, kept, moments, major)
                pieces.append(Qualifying(chosen, counts[kept], frequencies[kept], major, calls))
                carriers += calls.nnz
        return Reading(list(map(Qualifying.joined, found)) if carriers <= most_carriers else None, warnings)
