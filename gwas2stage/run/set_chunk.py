"""A chunk of a set run: neighbouring sets are read together, and tested one by one."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats, Ints, to_arrow
from gwas2stage.kernels.carriers import CarrierScores
from gwas2stage.models.null import NullModel
from gwas2stage.results.schema import SETS
from gwas2stage.run.blocks import ON_X, Blocks
from gwas2stage.run.columns import numbers, repeated, row_group, words
from gwas2stage.run.set_layout import SetLayout
from gwas2stage.run.set_reader import Qualifying, SetReader
from gwas2stage.stats.sets import set_tests, variant_weights
from gwas2stage.stats.tails import neg_log10_p, p_value

MAX_SKAT_VARIANTS = 5000  # Their covariance matrix takes 200 MB, and seconds to reduce.
STATUSES = ("ok", "burden_collinear", "too_many_variants", "too_many_carriers")
_OK, _BURDEN_COLLINEAR, _TOO_MANY_VARIANTS, _TOO_MANY_CARRIERS = range(len(STATUSES))
_TASK_VARIANTS = 1024


@dataclass(frozen=True)
class SetSetup:
    blocks: Blocks
    layout: SetLayout
    reader: SetReader
    weights: str
    groups: list[tuple[int, int, str]]  # `Study.groups`


class _TraitSets:
    """One trait's results for a chunk's sets."""

    def __init__(self, sets: int, fits: int) -> None:
        self.samples, self.variants = np.zeros((2, sets), np.int64)
        self.minor_count = np.zeros(sets)
        self.status = np.zeros((fits, sets), np.int8)
        self.skat_q, self.skat_strength, self.burden_beta, self.burden_error = np.full(
            (4, fits, sets), np.nan
        )


class _Tester:
    """The sets of one trait among some variants. Nested sets take their covariances from the outer one."""

    def __init__(self, found: CarrierScores, weights: Floats, results: _TraitSets) -> None:
        self._found, self._weights, self._results = found, weights, results
        self._scores = found.scores * weights
        self._dispersions = np.array(
            [fit.outcome_squares / fit.residual_df for fit in found.model.fits.values()]
        )
        self._outer: Ints = np.empty(0, np.int64)
        self._covariances: Floats = np.empty(0)

    def _covariances_of(self, rows: Ints) -> Floats:
        places = np.searchsorted(self._outer, rows)
        if places[-1] == len(self._outer) or (self._outer[places] != rows).any():
            del self._covariances
            self._outer, self._covariances = rows, self._found.covariances(rows, self._weights[rows])
            return self._covariances
        span = slice(places[0], places[-1] + 1)
        if span.stop - span.start == len(rows):
            return self._covariances[:, span, span]
        return self._covariances[:, places[:, None], places]

    def test(self, index: int, rows: Ints) -> None:
        results, scores, designs = self._results, self._scores[:, rows], self._found.designs
        if len(rows) > MAX_SKAT_VARIANTS:
            results.status[:, index] = _TOO_MANY_VARIANTS
            variances = self._found.burden_variances(rows, self._weights[rows])[designs]
        else:
            tests = set_tests(scores, self._covariances_of(rows), designs, self._dispersions)
            variances = tests.burden_variances
            results.skat_q[:, index], results.skat_strength[:, index] = tests.skat_q, tests.skat_neg_log10_p
            results.status[:, index] = np.isnan(variances) * _BURDEN_COLLINEAR
        results.burden_beta[:, index] = scores.sum(axis=1) / variances
        results.burden_error[:, index] = np.sqrt(self._dispersions / variances)


class SetChunk:
    def __init__(self, setup: SetSetup, first: int, size: int) -> None:
        self._setup, self._first, self.size = setup, first, size
        self._descriptions = setup.layout.columns(first, first + size)
        self._traits = [_TraitSets(size, len(model.fits)) for model in setup.blocks.models()]
        self._warnings: list[Counter[str]] = []

    def _members(self, index: int) -> Ints:
        return self._setup.layout.members(self._first + index)

    def _neighbours(self) -> Iterator[tuple[range, bool]]:
        """Runs of sets with one null model, cut where no set spans the cut if that comes soon enough."""
        first, held, reach, on_x = 0, 0, -1, False
        for index in range(self.size):
            members = self._members(index)
            is_x = bool((self._setup.layout.sites.ploidies[members] == ON_X).any())
            fresh = int((members > reach).sum())
            wanted = _TASK_VARIANTS * (1 if fresh == len(members) else 4)
            if index > first and (
                is_x != on_x or (fresh and held >= wanted) or index - first >= _TASK_VARIANTS
            ):
                yield range(first, index), on_x
                first, held, reach, fresh = index, 0, -1, len(members)
            held, reach, on_x = held + fresh, max(reach, members.max()), is_x
        if self.size:
            yield range(first, self.size), on_x

    def tasks(self) -> list[Callable[[], int]]:
        return [partial(self._run, sets, on_x) for sets, on_x in self._neighbours()]

    def _run(self, sets: range, on_x: bool) -> int:
        self._warnings.append(self._compute(sets, on_x, range(len(self._traits))))
        return len(sets)

    def _compute(self, sets: range, on_x: bool, traits: range) -> Counter[str]:
        variants = np.unique(np.concatenate([self._members(index) for index in sets]))
        reading = self._setup.reader.read(variants, on_x, traits)
        warnings = reading.warnings
        if reading.complete or len(sets) == len(traits) == 1:
            for trait, qualifying in zip(traits, reading.traits, strict=True):
                self._test(
                    sets,
                    self._setup.blocks.models(on_x)[trait],
                    self._traits[trait],
                    qualifying,
                    reading.complete,
                )
            return warnings
        del reading
        # Too many carriers at once: halve the traits first, and then the sets.
        halved = traits if len(traits) > 1 else sets
        for half in (halved[: len(halved) // 2], halved[len(halved) // 2 :]):
            self._compute(*((sets, on_x, half) if len(traits) > 1 else (half, on_x, traits)))
        return warnings

    def _test(
        self, sets: range, model: NullModel, results: _TraitSets, qualifying: Qualifying, complete: bool
    ) -> None:
        variants, minor_counts, frequencies = qualifying.joined()
        if not len(variants):
            return
        usable, tester = np.ones(len(variants), bool), None
        if complete:
            found = CarrierScores.of(model, qualifying.dosages())
            usable, tester = (
                ~found.is_collinear(),
                _Tester(found, variant_weights(frequencies, self._setup.weights), results),
            )
        for index in sets:
            members = np.sort(self._members(index))
            rows = np.minimum(np.searchsorted(variants, members), len(variants) - 1)
            rows = rows[(variants[rows] == members) & usable[rows]]
            results.samples[index], results.variants[index] = len(model.design.rows), len(rows)
            results.minor_count[index] = minor_counts[rows].sum()
            if tester is None:
                results.status[:, index] = _TOO_MANY_CARRIERS
            elif len(rows):
                tester.test(index, rows)

    def counts(self) -> Counter[str]:
        return sum(self._warnings, Counter())

    def table(self, group: int) -> pa.Table:
        index, fit, approach = self._setup.groups[group]
        results = self._traits[index]
        kept = np.flatnonzero(results.variants)
        skat, beta, error = (
            values[fit, kept] for values in (results.skat_strength, results.burden_beta, results.burden_error)
        )
        burden = neg_log10_p(beta / error)
        statistics = {
            "minor_allele_count": results.minor_count[kept],
            "skat_q": results.skat_q[fit, kept],
            "skat_p_value": p_value(skat),
            "skat_neg_log_10_p_value": skat,
            "burden_beta": beta,
            "burden_standard_error": error,
            "burden_p_value": p_value(burden),
            "burden_neg_log_10_p_value": burden,
        }
        columns = {name: column.take(to_arrow(kept)) for name, column in self._descriptions.items()}
        columns |= {name: numbers(values) for name, values in statistics.items()}
        columns |= {"n": to_arrow(results.samples[kept]), "n_variants": to_arrow(results.variants[kept])}
        columns |= {"trait": repeated(self._setup.blocks.models()[index].trait, len(kept))}
        columns |= {
            "approach": repeated(approach, len(kept)),
            "status": words(results.status[fit, kept], STATUSES),
        }
        return row_group(SETS, columns)
