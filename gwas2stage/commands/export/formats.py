"""The rows of each export format."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, texts, to_arrow, to_numpy
from gwas2stage.genome import HUMAN, UNPLACED, Genome, encode_chromosomes

# LDSC reads a smaller p-value as 0 and drops the row. So does METAL, where its long double is a double.
SMALLEST_P = 1e-300
_SSF_PAST_AUTOSOMES = {"X": 1, "XY": 1, "Y": 2, "MT": 3}
_SSF_LEAST_ROWS = 100_000
_INTERACTION = {  # With their labels for METAL.
    "interaction_beta": "INT_EFFECT",
    "interaction_standard_error": "INT_STDERR",
    "interaction_p_value": "INT_PVALUE",
    "interaction_neg_log_10_p_value": "INT_NEG_LOG10_P",
    "joint_p_value": "JOINT_PVALUE",
    "joint_neg_log_10_p_value": "JOINT_NEG_LOG10_P",
}
_COLON, _UNKNOWN, _SSF_MISSING = texts([":", "0", "#NA"])


def _matches(column: pa.ChunkedArray, pattern: str) -> Bools:
    return to_numpy(pc.match_substring_regex(column, pattern), null=0)


def _one_word(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A BGEN file's names may be empty or hold blanks, and either would shift the columns after them."""
    if not (unusable := _matches(column, r"^$|\s")).any():
        return column
    return pc.if_else(to_arrow(unusable), _UNKNOWN, column)


def _observed_calls(table: pa.Table) -> pa.ChunkedArray:
    return pc.subtract(table["n"], table["n_missing"])


def _call_rate(table: pa.Table) -> pa.Array:
    return to_arrow(to_numpy(_observed_calls(table)) / to_numpy(table["n"]))


class Tsv:
    """This format has every row and column. The other formats choose among them."""

    def __init__(self, genome: Genome = HUMAN, with_info: bool = False) -> None:
        self._genome, self._with_info = genome, with_info
        self.left_out: Counter[str] = Counter()

    def convert(self, table: pa.Table) -> pa.Table:
        return (
            table.append_column("call_rate", _call_rate(table))
            if "n_missing" in table.column_names
            else table
        )

    def warnings(self, rows: int) -> list[str]:
        """What to tell the user, once all `rows` are converted."""
        return []

    def _quality(self, table: pa.Table, info: str, minor_count: str, call_rate: str) -> dict[str, pa.Array]:
        """The columns by which a consortium filters variants, under a format's names for them."""
        columns = {minor_count: table["minor_allele_count"], call_rate: _call_rate(table)}
        # LDSC would drop every row for an INFO column with no values.
        return {info: table["info"]} | columns if self._with_info else columns

    def _tested(self, table: pa.Table) -> pa.Table:
        self.left_out.update(table["status"].filter(table["beta"].is_null()).to_pylist())
        return table.filter(table["beta"].is_valid()) if table["beta"].null_count else table


class _ByMarker(Tsv):
    """For tools that match rows by name, split lines at any blank, and drop a p-value of 0."""

    exact_statistic: str

    def __init__(self, genome: Genome = HUMAN, with_info: bool = False) -> None:
        super().__init__(genome, with_info)
        self._renamed = self._raised = 0

    def _tested(self, table: pa.Table) -> pa.Table:
        for name in ("chromosome", "effect_allele", "other_allele"):
            table = table.set_column(table.column_names.index(name), name, _one_word(table[name]))
        return super()._tested(table)

    def _markers(self, table: pa.Table) -> pa.ChunkedArray:
        unusable = _matches(table["id"], r"^(\.|NA|)$|^[#=+@-]|[\s\"]")
        if not unusable.any():
            return table["id"]
        self._renamed += int(unusable.sum())
        names = ("chromosome", "base_pair_location", "other_allele", "effect_allele")
        places = pc.binary_join_element_wise(*(table[name].cast(pa.string()) for name in names), _COLON)
        return pc.if_else(to_arrow(unusable), places, table["id"])

    def _p_values(self, table: pa.Table) -> pa.Array:
        values = to_numpy(table["p_value"])
        self._raised += int((values < SMALLEST_P).sum())
        return to_arrow(np.maximum(values, SMALLEST_P))

    def warnings(self, rows: int) -> list[str]:
        renamed = f"unusable IDs are written as CHROMOSOME:POSITION:OTHER:EFFECT ({self._renamed:,} in all)"
        raised = (
            f"p-values below {SMALLEST_P} are written as that, or their rows would be dropped"
            f" ({self._raised:,} in all). {self.exact_statistic}"
        )
        return [renamed] * bool(self._renamed) + [raised] * bool(self._raised)


class Metal(_ByMarker):
    """These are the columns that METAL reads under its default labels."""

    exact_statistic = "METAL's SCHEME STDERR is not capped"

    def convert(self, table: pa.Table) -> pa.Table:
        table = self._tested(table)
        columns = {
            "MARKER": self._markers(table),
            "CHROMOSOME": table["chromosome"],
            "POSITION": table["base_pair_location"],
            "ALLELE1": table["effect_allele"],
            "ALLELE2": table["other_allele"],
            "FREQ": table["effect_allele_frequency"],
            "N": _observed_calls(table),
            "EFFECT": table["beta"],
            "STDERR": table["standard_error"],
            "PVALUE": self._p_values(table),
            "NEG_LOG10_P": table["neg_log_10_p_value"],
            **self._quality(table, "INFO", "MAC", "CALLRATE"),
        }
        if "interaction_beta" in table.column_names:
            columns |= {label: table[name] for name, label in _INTERACTION.items()}
        return pa.table(columns)


