"""Which columns of the tables are traits, covariates and group labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.model import ApproachOptions, MixedOptions
from gwas2stage.options.tables import TableOptions
from gwas2stage.progress import log
from gwas2stage.samples.columns.expressions import Expression
from gwas2stage.samples.columns.formula import Formula, parse_formulas, refuse_wide_design
from gwas2stage.samples.columns.traits import FAM_TRAIT
from gwas2stage.samples.ids import SampleIds
from gwas2stage.samples.keyed import SampleTable
from gwas2stage.text.lines import shown
from gwas2stage.text.tables import CATEGORICAL, NUMERIC, TRAIT

MAX_TRAITS = 50_000


@dataclass(frozen=True)
class Roles:
    """The opened tables, and what each of their columns is used for."""

    pheno: SampleTable | None
    covar: SampleTable | None  # The same object as `pheno` if they are one file.
    formulas: list[Formula]  # A trait of the FAM file is in one too.
    where: Expression | None
    groups: list[str]  # The columns of labels.
    variance_group: str | None
    categorical: set[str]  # As declared by an option or by the table.
    numeric: set[str]

    @property
    def tables(self) -> list[SampleTable]:
        return [table for table in dict.fromkeys([self.pheno, self.covar]) if table]


def refuse_many_traits(count: int) -> None:
    if count > MAX_TRAITS:
        raise InputError(f"{count:,} traits are past the limit of {MAX_TRAITS:,}: choose with --pheno-name")


def _variance_group(approach: ApproachOptions, mixed: MixedOptions) -> str | None:
    if not (approach.rank_within and approach.rescale == "residual-sd"):
        return mixed.variance_group
    if mixed.variance_group not in (None, approach.rank_within):
        raise UsageError(
            f"--rank-within with --rescale residual-sd implies --variance-group {approach.rank_within}, "
            f"not {mixed.variance_group}"
        )
    return approach.rank_within


def open_tables(ids: SampleIds, model: TableOptions) -> tuple[SampleTable | None, SampleTable | None]:
    """The phenotype and covariate tables, which are one object if they are one file."""
    pheno = SampleTable(model.pheno, ids, model, "PHENO") if model.pheno else None
    if model.pheno and model.covar and model.covar.exists() and model.covar.samefile(model.pheno):
        return pheno, pheno
    return pheno, SampleTable(model.covar, ids, model, "COVAR") if model.covar else None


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


def _default_traits(pheno: SampleTable, others: set[str]) -> list[str]:
    sex = [name for name in pheno.table.names if name.upper() == "SEX"]
    if not (traits := _defaults(pheno, "traits", {*others, *sex, *_typed(pheno, NUMERIC, CATEGORICAL)})):
        raise InputError(f"{pheno.table.path} has no column left to be a trait: name one with --pheno-name")
    return traits


def _named(table: SampleTable | None, lists: tuple[str, ...]) -> list[str]:
    return [table.table.names[table.table.position(name)] for name in table.expand(lists)] if table else []


def _plain_formula(model: TableOptions, covar: SampleTable | None, effects: Iterable[str]) -> Formula:
    """What --covar and --covar-name say, as a formula with no left side."""
    covariates = _named(covar, model.covar_name)
    if covar and not covariates:
        typed_traits = _typed(covar, TRAIT) if _typed(covar, NUMERIC, CATEGORICAL) else set()
        covariates = _defaults(covar, "covariates", {*effects, *typed_traits})
    refuse_wide_design(len(covariates))
    return Formula((), tuple((Expression.of_column(name),) for name in covariates))


def _with_traits(
    formulas: list[Formula], chosen: list[str], pheno: SampleTable | None, others: set[str]
) -> list[Formula]:
    """The formula with no left side gets the `chosen` traits, or else the columns that have no other use."""
    named = [trait.name for formula in formulas for trait in formula.traits]
    if twice := [name for name, count in Counter(named).items() if count > 1]:
        raise UsageError(f"{shown(twice[0])} is the trait of two formulas: write I({twice[0]}) in one")
    if (open_count := sum(not formula.traits for formula in formulas)) > 1:
        raise UsageError("only one --formula may have no left side")
    if chosen and not open_count:
        raise UsageError("every --formula names its traits, so leave out --pheno-name")
    if open_count and not chosen:
        used = {column for formula in formulas for trait in formula.traits for column in trait.columns}
        chosen = _default_traits(pheno, others | used) if pheno else [FAM_TRAIT]
    traits = tuple(Expression.of_column(name) for name in chosen if name not in named)
    return [replace(formula, traits=formula.traits or traits) for formula in formulas]


def assign_roles(
    ids: SampleIds, model: TableOptions, approach: ApproachOptions, mixed: MixedOptions
) -> Roles:
    variance_group = _variance_group(approach, mixed)
    formulas = parse_formulas(model.formula)
    where = None if model.where is None else Expression.parse(model.where, "--where")
    pheno, covar = open_tables(ids, model)
    tables = [table for table in (covar, pheno) if table]
    labels = [name for name in (approach.rank_within, variance_group, model.stratify) if name]
    groups = list(dict.fromkeys([*labels, *mixed.random_effect]))
    for name in groups:
        holder(name, tables)
    conditions = where.columns if where else ()
    for name in conditions:
        holder(name, tables, ', for --where: put "quotes" around text')

    chosen, others = _named(pheno, model.pheno_name), {*groups, *conditions, model.sex or ""}
    if not formulas and pheno and pheno is covar:
        if not (model.pheno_name and model.covar_name):
            raise UsageError("--pheno and --covar are the same file: give both --pheno-name and --covar-name")
        if both := set(chosen).intersection(_named(covar, model.covar_name)):
            raise UsageError(f"{shown(min(both))} is in both --pheno-name and --covar-name")
    others.update(column for formula in formulas for item in formula.variables for column in item.columns)
    formulas = formulas or [_plain_formula(model, covar, mixed.random_effect)]
    formulas = _with_traits(formulas, chosen, pheno, others)
    refuse_many_traits(sum(len(formula.traits) for formula in formulas))

    for column in filter(None, (code.rpartition("=")[0] for code in model.missing_code)):
        if pheno or column != FAM_TRAIT:
            holder(column, tables)
    usable = {column for formula in formulas for item in formula.variables for column in item.columns}
    usable.update(groups, conditions)
    categorical = _declared("--categorical", model.categorical, tables, usable)
    numeric = _declared("--numeric", model.numeric, tables, usable)
    if both := categorical & numeric:
        raise UsageError(f"{shown(min(both))} is declared both --categorical and --numeric")
    typed = covar or (pheno if model.formula else None)
    categorical |= _typed(typed, CATEGORICAL) - numeric
    numeric |= _typed(typed, NUMERIC) - categorical
    return Roles(pheno, covar, formulas, where, groups, variance_group, categorical, numeric)
