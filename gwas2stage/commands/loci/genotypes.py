"""Some variants' sums under one null model, and their LD with any one of them. No LD matrix is formed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_arrow, to_numpy
from gwas2stage.commands.scan.options import ScanOptions
from gwas2stage.engine.blocks import Blocks, Treatment
from gwas2stage.engine.request import Request
from gwas2stage.genotypes.source import Block
from gwas2stage.models.null import Fits
from gwas2stage.options.run import TestOptions
from gwas2stage.products.alleles import count_alleles, recoded
from gwas2stage.products.interface import Weights, products_about
from gwas2stage.resources import allowed_memory
from gwas2stage.scores.projection import COLLINEAR_SHARE
from gwas2stage.scores.scorer import Scorer
from gwas2stage.stats.signals import LocusSums

_KEPT_BYTES = 2**27  # Of one locus's genotypes. The rest are read again for each signal.


class _Tested(NamedTuple):
    block: Block
    usable: Bools
    columns: Floats  # (5, usable variants): U, V, the centred squares, the frequency and the minor count


class TraitGenotypes:
    """It reads one chromosome as the scan did for one trait and approach. Threads may share it."""

    def __init__(self, blocks: Blocks, treatment: Treatment, approach: str, request: Request, mac: float):
        """`treatment` has the trait's model alone. Variants with fewer carriers than `mac` are left out."""
        self.block_size, self.approach, self.model = blocks.size, approach, treatment.models[0]
        self.kept_blocks = int(min(_KEPT_BYTES, allowed_memory() / 4 / request.threads) / blocks.bytes)
        self._blocks, self._treatment, self._request, self._mac = blocks, treatment, request, mac
        self._genetic_model, design = request.options(ScanOptions).genetic_model, self.model.design
        self.fit, self._samples = self.model.fits[approach], design.samples
        self._projected, self._file_samples = self.fit.projected, len(blocks.source.samples)
        self._basis = design.basis()[:, : self.fit.rank - 1]
        self._scorer = Scorer(blocks.kernel, self._file_samples, [Fits(design, {approach: self.fit})])
        self._counter = blocks.kernel.Counter(self._samples, self._file_samples)

    def read(self, locators: Ints) -> Block:
        return recoded(self._blocks.read(locators, self._treatment)[0], self._genetic_model)

    def test(self, locators: Ints) -> _Tested:
        counts, (haploids,) = self._blocks.read(locators, self._treatment)
        (found,) = self._scorer(block := recoded(counts, self._genetic_model))
        moments = found.moments if block is counts else self._counter.moments(counts)
        alleles = count_alleles(moments, haploids, self._request.quality)
        usable = alleles.passing & (alleles.minor_count >= self._mac) & (found.variances[0] > 0)
        usable &= (found.squares > 0) & (found.unexplained > COLLINEAR_SHARE * found.squares)
        if haploids is not None:
            usable &= ~haploids.look_diploid
        if block is not counts:  # The smaller of the two coded groups must be as large.
            coded = found.moments
            usable &= np.minimum(coded.allele_sum, coded.observed - coded.allele_sum) >= self._mac
        columns = found.scores[0], found.variances[0], found.squares, alleles.frequency, alleles.minor_count
        return _Tested(block, usable, np.array(columns)[:, usable])

    def centred(self, locator: int) -> Floats:
        """Return a variant's dosages less their mean, and zero where missing: (samples,)."""
        dosages = self.read(np.array([locator])).unpacked().values[0, self._samples].astype(float)
        return np.nan_to_num(dosages - np.nanmean(dosages))

    def project(self, centred: Floats) -> Floats:
        """Return Pg."""
        if mixed := self.fit.mixed:
            return mixed.precision.times(centred[:, None])[:, 0] - mixed.basis @ (centred @ mixed.basis)
        return centred - self._basis @ (centred @ self._basis)

    def multiply(self, blocks: Iterable[Block], columns: Floats) -> Floats:
        """Return columns'G for centred dosages G: (columns, variants), from (samples, columns)."""
        pieces: list[tuple[Ints, Floats]] = [(np.arange(len(columns)), columns)]
        panels = self._blocks.kernel.Panels(Weights(self._file_samples, self._samples, pieces, [True], []))
        parts: list[Floats] = [np.empty((columns.shape[1], 0))]
        for block in blocks:
            (reading,) = panels.read(block)
            parts.append(products_about(reading, reading.moments.mean, slice(columns.shape[1])))
        return np.hstack(parts)

    def sums(self, scores: Floats, variances: Floats, covariances: Callable[[int], Floats]) -> LocusSums:
        fit, normal = self.fit, self._request.options(TestOptions).wald_reference == "normal"
        return LocusSums(scores, variances, covariances, fit.outcome_squares, fit.residual_df, normal)

    def exact_sums(self, locators: Ints) -> LocusSums:
        """Return the sums of a few variants in float64, with none of a kernel's rounding."""
        dosages = np.array([self.centred(locator) for locator in locators])
        gram = dosages @ np.transpose([self.project(row) for row in dosages])
        return self.sums(dosages @ self._projected, gram.diagonal().copy(), gram.__getitem__)