class Ldsc(_ByMarker):
    """These are the columns that LDSC's munge_sumstats.py reads."""

    exact_statistic = "Z is not capped"

    def convert(self, table: pa.Table) -> pa.Table:
        table = self._tested(table)
        # munge_sumstats takes one signed column, and refuses a BETA whose median is 0.1 trait units from 0.
        columns = {
            "SNP": self._markers(table),
            "A1": table["effect_allele"],
            "A2": table["other_allele"],
            "N": _observed_calls(table),
            "Z": pc.divide(table["beta"], table["standard_error"]),
            "P": self._p_values(table),
            "FRQ": table["effect_allele_frequency"],
        }
        return pa.table(columns | self._quality(table, "INFO", "MAC", "CALLRATE"))


def _exact_p_values(table: pa.Table) -> pa.Array:
    """As text, whose exponent has no limit."""
    cells = table["p_value"].combine_chunks().cast(pa.string())
    tiny = to_numpy(table["p_value"]) < SMALLEST_P
    logarithms = -to_numpy(table["neg_log_10_p_value"])[tiny]
    exact = texts(f"{10 ** (value % 1):.6f}e{value // 1:.0f}" for value in logarithms)
    return pc.replace_with_mask(cells, to_arrow(tiny), exact)


class Ssf(Tsv):
    """These are the rows of GWAS-SSF 1.0, the GWAS Catalog's format."""

    def __init__(self, genome: Genome = HUMAN, with_info: bool = False) -> None:
        super().__init__(genome, with_info)
        self.is_sorted, self._last_place = True, 0
        self._chromosomes: set[int] = set()
        self._numbers = {str(number): number for number in range(1, genome.autosomes + 1)}
        if not genome.is_haploid:
            self._numbers |= {name: genome.autosomes + past for name, past in _SSF_PAST_AUTOSOMES.items()}
        self._names = {number: str(number) for number in self._numbers.values()}

    def _number(self, name: str) -> int:
        """Zero leaves a row out. Outside humans, a chromosome that has no number keeps its name."""
        key = self._genome.canonical(name)
        if key not in self._numbers and key != UNPLACED and not self._genome.is_human:
            self._numbers[key] = len(self._names) + 1
            self._names[self._numbers[key]] = name
        return self._numbers.get(key, 0)

    def _holdable(self, table: pa.Table) -> pa.Table:
        names, codes = encode_chromosomes(_one_word(table["chromosome"]))
        numbers = np.array(list(map(self._number, names)), np.int64)[codes]
        effect, other = (_matches(table[name], "^[ACGTacgt]+$") for name in ("effect_allele", "other_allele"))
        needs = {
            "not on a chromosome of the species (--chr-set names one that is not human)": numbers > 0,
            "without a position": to_numpy(table["base_pair_location"]) > 0,
            "with an allele that is not a sequence of A, C, G and T": effect & other,
        }
        kept = np.ones(len(table), bool)
        for reason, met in needs.items():
            self.left_out[reason] += int((kept & ~met).sum())
            kept &= met
        return table.append_column("number", to_arrow(numbers)).filter(to_arrow(kept))

    def _follow_order(self, table: pa.Table) -> None:
        numbers = to_numpy(table["number"])
        places = np.append(self._last_place, (numbers << 48) + to_numpy(table["base_pair_location"]))
        self.is_sorted &= bool((np.diff(places) >= 0).all())
        self._last_place = places[-1]
        self._chromosomes.update(np.unique(numbers).tolist())

    def convert(self, table: pa.Table) -> pa.Table:
        table = self._holdable(self._tested(table))
        self._follow_order(table)
        columns = {
            "chromosome": texts([UNPLACED, *self._names.values()]).take(table["number"]),
            "base_pair_location": table["base_pair_location"],
            **{name: pc.ascii_upper(table[name]) for name in ("effect_allele", "other_allele")},
            **{name: table[name] for name in ("beta", "standard_error", "effect_allele_frequency")},
            "p_value": _exact_p_values(table),
            "neg_log_10_p_value": table["neg_log_10_p_value"],
            "rsid": pc.if_else(to_arrow(_matches(table["id"], "^rs[0-9]+$")), table["id"], _SSF_MISSING),
            "n": _observed_calls(table),
            **self._quality(table, "info", "minor_allele_count", "call_rate"),
            **{name: table[name] for name in _INTERACTION if name in table.column_names},
        }
        if self._with_info:  # A ratio of variances passes 1 by chance, and the format's may not.
            info = to_numpy(table["info"])
            columns["info"] = to_arrow(np.minimum(info, 1), ~np.isnan(info))
        return pa.table(columns)

    def warnings(self, rows: int) -> list[str]:
        wants = []
        if rows < _SSF_LEAST_ROWS:
            wants.append(f"at least {_SSF_LEAST_ROWS:,} rows")
        if not self._genome.is_human:
            wants.append("human chromosomes")
        elif self._chromosomes != {23} and not self._chromosomes >= set(range(1, 23)):
            wants.append("all 22 autosomes")
        return [f"the GWAS Catalog asks for {' and '.join(wants)}"] if wants else []


FORMATS = {"ssf": Ssf, "metal": Metal, "ldsc": Ldsc}  # Every other is written as it is stored.
