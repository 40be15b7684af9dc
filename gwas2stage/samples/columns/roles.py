"""Which columns of the tables are traits, covariates and group labels."""

from collections.abc import Iterable
from dataclasses import dataclass

from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.model import ApproachOptions, MixedOptions
from gwas2stage.options.tables import TableOptions
from gwas2stage.progress import log
from gwas2stage.samples.columns.traits import FAM_TRAIT
from gwas2stage.samples.keyed import SampleTable
from gwas2stage.text.lines import shown
from gwas2stage.text.tables import CATEGORICAL, NUMERIC, TRAIT

MAX_COVARIATE_COLUMNS = 2_000
MAX_TRAITS = 50_000


@dataclass(frozen=True)
class Roles:
    """The opened tables, and what each of their columns is used for."""

    pheno: SampleTable | None
    covar: SampleTable | None  # The same object as `pheno` if they are one file.
    traits: list[str]
    covariates: list[str]
    groups: dict[str, SampleTable]  # Each column of labels, and the table that has it.
    variance_group: str | None
    categorical: set[str]  # As declared by an option or by the table.
    numeric: set[str]


def refuse_wide_design(columns: int, detail: str = "") -> None:
    if columns > MAX_COVARIATE_COLUMNS:
        raise InputError(
            f"{columns:,} covariate columns are past the limit of {MAX_COVARIATE_COLUMNS:,}{detail}: "
            "choose fewer with --covar-name"
        )


def _variance_group(approach: ApproachOptions, mixed: MixedOptions) -> str | None:
    if not (approach.rank_within and approach.rescale == "residual-sd"):
        return mixed.variance_group
    if mixed.variance_group not in (None, approach.rank_within):
        raise UsageError(
            f"--rank-within with --rescale residual-sd implies --variance-group {approach.rank_within}, "
            f"not {mixed.variance_group}"
        )
    return approach.rank_within


def open_tables(model: TableOptions) -> tuple[SampleTable | None, SampleTable | None]:
    """The phenotype and covariate tables, which are one object if they are one file."""
    pheno = SampleTable(model.pheno, model.id_column, model.missing_code) if model.pheno else None
    if model.pheno and model.covar and model.covar.exists() and model.covar.samefile(model.pheno):
        return pheno, pheno
    return pheno, SampleTable(
        model.covar, model.id_column, model.missing_code, "COVAR"
    ) if model.covar else None


def holder(name: str, tables: Iterable[SampleTable | None], purpose: str = "") -> SampleTable:
    """The first of the tables that has the column."""
    given = [table for table in dict.fromkeys(tables) if table]
    for table in given:
        if name in table.table:
            return table
    if not given:
        raise UsageError(f"the column {shown(name)} needs a table: give --covar or --pheno")
    paths = " or ".join(str(table.table.path) for table in given)
    raise InputError(f"no column {shown(name)} in {paths}{purpose}")


def _defaults(table: SampleTable, role: str, left_out: set[str]) -> list[str]:
    names = table.data_names()
    if not names:
        raise InputError(f"{table.table.path} has sample IDs and no {role}")
    chosen = [name for name in names if name not in left_out]
    if unused := sorted(
        name for name in set(table.table.names).difference(chosen, [""]) if not table.is_id(name)
    ):
        log.info(f"{table.table.path}: not used as {role}: {', '.join(unused)}")
    return chosen


def _typed(table: SampleTable | None, *types: str) -> set[str]:
    return {name for name, kind in table.table.types.items() if kind in types} if table else set()


def _declared(option: str, lists: tuple[str, ...], tables: list[SampleTable], usable: set[str]) -> set[str]:
    spellings = [table.expand(lists) for table in tables] or [list(lists)]
    names = min(spellings, key=lambda names: len(set(names) - usable))
    for name in names:
        if name not in usable:
            if tables and not any(name in table.table for table in tables):
                tables[0].table.position(name)
            raise UsageError(f"{option} names {shown(name)}, which is not among the covariates")
    return set(names)


def assign_roles(model: TableOptions, approach: ApproachOptions, mixed: MixedOptions) -> Roles:
    variance_group = _variance_group(approach, mixed)
    pheno, covar = open_tables(model)
    if pheno and pheno is covar and not (model.pheno_name and model.covar_name):
        raise UsageError("--pheno and --covar are the same file: give both --pheno-name and --covar-name")
    tables = [table for table in (covar, pheno) if table]
    labels = [name for name in (approach.rank_within, variance_group, *mixed.random_effect) if name]
    groups = {name: holder(name, tables) for name in labels}

    traits = pheno.expand(model.pheno_name) if pheno else []
    covariates = covar.expand(model.covar_name) if covar else []
    if pheno is covar and (both := set(traits).intersection(covariates)):
        raise UsageError(f"{shown(min(both))} is in both --pheno-name and --covar-name")
    if pheno and not traits:
        sex = [name for name in pheno.table.names if name.upper() == "SEX"]
        others = {*groups, *sex, model.sex or "", *_typed(pheno, NUMERIC, CATEGORICAL)}
        if not (traits := _defaults(pheno, "traits", others)):
            raise InputError(
                f"{pheno.table.path} has no column left to be a trait: name one with --pheno-name"
            )
    if covar and not covariates:
        typed_traits = _typed(covar, TRAIT) if _typed(covar, NUMERIC, CATEGORICAL) else set()
        covariates = _defaults(covar, "covariates", {*mixed.random_effect, *typed_traits})
    if len(traits) > MAX_TRAITS:
        raise InputError(
            f"{len(traits):,} traits are past the limit of {MAX_TRAITS:,}: choose with --pheno-name"
        )
    refuse_wide_design(len(covariates))

    for column in filter(None, (code.rpartition("=")[0] for code in model.missing_code)):
        if pheno or column != FAM_TRAIT:
            holder(column, tables)
    categorical = _declared("--categorical", model.categorical, tables, {*covariates, *groups})
    numeric = _declared("--numeric", model.numeric, tables, {*covariates, *groups})
    if both := categorical & numeric:
        raise UsageError(f"{shown(min(both))} is declared both --categorical and --numeric")
    categorical |= _typed(covar, CATEGORICAL) - numeric
    numeric |= _typed(covar, NUMERIC) - categorical
    return Roles(pheno, covar, traits, covariates, groups, variance_group, categorical, numeric)
