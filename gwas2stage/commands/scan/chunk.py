"""A chunk of a scan: genotypes to scores block by block, then scores to tests, and some of those to rows."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints, to_arrow, to_numpy
from gwas2stage.commands.scan.draws import Extremes
from gwas2stage.commands.scan.passes import TraitPass
from gwas2stage.commands.scan.traits import FILTERED, OK, STATUSES, TraitScores
from gwas2stage.engine.blocks import Treatment, haploid_warnings
from gwas2stage.genotypes.source import Block
from gwas2stage.products.alleles import recoded
from gwas2stage.results.schema import numbers, repeated, row_group, words
from gwas2stage.results.tables.variants import CIS_FIELDS, DECIDING, VariantScheme, frequency_bins, strongest
from gwas2stage.results.tally import OpenTally
from gwas2stage.stats.single import single_tests
from gwas2stage.stats.tails import p_value
from gwas2stage.study.fitting import Models
from gwas2stage.threads import lazy

_RECORDS = ("chromosome", "base_pair_location", "id", "effect_allele", "other_allele")
_FEW_VALUES = ("chromosome", "effect_allele", "other_allele")
_P_VALUES = {"wald": "p_value", "score": "score_p_value"}
_P_VALUES |= {"interaction": "interaction_p_value", "joint": "joint_p_value"}
Rows = Ints | slice


@dataclass
class _Passing:
    """These are a trait's variants that pass the filters, as all of its approaches need them."""

    rows: Rows
    strata: Ints
    runs: list[tuple[slice, Models]]  # Among `rows`. There is at least one.
    columns: dict[str, pa.Array] | None = None  # The descriptions of all of them, once they are needed.


def _among(rows: Rows, chosen: Ints) -> Ints:
    return chosen if isinstance(rows, slice) else rows[chosen]


