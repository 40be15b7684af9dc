"""The two kinds of result table."""

from gwas2stage.record import RunRecord
from gwas2stage.results.schema import SETS
from gwas2stage.results.tables.sets import SetScheme
from gwas2stage.results.tables.variants import VariantScheme
from gwas2stage.results.tally import Scheme


def scheme_of(record: RunRecord) -> Scheme:
    return SetScheme(record) if record.table == SETS else VariantScheme(record)
