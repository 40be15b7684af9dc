"""The kinds of result table."""

from gwas2stage.record import RunRecord
from gwas2stage.results.schema import SETS
from gwas2stage.results.tables.genes import GeneScheme
from gwas2stage.results.tables.sets import SetScheme
from gwas2stage.results.tables.variants import VariantScheme
from gwas2stage.results.tally import Scheme


def scheme_of(record: RunRecord) -> Scheme:
    if record.table != SETS:
        return VariantScheme(record)
    return GeneScheme(record) if "masks" in record.conventions else SetScheme(record)
