"""A chunk of a set run: neighbouring sets are read together, and tested one by one."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from gwas2stage.approaches import SET_TESTS
from gwas2stage.arrays import Floats, Ints, to_arrow
from gwas2stage.commands.sets.layout import SetLayout
from gwas2stage.commands.sets.reader import Qualifying, SetReader
from gwas2stage.models.null import NullModel
from gwas2stage.results.schema import numbers, repeated, row_group, words
from gwas2stage.results.tables.sets import EMPTY_SETS, PARTLY_EMPTY_SETS, SCHEMA
from gwas2stage.results.tally import OpenTally
from gwas2stage.scores.carriers import CarrierScores
from gwas2stage.stats.sets import set_tests, variant_weights
from gwas2stage.stats.tails import neg_log10_p, p_value
from gwas2stage.study.fitting import Models

MAX_SKAT_VARIANTS = 5000  # Their covariance matrix takes 200 MB, and seconds to reduce.
STATUSES = ("ok", "burden_collinear", "too_many_variants", "too_many_carriers")
_OK, _BURDEN_COLLINEAR, _TOO_MANY_VARIANTS, _TOO_MANY_CARRIERS = range(len(STATUSES))
_TASK_VARIANTS = 1024


class _TraitSets:
    """One trait's results for a chunk's sets."""

    def __init__(self, sets: int, fits: int) -> None:
        self.samples, self.variants = np.zeros((2, sets), np.int64)
        self.minor_count = np.zeros(sets)
        self.status = np.zeros((fits, sets), np.int8)
        names = [f"{test}_{name}" for test in SET_TESTS for name in (*SET_TESTS[test], "neg_log_10_p_value")]
        self.statistics = {name: np.full((fits, sets), np.nan) for name in names}


class _Tester:
    """The sets of one trait among some variants. Nested sets take their covariances from the outer one."""

    def __init__(self, found: CarrierScores, weights: Floats, results: _TraitSets) -> None:
        self._found, self._weights, self._results = found, weights, results
        self._scores = found.scores * weights
        self._dispersions = np.array([fit.dispersion for fit in found.model.fits.values()])

    def test(self, sets: dict[int, Ints]) -> None:
        """By their places in the results, with their rows. An outer set comes just before those within it."""
        outer: Ints = np.empty(0, np.int64)
        nested: dict[int, Ints] = {}
        for index, rows in sets.items():
            if len(rows) > MAX_SKAT_VARIANTS:
                self._test_burden(index, rows)
                continue
            places = np.searchsorted(outer, rows)
            if places[-1] == len(outer) or (outer[places] != rows).any():
                self._test_nested(outer, nested)
                outer, nested, places = rows, {}, np.arange(len(rows))
            nested[index] = places
        self._test_nested(outer, nested)

    def _test_burden(self, index: int, rows: Ints) -> None:
        variances = self._found.burden_variances(rows, self._weights[rows])[self._found.designs]
        self._results.status[:, index] = _TOO_MANY_VARIANTS
        self._store_burden([index], self._scores[:, rows].sum(axis=1, keepdims=True), variances[:, None])

    def _test_nested(self, outer: Ints, nested: dict[int, Ints]) -> None:
        if not nested:
            return
        results, indices = self._results, list(nested)
        covariances = self._found.covariances(outer, self._weights[outer])
        tests = set_tests(
            self._scores[:, outer], covariances, self._found.designs, self._dispersions, list(nested.values())
        )
        results.statistics["skat_q"][:, indices] = tests.skat_q
        results.statistics["skat_neg_log_10_p_value"][:, indices] = tests.skat_neg_log10_p
        results.status[:, indices] = np.isnan(tests.burden_variances) * _BURDEN_COLLINEAR
        self._store_burden(indices, tests.burden_scores, tests.burden_variances)

    def _store_burden(self, indices: list[int], scores: Floats, variances: Floats) -> None:
        self._results.statistics["burden_beta"][:, indices] = scores / variances
        errors = np.sqrt(self._dispersions[:, None] / variances)
        self._results.statistics["burden_standard_error"][:, indices] = errors


class SetChunk:
    """Consecutive sets, and their results for every trait and approach."""

    def __init__(self, reader: SetReader, layout: SetLayout, weights: str, first: int, size: int) -> None:
        self._reader, self._layout, self._weights, self._first = reader, layout, weights, first
        self._study, self.size = reader.blocks.study, size
        self._descriptions, self._groups = layout.columns(first, first + size), self._study.groups
        self._traits = [_TraitSets(size, len(model.fits)) for model in self._study.models]
        self._warnings: list[Counter[str]] = []

    def _members(self, index: int) -> Ints:
        return self._layout.members(self._first + index)

    def _neighbours(self) -> Iterator[tuple[range, Models]]:
        """Runs of sets with one null model, cut where no set spans the cut if that comes soon enough."""
        first, held, reach, models = 0, 0, -1, self._study.models
        for index in range(self.size):
            members = self._members(index)
            own = self._reader.models_for(members)
            fresh = int((members > reach).sum())
            wanted = _TASK_VARIANTS * (1 if fresh == len(members) else 4)
            if index > first and (
                own != models or (fresh and held >= wanted) or index - first >= _TASK_VARIANTS
            ):
                yield range(first, index), models
                first, held, reach, fresh = index, 0, -1, len(members)
            held, reach, models = held + fresh, max(reach, members.max()), own
        if self.size:
            yield range(first, self.size), models

    def tasks(self) -> list[Callable[[], int]]:
        return [partial(self._run, sets, models) for sets, models in self._neighbours()]

    def _run(self, sets: range, models: Models) -> int:
        self._warnings.append(self._compute(sets, models, range(len(self._traits))))
        return len(sets)

    def _compute(self, sets: range, models: Models, traits: range) -> Counter[str]:
        variants = np.unique(np.concatenate([self._members(index) for index in sets]))
        reading = self._reader.read(variants, models, traits)
        warnings = reading.warnings
        if reading.complete or len(sets) == len(traits) == 1:
            for trait, qualifying in zip(traits, reading.traits, strict=True):
                self._test(sets, models[trait], self._traits[trait], qualifying, reading.complete)
            return warnings
        del reading
        # Too many carriers at once: halve the traits first, and then the sets.
        halved = traits if len(traits) > 1 else sets
        for half in (halved[: len(halved) // 2], halved[len(halved) // 2 :]):
            self._compute(*((sets, models, half) if len(traits) > 1 else (half, models, traits)))
        return warnings

    def _test(
        self, sets: range, model: NullModel, results: _TraitSets, qualifying: Qualifying, complete: bool
    ) -> None:
        variants, minor_counts, frequencies = qualifying.joined()
        if not len(variants):
            return
        found = CarrierScores.of(model, qualifying.dosages()) if complete else None
        usable = ~found.is_collinear() if found else np.ones(len(variants), bool)
        # All the sets' members at once, in order within each set.
        members = [self._members(index) for index in sets]
        owners, wanted = np.repeat(np.arange(len(sets)), list(map(len, members))), np.concatenate(members)
        rows = np.minimum(np.searchsorted(variants, wanted), len(variants) - 1)
        present = (variants[rows] == wanted) & usable[rows]
        owners, rows = np.divmod(np.sort(owners[present] * len(variants) + rows[present]), len(variants))
        places, sizes = slice(sets.start, sets.stop), np.bincount(owners, minlength=len(sets))
        results.samples[places], results.variants[places] = len(model.design.rows), sizes
        results.minor_count[places] = np.bincount(owners, minor_counts[rows], len(sets))
        if found is None:
            results.status[:, places] = _TOO_MANY_CARRIERS
            return
        own_rows = zip(sets, np.split(rows, np.cumsum(sizes)[:-1]), strict=True)
        tester = _Tester(found, variant_weights(frequencies, self._weights), results)
        tester.test({index: own for index, own in own_rows if len(own)})

    def counts(self) -> Counter[str]:
        lacking = np.array([results.variants == 0 for results in self._traits])
        empty = int(lacking.all(axis=0).sum())
        unlisted = {EMPTY_SETS: empty, PARTLY_EMPTY_SETS: int(lacking.any(axis=0).sum()) - empty}
        return sum(self._warnings, Counter()) + Counter(unlisted)

    def table(self, group: int, tally: OpenTally) -> pa.Table:
        index, fit, approach = self._groups[group]
        results = self._traits[index]
        kept = np.flatnonzero(results.variants)
        statistics = {name: values[fit, kept] for name, values in results.statistics.items()}
        z = statistics["burden_beta"] / statistics["burden_standard_error"]
        statistics["burden_neg_log_10_p_value"] = neg_log10_p(z)
        statistics |= {
            f"{test}_p_value": p_value(statistics[f"{test}_neg_log_10_p_value"]) for test in SET_TESTS
        }
        statistics["minor_allele_count"] = results.minor_count[kept]
        columns = {name: column.take(to_arrow(kept)) for name, column in self._descriptions.items()}
        columns |= {name: numbers(values) for name, values in statistics.items()}
        columns |= {"n": to_arrow(results.samples[kept]), "n_variants": to_arrow(results.variants[kept])}
        columns |= {"trait": repeated(self._study.models[index].trait, len(kept))}
        columns["approach"] = repeated(approach, len(kept))
        columns["status"] = words(results.status[fit, kept], STATUSES)
        tally.add(table := row_group(SCHEMA, columns))
        return table
