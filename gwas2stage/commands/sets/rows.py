"""The rows of the set table: each set's variants under each mask and cut-off, and their tests."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gwas2stage.approaches import SET_TESTS
from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.commands.sets.options import SetOptions
from gwas2stage.commands.sets.reader import Qualifying, within_cut_offs
from gwas2stage.models.design import Design
from gwas2stage.models.regression import Fit
from gwas2stage.scores.carriers import CarrierScores, Members
from gwas2stage.stats.sets import SetTests, cauchy, score_tests

# A row's set, domain, mask and cut-off are places in their lists. The whole gene has the domain -1.
ROW = np.dtype(
    [(name, np.int64) for name in ("set", "domain", "mask", "cut_off", "n", "n_variants")]
    + [("minor_allele_count", float)]
)
_MEMBERS_AT_ONCE = 2048  # Over all the copies of a gene that each lack a variant.
# Variants are left out in turn, from the strongest down, up to this many. A large gene's tests are slow.
_MOST_LEFT_OUT, _LARGE_GENE, _MOST_LEFT_OUT_OF_LARGE = 200, 1000, 10


class Rows(NamedTuple):
    """These are some rows of one trait, in order of their sets."""

    labels: np.ndarray  # (rows,) of ROW
    statistics: dict[str, Floats]  # (fits, rows), by the table's column

    @classmethod
    def joined(cls, pieces: Sequence["Rows"], tests: Sequence[str], fits: int) -> "Rows":
        names = [f"{test}_{name}" for test in tests for name in (*SET_TESTS[test], "neg_log_10_p_value")]
        return cls(
            np.concatenate([np.empty(0, ROW), *(piece.labels for piece in pieces)]),
            {
                name: np.hstack([np.empty((fits, 0)), *(piece.statistics[name] for piece in pieces)])
                for name in names
            },
        )

    @property
    def starts(self) -> Ints:
        """Each set's first row, and then the end."""
        return np.append(np.flatnonzero(np.diff(self.labels["set"], prepend=-1)), len(self.labels))

    def neg_log10(self, fit: int) -> Floats:
        """Return the -log10 p of one fit, as (rows, tests)."""
        tests = [
            values[fit] for name, values in self.statistics.items() if name.endswith("neg_log_10_p_value")
        ]
        return np.column_stack(tests)

    def by_gene(self, fit: int) -> Floats:
        """Combine all the p-values of each set's rows, with equal weights, into one -log10 p."""
        tests = self.neg_log10(fit)
        return cauchy(tests.ravel(), self.starts * tests.shape[1])


class GeneVariants(NamedTuple):
    """These are the variants in any row of one gene, under one fit. Every array is (variants,)."""

    members: np.ndarray  # Of MEMBER.
    effect_is_major: Bools
    statistics: dict[str, Floats]


