"""The tallies of a gene-based run, and the tables of its genes that are drawn from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Ints, texts, to_arrow, to_numpy
from gwas2stage.record import RunRecord
from gwas2stage.results.schema import COUNT, NUMBER, TEXT
from gwas2stage.results.tables.sets import SetScheme, bonferroni_strength, set_schema
from gwas2stage.results.tally import Tally
from gwas2stage.stats.inflation import Histograms, lambda_gc

GENES, GENE_VARIANTS = "genes.tsv", "gene_variants.tsv"
GENE = "gene"  # The test that combines all of a gene's rows.
VARIANT = pa.struct(
    {"id": TEXT, "chromosome": TEXT, "base_pair_location": COUNT}
    | dict.fromkeys(["effect_allele", "other_allele", "annotation"], TEXT)
    | dict.fromkeys(["minor_allele_count", "minor_allele_frequency", "beta", "standard_error"], NUMBER)
    | dict.fromkeys(
        ["p_value", "neg_log_10_p_value", "p_value_without", "neg_log_10_p_value_without"], NUMBER
    )
)
_NAMING = ["trait", "approach", "set"]


def candidate_schema(written: pa.Schema) -> pa.Schema:
    """Only a gene's best row has a `best_test`. It lists the gene's `variants` if it may be significant."""
    return written.append(pa.field("best_test", TEXT)).append(pa.field("variants", pa.list_(VARIANT)))


@dataclass(frozen=True)
class GeneTally(Tally):
    """This also has one trait and approach's rows of genes.tsv and gene_variants.tsv."""

    genes: pa.Table
    variants: pa.Table


class GeneScheme(SetScheme):
    """The strata are the masks, with cut-offs and domains pooled. Hits are judged on genes.

    The last test is the genes' own, which is counted in the first stratum.
    """

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record)
        self.masks = list(record.conventions["masks"])
        self.schema, self.strata = set_schema(self.tests, by_gene=True), len(self.masks)
        self.tests = (*self.tests, GENE)

    @property
    def candidate_schema(self) -> pa.Schema:
        return candidate_schema(self.schema)

    @property
    def files(self) -> list[str]:
        return [*super().files, GENES, GENE_VARIANTS]

    def digests(self, record: RunRecord, tallies: Sequence[Tally]) -> dict[str, pa.Table]:
        own = [tally for tally in tallies if isinstance(tally, GeneTally)]
        return {
            GENES: pa.concat_tables(tally.genes for tally in own),
            GENE_VARIANTS: pa.concat_tables(tally.variants for tally in own),
        }

    def console_labels(self, row: dict[str, Any]) -> dict[str, str] | None:
        return {"genes": f"{row['n_tested']:,}"} if row["test"] == GENE else None

    def strata_of(self, table: pa.Table) -> Ints:
        return to_numpy(pc.index_in(table["mask"].cast(TEXT), texts(self.masks))).astype(np.int64)

    def count(self, table: pa.Table, histograms: Histograms) -> Bools:
        strata, (*tests, genes) = self.strata_of(table), self._neg_log10(table)
        for test, neg_log10 in enumerate(tests):
            histograms.add_tests(strata + test * self.strata, neg_log10)
        is_best = to_numpy(table["best_test"].is_valid())
        histograms.add_tests(np.full(is_best.sum(), len(tests) * self.strata), genes[is_best])
        return is_best

    def conclude(self, totals: Ints, candidates: pa.Table) -> Tally:
        histograms, neg_log10 = self.histograms(totals), to_numpy(candidates["gene_neg_log_10_p_value"])
        significant = neg_log10 > bonferroni_strength(np.array(len(candidates)))

        def summary(test: int, mask: int, name: str | None, hits: int | None) -> dict[str, Any]:
            counts = histograms[test, mask]
            tested = {"test": self.tests[test], "n_tested": int(counts.sum()), "lambda_gc": lambda_gc(counts)}
            return tested | {"mask": name, "n_hits": hits}

        rows = [summary(-1, 0, None, int(significant.sum()))]
        for mask, name in enumerate(self.masks):
            rows += [summary(test, mask, name, None) for test in range(len(self.tests) - 1)]
        genes = {name: candidates[name] for name in (*_NAMING, "chromosome", "start", "end", "n")}
        genes |= {name: candidates[f"gene_{name}"] for name in ("p_value", "neg_log_10_p_value")}
        genes |= {"significant": to_arrow(significant)}
        genes |= {f"best_{name}": candidates[name] for name in ("mask", "domain", "max_maf")}
        genes |= {name: candidates[name] for name in ("best_test", "n_variants", "minor_allele_count")}
        hits = candidates.filter(to_arrow(significant))
        lists = pa.concat_arrays([pa.nulls(0, pa.list_(VARIANT)), *hits["variants"].chunks])
        variants = hits.select(_NAMING).take(lists.value_parent_indices())
        for field, column in zip(VARIANT, lists.flatten().flatten(), strict=True):
            variants = variants.append_column(field, column)
        hits = hits.select(self.schema.names)
        return GeneTally(rows, hits, neg_log10[significant], pa.table(genes), variants)
