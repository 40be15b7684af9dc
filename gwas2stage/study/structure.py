"""The search of the genotypes for relatedness or structure that the null models leave out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gwas2stage.approaches import APPROACHES
from gwas2stage.arrays import Floats, Ints, evenly_spaced, to_numpy
from gwas2stage.genotypes.source import Source
from gwas2stage.models.design import Design
from gwas2stage.models.null import NullModel
from gwas2stage.models.structure import TOLERATED_INFLATION, Structure, find_structure, looks_inflated
from gwas2stage.products import choose_kernel
from gwas2stage.record import StructureTest
from gwas2stage.scores.projection import Scores
from gwas2stage.scores.scorer import Scorer
from gwas2stage.threads import shared_map

_CALLS, _LEAST_VARIANTS, _MOST_VARIANTS = 1e8, 512, 2048  # How many are tested.
_CORRELATED_PRODUCTS, _CORRELATED_VARIANTS = 5e9, (256, 1024)
_LEAST_CALL_RATE = 0.9
_UNLINKED_BP = 20_000_000
_BLOCK_CALLS = 2**23
_TRAITS_TOGETHER = 256
_EXACT_Z = 100.0  # Only the statistics' mean matters, so none needs all its digits.


def _common_z(found: Scores, model: NullModel) -> Floats:
    """The score statistics, with NaN for variants too rare or too poorly called to be correlated."""
    (fit,), moments = model.fits.values(), found.moments
    minor = np.minimum(moments.allele_sum, 2 * moments.observed - moments.allele_sum)
    usable = (minor >= 2 * np.sqrt(moments.samples)) & (found.unexplained > 0.01 * found.squares)
    usable &= (moments.observed >= _LEAST_CALL_RATE * moments.samples) & (found.variances[0] > 0)
    variances = np.where(usable, found.variances[0], np.nan)
    return found.scores[0] / np.sqrt(variances * fit.dispersion)


def _correlations(source: Source, locators: Ints, design: Design) -> Floats:
    """(variants, variants), given the covariates and with missing calls at the mean."""
    rows, step = np.empty((len(locators), len(design.rows)), np.float32), _step(source)
    for first in range(0, len(rows), step):
        values = source.read_dosages(locators[first : first + step]).values[:, design.samples]
        rows[first : first + step] = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    along = rows @ design.basis().astype(np.float32)
    covariances = (rows @ rows.T - along @ along.T).astype(float)
    return covariances / np.sqrt(np.outer(covariances.diagonal(), covariances.diagonal()))


def _step(source: Source) -> int:
    return max(_BLOCK_CALLS // len(source.samples), 32)


def _judge(model: NullModel) -> NullModel:
    """The model with its one fit that is most nearly exact."""
    name = max(model.fits, key=lambda name: (APPROACHES[name].adjusted, list(APPROACHES).index(name)))
    return replace(model, fits={name: model.fits[name]})


def check_structure(source: Source, models: Sequence[NullModel], relatives_modelled: bool) -> None:
    """Add `structure` to each model's record, and withdraw the recommendation where it inflates the tests.

    The variants are spread over the whole file, so that filters and shards do not change the verdict.
    """
    spread = source.spread(int(np.clip(_CALLS / len(source.samples), _LEAST_VARIANTS, _MOST_VARIANTS)))
    names, codes = source.genome.classify(spread)
    autosomal = np.array([source.genome.is_autosome(name) for name in names], bool)[codes]
    chromosomes = np.unique(names, return_inverse=True)[1][codes][autosomal]
    locators, positions = (to_numpy(spread[name])[autosomal] for name in ("locator", "base_pair_location"))
    # Within one region there is nothing to tell structure from LD by.
    is_spread = len(locators) and (np.ptp(chromosomes) or np.ptp(positions) > _UNLINKED_BP)
    kernel = choose_kernel(source, "auto", len(locators) * len(models))
    groups = [models[first : first + _TRAITS_TOGETHER] for first in range(0, len(models), _TRAITS_TOGETHER)]
    threads = max(pa.cpu_count() // len(groups), 1)  # For each group. `thread_limit` has set that count.
    blocks = np.array_split(
        locators, max(-(-len(locators) // (4 * _step(source))), min(threads, len(locators)), 1)
    )
    known: dict[tuple[bytes, bytes], Structure | None] = {}  # Traits often have the same samples.

    def check_together(some: Sequence[NullModel]) -> None:
        z = np.full((len(some), len(locators)), np.nan)
        if is_spread:
            judges = list(map(_judge, some))
            scorer = Scorer(kernel, len(source.samples), judges, rough=True)
            with shared_map(threads) as in_order:
                found = in_order(lambda block: scorer(kernel.read(source, block), _EXACT_Z), blocks)
                z = np.hstack([list(map(_common_z, scores, judges)) for scores in found])
        for model, own in zip(some, z, strict=True):
            check(model, own)

    def check(model: NullModel, own: Floats) -> None:
        common, design, inflation = np.flatnonzero(~np.isnan(own)), model.design, None
        if looks_inflated(own[common]):
            count = np.clip(np.sqrt(_CORRELATED_PRODUCTS / len(design.rows)), *_CORRELATED_VARIANTS)
            chosen = common[evenly_spaced(len(common), int(count))]
            if (key := (design.rows.tobytes(), chosen.tobytes())) not in known:
                unlinked = np.not_equal.outer(chromosomes[chosen], chromosomes[chosen])
                unlinked |= np.abs(np.subtract.outer(positions[chosen], positions[chosen])) > _UNLINKED_BP
                correlations = _correlations(source, locators[chosen], design)
                known[key] = find_structure(correlations, unlinked, len(design.rows) - design.rank)
            if structure := known[key]:
                inflation = structure.inflation(own[chosen], relatives_modelled)
        mean = float(np.mean(own[common] ** 2)) if len(common) else None
        model.record.structure = StructureTest(len(common), mean, inflation)
        if inflation and inflation > TOLERATED_INFLATION:
            model.record.recommended = None

    with shared_map() as in_order:
        list(in_order(check_together, groups))
