"""The names and types of a run's output."""

import math

import pyarrow as pa

FORMAT_VERSION = 1
VARIANTS, SETS = "variants", "sets"
SUMMARY, HITS, RECORD, LOG = "summary.tsv", "hits.tsv", "run.json", "run.log"
TALLIES = "tallies.arrow"
GENOME_WIDE_P = 5e-8
GENOME_WIDE_STRENGTH = -math.log10(GENOME_WIDE_P)

_TEXT, _COUNT, _NUMBER = pa.string(), pa.int64(), pa.float64()
_NEVER_NULL = {"trait", "approach", "id", "set", "effect_allele", "other_allele", "status"}
_NEVER_NULL |= {"base_pair_location", "n", "n_missing", "n_variants", "minor_allele_count"}


def _schema(types: dict[str, pa.DataType]) -> pa.Schema:
    """A column that cannot be null is written several times faster."""
    return pa.schema(pa.field(name, kind, nullable=name not in _NEVER_NULL) for name, kind in types.items())


SCHEMAS = {
    VARIANTS: _schema(
        {
            "trait": _TEXT,
            "approach": _TEXT,
            "chromosome": _TEXT,
            "base_pair_location": _COUNT,
            "id": _TEXT,
            "effect_allele": _TEXT,
            "other_allele": _TEXT,
            "n": _COUNT,
            "n_missing": _COUNT,
            "effect_allele_frequency": _NUMBER,
            "minor_allele_count": _NUMBER,
            "info": _NUMBER,
            "covariate_r2": _NUMBER,
            "beta": _NUMBER,
            "standard_error": _NUMBER,
            "p_value": _NUMBER,
            "neg_log_10_p_value": _NUMBER,
            "score_z": _NUMBER,
            "score_p_value": _NUMBER,
            "status": _TEXT,
        }
    ),
    SETS: _schema(
        {
            "trait": _TEXT,
            "approach": _TEXT,
            "set": _TEXT,
            "window": _COUNT,
            "chromosome": _TEXT,
            "start": _COUNT,
            "end": _COUNT,
            "n": _COUNT,
            "n_variants": _COUNT,
            "minor_allele_count": _NUMBER,
            "skat_q": _NUMBER,
            "skat_p_value": _NUMBER,
            "skat_neg_log_10_p_value": _NUMBER,
            "burden_beta": _NUMBER,
            "burden_standard_error": _NUMBER,
            "burden_p_value": _NUMBER,
            "burden_neg_log_10_p_value": _NUMBER,
            "status": _TEXT,
        }
    ),
}
