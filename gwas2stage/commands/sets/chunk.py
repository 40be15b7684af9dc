"""A chunk of a set run: neighbouring sets are read and tested together."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Floats, Ints, texts, to_arrow
from gwas2stage.commands.sets.annotations import Definitions
from gwas2stage.commands.sets.layout import SetLayout
from gwas2stage.commands.sets.options import SetOptions
from gwas2stage.commands.sets.reader import SetReader
from gwas2stage.commands.sets.rows import Rows, Tester
from gwas2stage.errors import InputError
from gwas2stage.resources import allowed_memory, format_bytes
from gwas2stage.results.schema import numbers, repeated, row_group, words
from gwas2stage.results.tables.genes import VARIANT, candidate_schema
from gwas2stage.results.tables.sets import EMPTY_SETS, PARTLY_EMPTY_SETS, bonferroni_strength, set_schema
from gwas2stage.results.tally import OpenTally
from gwas2stage.stats.sets import cauchy_of_tests
from gwas2stage.stats.tails import p_value
from gwas2stage.study.fitting import Models

STATUSES = ("ok", "burden_collinear", "carrier_collinear")
TASK_CARRIERS = 10_000_000  # A thread holds no more at once, unless one set has more for one trait.
_CARRIER_BYTES, _INDEXABLE_CARRIERS = 64, 2**29
_TASK_VARIANTS = 1024


def _number_columns(statistics: Mapping[str, Floats]) -> dict[str, pa.Array]:
    """Each -log10 p gets its p-value beside it."""
    twins = {
        name.replace("neg_log_10_", ""): p_value(values)
        for name, values in statistics.items()
        if "neg_log" in name
    }
    return {name: numbers(values) for name, values in (twins | dict(statistics)).items()}


class SetChunk:
    """This holds consecutive sets, and their rows for every trait and approach."""

    def __init__(
        self,
        reader: SetReader,
        layout: SetLayout,
        definitions: Definitions,
        options: SetOptions,
        least_count: float,
        sets: range,
    ) -> None:
        """A row needs `least_count` minor alleles in all."""
        self._reader, self._layout, self._definitions, self._options = reader, layout, definitions, options
        self._sets, self.size, self._study = sets, len(sets), reader.blocks.study
        self._tester = partial(Tester, options, layout.in_masks, least_count)
        self._descriptions, self._groups = layout.columns(sets.start, sets.stop), self._study.groups
        self._rows: list[dict[int, Rows]] = [{} for _ in self._study.models]  # By trait, and first set.
        self._warnings: list[Counter[str]] = []
        self._most_carriers = min(allowed_memory() // _CARRIER_BYTES, _INDEXABLE_CARRIERS)

    def _neighbours(self) -> Iterator[tuple[range, Models]]:
        """Yield runs of sets with one null model. Where it can, a run ends where no set spans the cut."""
        first, held, reach, models = self._sets.start, 0, -1, self._study.models
        for index in self._sets:
            variants = self._layout.variants(index)
            own = self._reader.models_for(variants)
            fresh = int((variants > reach).sum())
            wanted = _TASK_VARIANTS * (1 if fresh == len(variants) else 4)
            if index > first and (
                own != models or (fresh and held >= wanted) or index - first >= _TASK_VARIANTS
            ):
                yield range(first, index), models
                first, held, reach, fresh = index, 0, -1, len(variants)
            held, reach, models = held + fresh, max(reach, variants.max()), own
        if self.size:
            yield range(first, self._sets.stop), models

    def tasks(self) -> list[Callable[[], int]]:
        return [partial(self._run, sets, models) for sets, models in self._neighbours()]

    def _run(self, sets: range, models: Models) -> int:
        self._warnings.append(self._compute(sets, models, range(len(models))))
        return len(sets)

    def _compute(self, sets: range, models: Models, traits: range) -> Counter[str]:
        members, is_alone = self._layout.members(sets), len(sets) == len(traits) == 1
        most = self._most_carriers if is_alone else TASK_CARRIERS
        found, warnings = self._reader.read(np.unique(members["variant"]), models, traits, most)
        if found is not None:
            for trait, read in zip(traits, found, strict=True):
                design, fits = models[trait].design, list(models[trait].fits.values())
                if (
                    len(read.variants)
                    and (rows := self._tester(design, fits, read).rows(members)) is not None
                ):
                    self._rows[trait][sets.start] = rows
        elif is_alone:
            name = self._descriptions["set"][sets.start - self._sets.start].as_py()
            raise InputError(
                f"the set {name!r} has over {most:,} calls that are missing or have a minor allele, which"
                f" would take over {format_bytes(most * _CARRIER_BYTES)}: lower --max-maf or --geno"
            )
        else:  # Halve the traits first, and then the sets.
            halved = traits if len(traits) > 1 else sets
            for half in (halved[: len(halved) // 2], halved[len(halved) // 2 :]):
                self._compute(*((sets, models, half) if len(traits) > 1 else (half, models, traits)))
        return warnings

    def counts(self) -> Counter[str]:
        lacking = np.ones((len(self._rows), self.size), bool)
        for own, pieces in zip(lacking, self._rows, strict=True):
            for rows in pieces.values():
                own[rows.labels["set"] - self._sets.start] = False
        empty = int(lacking.all(axis=0).sum())
        unlisted = {EMPTY_SETS: empty, PARTLY_EMPTY_SETS: int(lacking.any(axis=0).sum()) - empty}
        return sum(self._warnings, Counter()) + Counter(unlisted)

    def _gene_variants(self, index: int, trait: int, approach: str) -> pa.Array:
        """Read a gene again, and describe each of its variants."""
        variants = self._layout.variants(index)
        models = self._reader.models_for(variants)
        found, _ = self._reader.read(np.sort(variants), models, [trait], self._most_carriers)
        assert found
        tester = self._tester(models[trait].design, [models[trait].fits[approach]], found[0])
        members, is_major, statistics = tester.gene_variants(self._layout.members(range(index, index + 1)))
        records, swapped = self._layout.sites.records(members["variant"]), to_arrow(is_major)
        effect, other = records["effect_allele"], records["other_allele"]
        columns = records | _number_columns(statistics)
        columns["effect_allele"] = pc.if_else(swapped, other, effect)
        columns["other_allele"] = pc.if_else(swapped, effect, other)
        columns["annotation"] = texts(self._definitions.categories).take(to_arrow(members["category"]))
        return pa.StructArray.from_arrays([columns[field.name] for field in VARIANT], fields=list(VARIANT))

    def _gene_columns(self, rows: Rows, trait: int, fit: int, approach: str) -> dict[str, pa.Array]:
        """Return the columns that only a gene-based run has. A gene's best row stands for it in the tally."""
        labels, starts, tests, genes = rows.labels, rows.starts, rows.neg_log10(fit), rows.by_gene(fit)
        combined = np.nan_to_num(cauchy_of_tests(list(tests.T)))
        best, is_best = np.lexsort((-combined, labels["set"]))[starts[:-1]], np.zeros(len(labels), bool)
        is_best[best[~np.isnan(genes)]] = True
        # The threshold of these genes alone: that of the whole run can only be stricter.
        strong = best[genes > bonferroni_strength(is_best.sum())]
        described = [self._gene_variants(index, trait, approach) for index in labels["set"][strong].tolist()]
        lengths: Ints = np.zeros(len(labels) + 1, np.int32)
        lengths[strong + 1] = list(map(len, described))
        # Tests that differ only by rounding, as those of one variant do, go by their order.
        best_tests = np.nan_to_num(tests * (1 - 1e-6 * np.arange(tests.shape[1]))).argmax(axis=1)
        return _number_columns({"gene_neg_log_10_p_value": np.repeat(genes, np.diff(starts))}) | {
            "mask": words(labels["mask"], list(self._definitions.masks)),
            "domain": texts(self._definitions.domains).take(
                to_arrow(labels["domain"], labels["domain"] >= 0)
            ),
            "max_maf": words(labels["cut_off"], self._options.max_maf),
            "best_test": texts(self._options.tests).take(to_arrow(best_tests, is_best)),
            "variants": pa.ListArray.from_arrays(
                to_arrow(np.cumsum(lengths, dtype=np.int32)),
                pa.concat_arrays([pa.nulls(0, VARIANT), *described]),
            ),
        }

    def table(self, group: int, tally: OpenTally) -> pa.Table:
        trait, fit, approach = self._groups[group]
        model, pieces, options = self._study.models[trait], self._rows[trait], self._options
        rows = Rows.joined([pieces[first] for first in sorted(pieces)], options.tests, len(model.fits))
        statistics, count = {name: values[fit] for name, values in rows.statistics.items()}, len(rows.labels)
        status = np.zeros(count, np.int32)
        for test in ("carrier", "burden"):
            if test in options.tests:
                status[np.isnan(statistics[f"{test}_beta"])] = STATUSES.index(f"{test}_collinear")
        places = to_arrow(rows.labels["set"] - self._sets.start)
        columns = {name: column.take(places) for name, column in self._descriptions.items()}
        columns |= {name: to_arrow(rows.labels[name]) for name in ("n", "n_variants", "minor_allele_count")}
        columns |= {"trait": repeated(model.trait, count), "approach": repeated(approach, count)}
        columns |= _number_columns(statistics) | {"status": words(status, STATUSES)}
        schema = set_schema(options.tests, options.by_gene)
        if options.by_gene:
            columns |= self._gene_columns(rows, trait, fit, approach)
        tally.add(table := row_group(candidate_schema(schema) if options.by_gene else schema, columns))
        return table.select(schema.names)