@dataclass(frozen=True)
class Linkage:
    """One variant g is set against others G. The arrays are (variants,)."""

    covariances: Floats  # G'Pg
    r2: Floats  # The squared correlation of the dosages, with no adjustment.


class Variants:
    """It holds those of some variants that the scan could test and that pass the filters, in file order."""

    def __init__(self, genotypes: TraitGenotypes, records: pa.Table) -> None:
        self._genotypes, self._kept = genotypes, list[Block]()
        locators, size = to_numpy(records["locator"]), genotypes.block_size
        parts: list[Floats] = [np.empty((5, 0))]
        flags: list[Bools] = [np.empty(0, bool)]
        for first in range(0, len(locators), size):
            block, usable, columns = genotypes.test(locators[first : first + size])
            parts.append(columns)
            flags.append(usable)
            if len(self._kept) < genotypes.kept_blocks:
                self._kept.append(block if usable.all() else block.take(np.flatnonzero(usable)))
        self._edges = np.cumsum([usable.sum() for usable in flags])  # Of the blocks, among these variants.
        self.records = records.filter(to_arrow(np.concatenate(flags)))
        self.locators = to_numpy(self.records["locator"])
        self.positions = to_numpy(self.records["base_pair_location"])
        self._scores, self._variances, self._squares, self.frequencies, self.minor_counts = np.hstack(parts)
        self._linkages: dict[int, Linkage] = {}

    @property
    def sums(self) -> LocusSums:
        return self._genotypes.sums(self._scores, self._variances, lambda one: self.linkage(one).covariances)

    @property
    def outcome_sd(self) -> float:
        """The SD of independent residuals that would give a typical variant its standard error."""
        return float(np.sqrt(self._genotypes.fit.dispersion * np.median(self._squares / self._variances)))

    def _blocks(self, variants: Ints) -> Iterator[Block]:
        for number, chosen in enumerate(np.split(variants, np.searchsorted(variants, self._edges[1:-1]))):
            if not len(chosen):
                continue
            if number >= len(self._kept):
                yield self._genotypes.read(self.locators[chosen])
            else:
                block = self._kept[number]
                yield block if len(chosen) == len(block) else block.take(chosen - self._edges[number])

    def linkage_among(self, lead: int, variants: Ints) -> Linkage:
        """Set a lead against the ascending `variants`, in one pass over their genotypes."""
        centred = self._genotypes.centred(self.locators[lead])
        columns = np.column_stack([self._genotypes.project(centred), centred])
        covariances, products = self._genotypes.multiply(self._blocks(variants), columns)
        return Linkage(
            covariances, np.minimum(products**2 / self._squares[variants] / self._squares[lead], 1)
        )

    def linkage(self, lead: int) -> Linkage:
        """Set a lead against every variant, and remember the answer."""
        if lead not in self._linkages:
            self._linkages[lead] = self.linkage_among(lead, np.arange(len(self.locators)))
        return self._linkages[lead]