class Tester:
    """This makes and tests the rows of sets whose variants have been read for one trait."""

    def __init__(
        self,
        options: SetOptions,
        in_masks: Bools,
        least_count: float,
        design: Design,
        fits: Sequence[Fit],
        read: Qualifying,
    ) -> None:
        """`in_masks` is (categories, masks). A row needs `least_count` minor alleles in all."""
        self._options, self._in_masks, self._least_count, self._read = options, in_masks, least_count, read
        self._found = CarrierScores.of(design, fits, read.calls)
        self._in_cut_offs = within_cut_offs(options.max_maf, read.counts, read.frequencies)
        self._in_cut_offs[self._found.is_collinear()] = False

    def _present(self, members: np.ndarray) -> np.ndarray:
        """Keep the members that were read, in order, and make each `variant` its place among those."""
        places = np.minimum(
            np.searchsorted(self._read.variants, members["variant"]), len(self._read.variants) - 1
        )
        kept = np.flatnonzero(self._read.variants[places] == members["variant"])
        kept = kept[np.lexsort((places[kept], members["set"][kept]))]
        members = members[kept]
        members["variant"] = places[kept]
        return members

    def _arrange(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels of the rows that have enough minor alleles, and their members in turn."""
        in_domains = members[members["domain"] >= 0]
        members = np.concatenate([members, in_domains])
        members["domain"][: len(members) - len(in_domains)] = -1
        in_masks, in_cut_offs = self._in_masks[members["category"]], self._in_cut_offs[members["variant"]]
        chosen, masks, cut_offs = np.nonzero(in_masks[:, :, None] & in_cut_offs[:, None])
        keys = np.array([members["set"][chosen], members["domain"][chosen], masks, cut_offs])
        order = np.lexsort(keys[::-1])
        keys, members = keys[:, order], members.take(chosen[order])
        firsts = np.flatnonzero(np.diff(keys, prepend=-2).any(axis=0))
        labels = np.empty(len(firsts), ROW)
        labels["set"], labels["domain"], labels["mask"], labels["cut_off"] = keys[:, firsts]
        labels["n"], labels["n_variants"] = len(self._found.design.rows), np.diff(firsts, append=len(members))
        labels["minor_allele_count"] = np.add.reduceat(self._read.counts[members["variant"]], firsts)
        enough = labels["minor_allele_count"] >= self._least_count * (1 - 1e-12)
        return labels[enough], members.compress(np.repeat(enough, labels["n_variants"]))

    def _test(self, members: np.ndarray) -> Rows | None:
        labels, members = self._arrange(members)
        if not len(labels):
            return None
        # Rows with the same variants and weights are tested once.
        variants, weights, sizes = members["variant"], members["weight"], labels["n_variants"]
        seen: dict[bytes, int] = {}
        spans = enumerate(pairwise([0, *np.cumsum(sizes).tolist()]))
        firsts = [
            seen.setdefault(variants[a:b].tobytes() + weights[a:b].tobytes(), row) for row, (a, b) in spans
        ]
        is_new = np.arange(len(labels)) == firsts
        kept = np.repeat(is_new, sizes)
        sets = Members(np.append(0, np.cumsum(sizes[is_new])), variants[kept], weights[kept])
        is_ultra_rare = self._read.counts[sets.variants] <= self._options.ultra_rare_count * (1 + 1e-12)
        tests = SetTests(
            self._found, self._read.frequencies, sets, is_ultra_rare, self._options.weights == "flat"
        )
        places = (np.cumsum(is_new) - 1)[firsts]
        return Rows(
            labels, {name: values[:, places] for name, values in tests.columns(self._options.tests).items()}
        )

    def rows(self, members: np.ndarray) -> Rows | None:
        """Test the sets of these MEMBERs. Return None if they have no row."""
        return self._test(self._present(members))

    def gene_variants(self, members: np.ndarray) -> GeneVariants:
        """Test each variant of one gene, and the gene without it, under the tester's only fit."""
        members, found, read = self._present(members), self._found, self._read
        used = members[np.isin(members["variant"], self._arrange(members)[1]["variant"])]
        places, dispersion = used["variant"].copy(), np.array(found.fits[0].dispersion)
        beta, error, neg_log10 = score_tests(found.scores[0, places], found.variances(places)[0], dispersion)
        most = _MOST_LEFT_OUT if len(used) <= _LARGE_GENE else _MOST_LEFT_OUT_OF_LARGE
        strongest, step = np.argsort(-neg_log10, kind="stable")[:most], max(_MEMBERS_AT_ONCE // len(used), 1)
        without = np.full(len(used), np.nan)
        for left_out in np.split(strongest, range(step, len(strongest), step)):
            copies, others = np.nonzero(left_out[:, None] != np.arange(len(used)))
            lacking = used[others]
            lacking["set"] = copies
            if (rows := self._test(lacking)) is not None:
                without[left_out[np.unique(rows.labels["set"])]] = rows.by_gene(0)
        statistics = {
            "minor_allele_count": read.counts[places],
            "minor_allele_frequency": read.frequencies[places],
            "beta": beta,
            "standard_error": error,
            "neg_log_10_p_value": neg_log10,
            "neg_log_10_p_value_without": without,
        }
        used["variant"] = read.variants[places]
        return GeneVariants(used, read.effect_is_major[places], statistics)
