"""Traits: reading, checking and permuting them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Floats, Ints, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.options.tables import TableOptions
from gwas2stage.progress import log
from gwas2stage.samples.columns.cells import Column
from gwas2stage.samples.columns.missing_codes import MissingCodes
from gwas2stage.samples.ids import SampleIds
from gwas2stage.text.lines import shown

FAM_TRAIT = "PHENO1"


def _is_case_control(values: Floats) -> bool:
    """PLINK's coding: 1 and 2, with 0 for missing."""
    if np.fmax.reduce(values, initial=0) != 2:
        return False
    return np.array_equal(np.unique(values[~np.isnan(values)]), [0, 1, 2])


def read_trait(column: Column) -> Floats:
    values = column.numbers("correct it, write NA, or choose the traits with --pheno-name")
    if _is_case_control(values):
        log.warning(f"trait {column.name} is 0, 1 or 2, and is read as a count: if 0 means missing, write NA")
    return values


def fam_trait(ids: SampleIds, model: TableOptions) -> Floats:
    if ids.phenotype is None:
        raise InputError(f"{ids.source} holds no trait: give --pheno")
    codes = MissingCodes.of(FAM_TRAIT, model.missing_code)
    column = Column(
        FAM_TRAIT, ids.phenotype, lambda row: f"{ids.source}, sample {row + 1}", model.minus_nine, codes
    )
    values = column.numbers()
    if _is_case_control(values):
        log.info(f"Column {FAM_TRAIT} is coded as cases and controls: 0 is read as missing")
        values = np.where(values == 0, np.nan, values)
    if not np.nan_to_num(values).any():
        raise InputError(f"{ids.source} has no trait values in its sixth column: give --pheno")
    return values


def check_trait(name: str, values: Floats, source: str, allow_binary: bool) -> None:
    """`values` are those of the trait's own samples."""
    trait, others = f"{source}: trait {shown(name)}", "leave it out with --pheno-name"
    if not len(values):
        raise InputError(f"{trait} has no values among the samples left: {others}")
    low, high = values.min(), values.max()
    if low == high:
        raise InputError(f"{trait} is constant, {low:g} in all of its {len(values):,} samples: {others}")
    if not allow_binary and ((values == low) | (values == high)).all():
        raise InputError(
            f"{trait} has only two values, {low:g} and {high:g}, so it is not quantitative: "
            f"{others}, or give --allow-binary"
        )


def refuse_traits(causes: Mapping[str, str], advice: str = "") -> None:
    """Stop with the first trait's cause, which names it, and the names of all the others."""
    if causes:
        first, *others = causes
        also = f"; {len(others):,} more cannot be used either: {', '.join(map(repr, others))}{advice}"
        raise InputError(causes[first] + (also if others else ""))


def skip_traits(causes: Mapping[str, str], allowed: bool) -> None:
    """Warn of the traits that are left out or, unless that is `allowed`, refuse them."""
    if not allowed:
        refuse_traits(causes, "; --skip-bad-traits leaves such traits out")
    for trait, cause in causes.items():
        log.warning(f"{trait} is left out: {cause}")


def id_order(ids: SampleIds) -> Ints:
    keys = [ids.individual] if ids.family is None else [ids.individual, ids.family]
    names = ["individual", "family"][: len(keys)]
    return to_numpy(
        pc.sort_indices(pa.Table.from_arrays(keys, names), [(name, "ascending") for name in names])
    )


def permuted(values: Floats, order: Ints, seed: int) -> Floats:
    """Shuffled among the samples that have a value, taken in `order`, so that no file's own order matters."""
    rows = order[~np.isnan(values[order])]
    # NumPy keeps a bit generator's raw stream the same in every release, but not its shuffles.
    shuffle = np.argsort(np.random.PCG64(seed).random_raw(len(rows)), kind="stable")
    result = values.copy()
    result[rows] = values[rows[shuffle]]
    return result
