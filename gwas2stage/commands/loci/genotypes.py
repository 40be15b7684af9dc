"""Some variants' sums under one null model, and their LD with any one of them. No LD matrix is formed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats, Ints, to_arrow, to_numpy
from gwas2stage.engine.blocks import Blocks, Treatment
from gwas2stage.genotypes.source import Block
from gwas2stage.models.null import Fits, NullModel
from gwas2stage.products.alleles import Filters, count_alleles
from gwas2stage.products.interface import TOTAL, Weights, mean_of
from gwas2stage.scores.projection import COLLINEAR_SHARE
from gwas2stage.scores.scorer import Scorer
from gwas2stage.stats.signals import LocusSums


class TraitGenotypes:
    """It reads one chromosome as the scan did for one trait and approach. Threads may share it."""

    def __init__(
        self,
        blocks: Blocks,
        treatment: Treatment,
        approach: str,
        filters: Filters,
        normal_reference: bool,
        kept_bytes: float,
    ) -> None:
        """`treatment` has the trait's model alone. A `Stretch` keeps up to `kept_bytes` of genotypes."""
        self.model: NullModel = treatment.models[0]
        self.blocks, self.treatment, self.approach, self.filters = blocks, treatment, approach, filters
        self.kept_blocks, self._normal_reference = int(kept_bytes / blocks.bytes), normal_reference
        self.fit, self._samples = self.model.fits[approach], self.model.design.samples
        self._projected, self._file_samples = self.fit.projected, len(blocks.source.samples)
        self._basis = self.model.design.basis()[:, : self.fit.rank - 1]
        self.scorer = Scorer(
            blocks.kernel, self._file_samples, [Fits(self.model.design, {approach: self.fit})]
        )

    def read(self, locators: Ints) -> Block:
        return self.blocks.read(locators, self.treatment)[0]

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
        pieces = [(np.arange(len(columns)), columns)]
        panels = self.blocks.kernel.Panels(Weights(self._file_samples, self._samples, pieces, [True], []))
        parts = [np.empty((columns.shape[1], 0))]
        for block in blocks:
            (reading,) = panels.read(block)
            sums, moments = reading.products.sums[:, : columns.shape[1]], reading.moments
            observed_weights = reading.products.totals[: columns.shape[1], None] - sums[1:].sum(axis=0)
            parts.append(sums[0] - observed_weights * mean_of(moments.sums[TOTAL], moments.observed))
        return np.hstack(parts)

    def sums(self, scores: Floats, variances: Floats, covariances: Callable[[int], Floats]) -> LocusSums:
        fit = self.fit
        return LocusSums(
            scores, variances, covariances, fit.outcome_squares, fit.residual_df, self._normal_reference
        )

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


class Stretch:
    """It holds those of some variants that the scan could test and that pass the filters, in file order."""

    def __init__(self, genotypes: TraitGenotypes, records: pa.Table) -> None:
        self._genotypes, self._kept = genotypes, list[Block]()
        locators, size = to_numpy(records["locator"]), genotypes.blocks.size
        parts, usable = [], []
        for first in range(0, len(locators), size):
            block, (haploids,) = genotypes.blocks.read(locators[first : first + size], genotypes.treatment)
            (found,) = genotypes.scorer(block)
            alleles = count_alleles(found.moments, haploids, genotypes.filters)
            tested = (found.squares > 0) & (found.unexplained > COLLINEAR_SHARE * found.squares)
            tested &= alleles.passing & (found.variances[0] > 0)
            if haploids is not None:
                tested &= ~haploids.look_diploid
            columns = [found.scores[0], found.variances[0], found.squares, alleles.frequency]
            parts.append(np.array([*columns, alleles.minor_count])[:, tested])
            usable.append(tested)
            if len(self._kept) < genotypes.kept_blocks:
                self._kept.append(block if tested.all() else block.take(np.flatnonzero(tested)))
        self._edges = np.cumsum([0, *(tested.sum() for tested in usable)])
        self.records = records.filter(to_arrow(np.concatenate(usable)))
        self.locators, self.positions = (to_numpy(self.records[n]) for n in ("locator", "base_pair_location"))
        scores, variances, self._squares, self.frequencies, self.minor_counts = np.hstack(parts)
        self._linkages: dict[int, Linkage] = {}
        self._scores, self._variances = scores, variances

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
