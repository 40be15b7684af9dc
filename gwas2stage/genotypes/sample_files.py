"""The sample files of BED, PGEN and BGEN."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwas2stage.errors import InputError
from gwas2stage.genotypes.records import RecordFile
from gwas2stage.samples.ids import UNKNOWN_SEX, SampleIds, sex_codes
from gwas2stage.text.lines import TextFile
from gwas2stage.text.tables import NoHeaderError, Table, open_table

_NAME = re.compile(r'[^\s",;]+')


def read_fam(path: Path, least_fields: int = 6) -> SampleIds:
    # It has no header, since a family may be called #1.
    batches = list(RecordFile(path, least_fields, header=False).read(lambda records: records))
    if not batches:
        raise InputError(f"{path}: no samples")

    def column(index: int) -> pa.Array:
        return pa.concat_arrays([records.column(index) for records in batches])

    family, individual, sex = map(column, (0, 1, 4))
    phenotype = column(5) if batches[0].width > 5 else None
    if (family[0].as_py().upper().lstrip("#"), individual[0].as_py().upper()) == ("FID", "IID"):
        raise batches[0].error(0, "a FAM file has no header: remove this line")
    return SampleIds(str(path), family, individual, sex_codes(sex), phenotype)


def _samples(table: Table, *positions: int | None) -> SampleIds:
    """From the columns of FID, IID, sex and phenotype."""
    columns = table.read([position for position in positions if position is not None])
    family, individual, sex, phenotype = (
        None if position is None else columns[position].combine_chunks() for position in positions
    )
    if not individual:
        raise InputError(f"{table.path}: no samples")
    codes = np.full(len(individual), UNKNOWN_SEX) if sex is None else sex_codes(sex)
    return SampleIds(str(table.path), family, individual, codes, phenotype)


def read_psam(path: Path) -> SampleIds:
    try:
        table = open_table(path, ["IID"])
    except NoHeaderError:
        return read_fam(path, least_fields=5)
    return _samples(table, *map(table.find, ("FID", "IID", "SEX", "PHENO1")))


def read_oxford_sample(path: Path) -> SampleIds:
    """The first column has the IDs, whatever its name, unless a second one of IDs makes it the family."""
    file = TextFile(path)
    first_name = next((found[0] for _, line in file.lines() if (found := _NAME.search(line))), "ID")
    table = open_table(file, ["ID_2", "ID_1", first_name])
    individual = table.find("ID_2", "IID") or 0
    rows = _samples(table, 0 if individual else None, individual, table.find("sex"), None)
    if table.types:
        return rows
    if rows.individual[0].as_py() != "0":
        raise InputError(
            f"{table.where(0)}: the line below the header must give the columns' types, as 0 0 0 D"
        )
    return rows.take(np.arange(1, len(rows)))
