"""A chunk of a scan: genotypes to scores block by block, then scores to rows."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Ints, to_arrow, to_numpy
from gwas2stage.kernels.alleles import Haploids, count_alleles
from gwas2stage.kernels.scores import COLLINEAR_SHARE, Scorer, Scores
from gwas2stage.options.study import QualityOptions
from gwas2stage.results.schema import VARIANTS
from gwas2stage.run.blocks import ON_X, Blocks, haploid_warnings, ploidy_codes
from gwas2stage.run.columns import numbers, repeated, row_group, words
from gwas2stage.stats.single import estimate
from gwas2stage.stats.tails import neg_log10_p, p_value

# A variant gets the first that applies.
STATUSES = ("multiallelic", "haploid_heterozygous", "no_calls", "monomorphic", "collinear", "ok")
_OK, _FILTERED = STATUSES.index("ok"), -1
_DESCRIPTIONS = ("n_missing", "effect_allele_frequency", "minor_allele_count", "info", "covariate_r2")
_RECORDS = ("chromosome", "base_pair_location", "id", "effect_allele", "other_allele")
_STATISTICS = ("beta", "standard_error", "p_value", "neg_log_10_p_value", "score_z", "score_p_value")
_STATISTICS_AT_ONCE = 2**14  # Few enough for their intermediates to stay in the cache.


@dataclass(frozen=True)
class ScanSetup:
    blocks: Blocks
    scorers: dict[bool, Scorer]  # By whether the variants are on X.
    filters: QualityOptions
    normal_reference: bool
    groups: list[tuple[int, int, str]]  # `Study.groups`


def bytes_per_variant(approaches: int) -> int:
    """In a chunk, for one trait."""
    return 8 * (len(_DESCRIPTIONS) + 2 * approaches + 3)


class _TraitScores:
    def __init__(self, variants: int, approaches: int) -> None:
        self.status = np.empty(variants, np.int8)
        self.descriptions = np.empty((len(_DESCRIPTIONS), variants))
        self.scores, self.variances = np.empty((2, approaches, variants))
        self.columns: dict[str, pa.Array] | None = None
        self.lock = threading.Lock()

    def fill(
        self,
        rows: slice,
        found: Scores,
        haploids: Haploids | None,
        unreadable: Bools,
        filters: QualityOptions,
    ) -> None:
        alleles = count_alleles(found.moments, found.squares, haploids)
        with np.errstate(divide="ignore", invalid="ignore"):
            left = np.where(found.squares > 0, found.unexplained / found.squares, np.nan)
        untestable = [
            unreadable,
            np.zeros_like(unreadable) if haploids is None else haploids.look_diploid,
            found.moments.observed == 0,
            found.squares == 0,
            (left <= COLLINEAR_SHARE) | ~(found.variances > 0).all(axis=0),
        ]
        status = np.select(untestable, list(range(_OK)), _OK)
        self.status[rows] = np.where(alleles.pass_filters(filters), status, _FILTERED)
        r2 = np.clip(1 - left, 0, 1)
        self.descriptions[:, rows] = (
            found.moments.missing,
            alleles.frequency,
            alleles.minor_count,
            alleles.info,
            r2,
        )
        self.scores[:, rows] = found.scores
        self.variances[:, rows] = np.where(status == _OK, found.variances, np.nan)

    @property
    def kept(self) -> Ints | slice:
        passing = self.status != _FILTERED
        return slice(None) if passing.all() else np.flatnonzero(passing)


class VariantChunk:
    def __init__(self, setup: ScanSetup, records: pa.Table) -> None:
        self._setup, self.size = setup, len(records)
        self._locators, self._unreadable = to_numpy(records["locator"]), to_numpy(records["unreadable"])
        self._ploidies = ploidy_codes(records["chromosome"])
        columns = {name: records[name].combine_chunks() for name in _RECORDS}
        for name in ("chromosome", "effect_allele", "other_allele"):
            columns[name] = columns[name].dictionary_encode()
        self._records = columns
        self._traits: list[_TraitScores] = []
        self._warnings: list[Counter[str]] = []

    def tasks(self) -> list[Callable[[], int]]:
        blocks = self._setup.blocks
        self._traits = [_TraitScores(self.size, len(model.fits)) for model in blocks.models()]
        return [partial(self._compute, rows, ploidy) for rows, ploidy in blocks.slices(self._ploidies)]

    def _compute(self, rows: slice, ploidy: int) -> int:
        block, haploids = self._setup.blocks.read(self._locators[rows], ploidy, ploidy == ON_X)
        scores = self._setup.scorers[ploidy == ON_X](block)
        for trait, found, haploid in zip(self._traits, scores, haploids, strict=True):
            trait.fill(rows, found, haploid, self._unreadable[rows], self._setup.filters)
        self._warnings.append(haploid_warnings(haploids))
        return len(block)

    def counts(self) -> Counter[str]:
        return sum(self._warnings, Counter())

    def _shared_columns(self, index: int) -> dict[str, pa.Array]:
        """Those that all of a trait's approaches have in common."""
        trait, blocks = self._traits[index], self._setup.blocks
        with trait.lock:
            if trait.columns is None:
                kept, model = trait.kept, blocks.models()[index]
                status, descriptions = trait.status[kept], trait.descriptions[:, kept]
                samples = np.full(len(status), len(model.design.rows))
                if (on_x := self._ploidies[kept] == ON_X).any():
                    samples[on_x] = len(blocks.models(on_x=True)[index].design.rows)
                columns = dict(self._records)
                if not isinstance(kept, slice):
                    columns = {name: column.take(to_arrow(kept)) for name, column in columns.items()}
                columns |= dict(zip(_DESCRIPTIONS[1:], map(numbers, descriptions[1:]), strict=True))
                if not blocks.source.has_dosages:
                    columns["info"] = pa.nulls(len(status), pa.float64())
                columns |= {"n": to_arrow(samples), "n_missing": to_arrow(descriptions[0].astype(np.int64))}
                trait.columns = columns | {
                    "trait": repeated(model.trait, len(status)),
                    "status": words(status, STATUSES),
                }
            return trait.columns

    def table(self, group: int) -> pa.Table:
        index, row, approach = self._setup.groups[group]
        trait, kept = self._traits[index], self._traits[index].kept
        scores, variances = trait.scores[row, kept], trait.variances[row, kept]
        statistics = np.empty((len(_STATISTICS), len(scores)))
        for rows, ploidy in self._setup.blocks.slices(self._ploidies[kept], _STATISTICS_AT_ONCE):
            fit = self._setup.blocks.models(ploidy == ON_X)[index].fits[approach]
            found = estimate(scores[rows], variances[rows], fit.outcome_squares, fit.residual_df)
            wald = neg_log10_p(found.wald_t, None if self._setup.normal_reference else fit.residual_df - 1)
            score_p = p_value(neg_log10_p(found.score_z))
            values = found.beta, found.standard_error, p_value(wald), wald, found.score_z, score_p
            for target, source in zip(statistics, values, strict=True):
                target[rows] = source
        tested = trait.status[kept] == _OK
        columns = {
            name: to_arrow(values, tested) for name, values in zip(_STATISTICS, statistics, strict=True)
        }
        return row_group(
            VARIANTS, self._shared_columns(index) | columns | {"approach": repeated(approach, len(scores))}
        )