class VariantChunk:
    """This scores some consecutive variants for the traits of a pass, and then gives their rows."""

    def __init__(self, work: TraitPass, records: pa.Table) -> None:
        self._work, self._records, self.size = work, records, len(records)
        self._locators, self._unreadable = to_numpy(records["locator"]), to_numpy(records["unreadable"])
        self._treatments = work.blocks.treatment_codes(*work.blocks.source.genome.classify(records))
        self._runs = self._runs_of(slice(None))
        self._cis = work.windows.inside(work.traits, records) if work.windows else None
        self._traits: dict[int, TraitScores] = {}  # By their place in the pass, as are the next three.
        self._extremes: dict[int, list[Extremes]] = {}
        self._passing: dict[int, _Passing] = {}
        self._locks = [threading.Lock() for _ in work.traits]
        self._warnings: list[Counter[str]] = []

    def _runs_of(self, rows: Rows) -> list[tuple[slice, Models]]:
        slices = self._work.blocks.slices(self._treatments[rows], self.size)
        return [(run, alike.models) for run, alike in slices] or [(slice(0), self._work.blocks.models)]

    def _near(self, rows: slice) -> list[int]:
        """Return the traits that have some of these variants in cis."""
        return [] if self._cis is None else np.flatnonzero(self._cis[:, rows].any(axis=1)).tolist()

    def _tested_traits(self, rows: slice) -> list[int]:
        return self._near(rows) if self._work.cis_only else list(range(len(self._work.traits)))

    def tasks(self) -> list[Callable[[], int]]:
        work = self._work
        for index in self._tested_traits(slice(None)):
            self._traits[index] = TraitScores(self.size, len(work.approaches), work.options)
        return [partial(self._compute, *block) for block in work.blocks.slices(self._treatments)]

    def _compute(self, rows: slice, treatment: Treatment) -> int:
        work, traits = self._work, self._tested_traits(rows)
        block, haploids = work.blocks.read(self._locators[rows], treatment)
        coded = recoded(block, work.options.genetic_model)
        for index, found in work.scores(treatment.models, traits, coded, bool(self._near(rows))):
            trait = self._traits[index]
            counted = (
                found.moments if coded is block else work.counter(treatment.models[index]).moments(block)
            )
            trait.fill(rows, found, counted, haploids[index], self._unreadable[rows], work.filters)
            if work.cis_only and self._cis is not None:
                trait.statuses[rows][~self._cis[index, rows]] = FILTERED
        self._draw(rows, treatment.models, coded)
        self._warnings.append(haploid_warnings(haploids if work.warns else ()))
        return len(block)

    def _draw(self, rows: slice, models: Models, block: Block) -> None:
        """Note the extremes of the null draws among each trait's cis tests."""
        for draws, traits in self._work.draws(models, self._near(rows)):
            assert self._cis is not None
            tested = self._cis[traits, rows] & [self._traits[index].statuses[rows] == OK for index in traits]
            for index, found in zip(traits, draws.extremes(block, tested), strict=True):
                self._extremes.setdefault(index, []).append(found)

    def counts(self) -> Counter[str]:
        return sum(self._warnings, Counter())

    def _passing_of(self, index: int) -> _Passing:
        with self._locks[index]:
            if index not in self._passing:
                rows = self._traits[index].passing()
                strata = frequency_bins(self._traits[index].descriptions["effect_allele_frequency"][rows])
                runs = self._runs if isinstance(rows, slice) else self._runs_of(rows)
                self._passing[index] = _Passing(rows, strata, runs)
            return self._passing[index]

    def _tests(self, index: int, fit: int, passing: _Passing) -> dict[str, Floats]:
        sums, found = self._traits[index].sums[:, fit], []
        sums = sums if isinstance(passing.rows, slice) else sums.take(passing.rows, axis=1)
        for run, models in passing.runs:
            null = models[index].fits[self._work.approaches[fit]]
            found.append(
                single_tests(sums[:, run], null.outcome_squares, null.residual_df, self._work.normal)
            )
        if len(found) == 1:
            return found[0]
        return {name: np.concatenate([run[name] for run in found]) for name in found[0]}

    @lazy
    def _record_columns(self) -> dict[str, pa.Array]:
        columns = {name: self._records[name].combine_chunks() for name in _RECORDS}
        return columns | {name: columns[name].dictionary_encode() for name in _FEW_VALUES}

    def _describe(self, index: int, rows: Rows) -> dict[str, pa.Array]:
        """Return the columns that are the same for all of a trait's approaches."""
        trait, blocks, columns = self._traits[index], self._work.blocks, dict(self._record_columns)
        statuses, (samples, missing) = trait.statuses[rows], trait.counts[:, rows]
        if not isinstance(rows, slice):
            places = to_arrow(rows)
            columns = {name: column.take(places) for name, column in columns.items()}
        columns |= {name: numbers(values[rows]) for name, values in trait.descriptions.items()}
        if not blocks.source.has_dosages:
            columns["info"] = pa.nulls(len(statuses), pa.float64())
        columns |= {
            "n": to_arrow(samples),
            "n_missing": to_arrow(missing),
            "status": words(statuses, STATUSES),
        }
        return columns | {"trait": repeated(blocks.models[index].trait, len(statuses))}

    def _rows(self, index: int, fit: int, tests: dict[str, Floats], chosen: Bools | None) -> pa.Table:
        """Return the rows of the `chosen` among a trait's passing variants, or of them all."""
        passing = self._passing[index]
        if chosen is None:
            with self._locks[index]:
                columns = passing.columns = passing.columns or self._describe(index, passing.rows)
        else:
            places = np.flatnonzero(chosen)
            columns = self._describe(index, _among(passing.rows, places))
            tests = {name: values[places] for name, values in tests.items()}
        statistics = {DECIDING.get(name, name): values for name, values in tests.items() if name != "score"}
        statistics |= {column: p_value(tests[name]) for name, column in _P_VALUES.items() if name in tests}
        columns = columns | {name: numbers(values) for name, values in statistics.items()}
        columns["approach"] = repeated(self._work.approaches[fit], len(tests["wald"]))
        return row_group(self._work.schema, columns)

    def _lead(self, index: int, wald: Floats, cis: Bools) -> tuple[Bools, list[pa.Array]]:
        """Return which variant leads a trait's cis tests here, and the `CIS_FIELDS` that go with it."""
        tested, lead = cis & ~np.isnan(wald), np.zeros(len(wald), bool)
        lead[np.argmax(np.where(tested, wald, -1))] = tested.any()
        maxima, unlinked = zip(*self._extremes[index], strict=True)
        counts = (to_arrow(np.array([count])) for count in (np.count_nonzero(tested), sum(unlinked)))
        largest = np.max(maxima, axis=0)
        return lead, [
            *counts,
            pa.ListArray.from_arrays(to_arrow(np.array([0, len(largest)], np.int32)), to_arrow(largest)),
        ]

    def table(self, group: int, tally: OpenTally) -> pa.Table | None:
        """Tally every test, and build only the rows that are written or that the tally keeps."""
        work, (index, fit) = self._work, divmod(group - self._work.first_group, len(self._work.approaches))
        if index not in self._traits or not len((passing := self._passing_of(index)).strata):
            return None
        tests, minor_count = self._tests(index, fit, passing), self._traits[index].carriers[passing.rows]
        hits = cast(VariantScheme, tally.scheme).count_tests(
            tests, passing.strata, minor_count, tally.histograms
        )
        cis = None if self._cis is None else self._cis[index][passing.rows]
        if hits.any():
            rows = self._rows(index, fit, tests, hits)
            blanks = [pa.nulls(len(rows), field.type) for field in CIS_FIELDS if cis is not None]
            tally.keep([*rows.columns, *blanks])
        if cis is not None and cis.any():
            lead, extras = self._lead(index, tests["wald"], cis)
            if lead.any():
                tally.keep([*self._rows(index, fit, tests, lead).columns, *extras])
        if work.options.max_p is None:
            return self._rows(index, fit, tests, None)
        written = strongest(tests) >= -np.log10(work.options.max_p)
        written = written if cis is None else written | cis
        return self._rows(index, fit, tests, written) if written.any() else None
