"""The names and types of a run's output."""

import math

import pyarrow as pa

VARIANTS, SETS = "variants", "sets"
SUMMARY, HITS, RECORD, LOG = "summary.tsv", "hits.tsv", "run.json", "run.log"
TALLIES = "tallies.arrow"
GENOME_WIDE_P = 5e-8
GENOME_WIDE_STRENGTH = -math.log10(GENOME_WIDE_P)

TEXT, COUNT, NUMBER = pa.string(), pa.int64(), pa.float64()
_NEVER_NULL = {"trait", "approach", "id", "set", "effect_allele", "other_allele", "status"}
_NEVER_NULL |= {"base_pair_location", "n", "n_missing", "n_variants", "minor_allele_count"}


def schema_of(types: dict[str, pa.DataType]) -> pa.Schema:
    """A column that cannot be null is written several times faster."""
    return pa.schema(pa.field(name, kind, nullable=name not in _NEVER_NULL) for name, kind in types.items())
