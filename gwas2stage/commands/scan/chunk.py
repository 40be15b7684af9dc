"""A chunk of a scan: genotypes to scores block by block, then scores to rows."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Ints, to_arrow, to_numpy
from gwas2stage.commands.scan.traits import DESCRIPTIONS, OK, STATUSES, TraitScores
from gwas2stage.engine.blocks import Blocks, Treatment, haploid_warnings
from gwas2stage.engine.request import Request
from gwas2stage.options.run import TestOptions
from gwas2stage.results.schema import numbers, repeated, row_group, words
from gwas2stage.results.tables.variants import SCHEMA
from gwas2stage.scores.scorer import Scorer
from gwas2stage.stats.single import single_tests
from gwas2stage.study.fitting import Models

_RECORDS = ("chromosome", "base_pair_location", "id", "effect_allele", "other_allele")
_SCORERS_KEPT = 3  # The autosomes', X's and Y's, since a file need not be sorted.


class Scorers:
    """A scorer for each list of null models, built when a block first needs it."""

    def __init__(self, blocks: Blocks) -> None:
        self._lists = list(dict.fromkeys(treatment.models for treatment in blocks.treatments))
        self._build = lru_cache(_SCORERS_KEPT)(partial(Scorer, blocks.kernel, len(blocks.source.samples)))
        self._lock = threading.Lock()

    def of(self, models: Models) -> Scorer:
        with self._lock:
            return self._build(models)

    def working_bytes(self, variants: int, threads: int) -> int:
        return sum(self.of(models).working_bytes(variants, threads) for models in self._lists[:_SCORERS_KEPT])


@dataclass(frozen=True)
class _TraitRows:
    """What all of a trait's approaches have in common."""

    kept: Ints | slice
    tested: Bools | None  # None if all are.
    runs: list[tuple[slice, Models]]  # There is at least one.
    columns: dict[str, pa.Array]


class VariantChunk:
    """This scores some consecutive variants, and then gives their rows."""

    def __init__(self, request: Request, blocks: Blocks, scorers: Scorers, records: pa.Table) -> None:
        self._request, self._blocks, self._scorers, self.size = request, blocks, scorers, len(records)
        self._locators, self._unreadable = to_numpy(records["locator"]), to_numpy(records["unreadable"])
        self._treatments = blocks.treatment_codes(*blocks.source.genome.classify(records))
        columns = {name: records[name].combine_chunks() for name in _RECORDS}
        for name in ("chromosome", "effect_allele", "other_allele"):
            columns[name] = columns[name].dictionary_encode()
        self._records = columns
        self._traits: list[TraitScores] = []
        self._rows: dict[int, _TraitRows] = {}
        self._locks = [threading.Lock() for _ in blocks.study.models]
        self._warnings: list[Counter[str]] = []

    def tasks(self) -> list[Callable[[], int]]:
        blocks = self._blocks
        self._traits = [TraitScores(self.size, len(model.fits)) for model in blocks.study.models]
        return [
            partial(self._compute, rows, treatment) for rows, treatment in blocks.slices(self._treatments)
        ]

    def _compute(self, rows: slice, treatment: Treatment) -> int:
        block, haploids = self._blocks.read(self._locators[rows], treatment)
        scores = self._scorers.of(treatment.models)(block)
        for trait, found, haploid in zip(self._traits, scores, haploids, strict=True):
            trait.fill(rows.start, found, haploid, self._unreadable[rows], self._request.quality)
        self._warnings.append(haploid_warnings(haploids))
        return len(block)

    def counts(self) -> Counter[str]:
        return sum(self._warnings, Counter())

    def _describe(self, index: int) -> _TraitRows:
        trait, blocks, columns = self._traits[index], self._blocks, dict(self._records)
        kept = trait.kept()
        statuses, (samples, missing) = trait.statuses[kept], trait.counts[:, kept]
        if not isinstance(kept, slice):
            columns = {name: column.take(to_arrow(kept)) for name, column in columns.items()}
        columns |= dict(zip(DESCRIPTIONS, map(numbers, trait.descriptions[:, kept]), strict=True))
        if not blocks.source.has_dosages:
            columns["info"] = pa.nulls(len(statuses), pa.float64())
        columns |= {
            "n": to_arrow(samples),
            "n_missing": to_arrow(missing),
            "status": words(statuses, STATUSES),
        }
        columns["trait"] = repeated(blocks.study.models[index].trait, len(statuses))
        runs = [(rows, alike.models) for rows, alike in blocks.slices(self._treatments[kept], self.size)]
        runs = runs or [(slice(0), blocks.study.models)]
        return _TraitRows(kept, None if (tested := statuses == OK).all() else tested, runs, columns)

    def table(self, group: int) -> pa.Table:
        index, row = divmod(group, len(approaches := list(self._blocks.study.models[0].fits)))
        approach, normal = approaches[row], self._request.options(TestOptions).wald_reference == "normal"
        with self._locks[index]:
            shared = self._rows[index] = self._rows.get(index) or self._describe(index)
        scores, variances = (sums[row][shared.kept] for sums in self._traits[index].sums)
        found = []
        for rows, models in shared.runs:
            fit = models[index].fits[approach]
            found.append(
                single_tests(scores[rows], variances[rows], fit.outcome_squares, fit.residual_df, normal)
            )
        statistics = (
            found[0] if len(found) == 1 else {n: np.concatenate([run[n] for run in found]) for n in found[0]}
        )
        columns = {name: to_arrow(values, shared.tested) for name, values in statistics.items()}
        return row_group(SCHEMA, shared.columns | columns | {"approach": repeated(approach, len(scores))})
