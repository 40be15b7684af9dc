"""The values of the tables' columns and expressions, over all the samples of the genotypes."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.columns.cells import MAX_MAGNITUDE
from gwas2stage.samples.columns.covariates import read_covariate
from gwas2stage.samples.columns.expressions import Expression
from gwas2stage.samples.columns.roles import Roles, holder
from gwas2stage.samples.columns.traits import FAM_TRAIT, read_trait
from gwas2stage.samples.keyed import SampleTable
from gwas2stage.text.cells import are_missing, where_matches


def _aligned(table: SampleTable, factor: Factor) -> Factor:
    return replace(factor, codes=table.aligned(factor.codes, -1))


class Values:
    """Columns are looked up in `tables`, in order. A missing value is NaN, or the code -1."""

    def __init__(self, roles: Roles, *tables: SampleTable | None) -> None:
        self._roles, self._tables = roles, tables
        self._labels: dict[str, Factor] = {}

    def table(self, name: str) -> SampleTable:
        return holder(name, self._tables, ", for --formula")

    def numbers(self, name: str) -> Floats:
        """TRUE and FALSE count as 1 and 0."""
        column = (table := self.table(name)).column(name)
        if column.cells.type == pa.string():
            missing = are_missing(column.cells)
            if (missing | where_matches(column.cells, "(?i)^(true|false)$")).all():
                return table.aligned(np.where(missing, np.nan, where_matches(column.cells, "(?i)^t")), np.nan)
        return table.aligned(column.numbers('correct it, write NA, or compare it with "text"'), np.nan)

    def labels(self, name: str, declared: bool) -> Factor:
        if name not in self._labels:
            column = (table := self.table(name)).column(name)
            self._labels[name] = _aligned(table, column.factor(declared or name in self._roles.categorical))
        return self._labels[name]

    def computed(self, expression: Expression, used: Bools) -> Floats:
        """The expression must be defined for the samples `used`. It is missing for the others."""
        values = np.where(used, expression.evaluate(self), np.nan)
        if (undefined := np.abs(values) > MAX_MAGNITUDE).any():
            table = self.table(expression.columns[0])
            column, row = table.column(expression.columns[0]), int(table.rows[undefined.argmax()])
            raise column.fault(
                row,
                f"{column.cell(row)}, for which {expression.name} is infinite or undefined "
                f"(in {undefined.sum():,} of the samples): correct it, or leave them out with --where",
            )
        return values

    def trait(self, trait: Expression, used: Bools, last_use: bool) -> Floats:
        if trait.tree:
            return self.computed(trait, used)
        table = self.table(trait.name)
        return table.aligned(read_trait(table.column(trait.name, last_use)), np.nan)

    def covariate(self, variable: Expression, used: Bools, last_use: bool) -> Floats | Factor:
        if variable.tree:
            return variable.category(self) or self.computed(variable, used)
        table = self.table(variable.name)
        read = read_covariate(table.column(variable.name, last_use), self._roles)
        if not isinstance(read, Factor):
            return table.aligned(read, np.nan)
        return self._labels.setdefault(variable.name, _aligned(table, read))


def load_columns(roles: Roles, of_traits: Values, of_others: Values) -> set[str]:
    """Read what is needed of each table in one pass, and return the columns that have only one use."""
    traits = [trait for formula in roles.formulas for trait in formula.traits]
    traits = [trait for trait in traits if roles.pheno or trait.name != FAM_TRAIT]
    others = [*dict.fromkeys(item for formula in roles.formulas for item in formula.variables)]
    others += [*map(Expression.of_column, roles.groups), *filter(None, [roles.where])]
    wanted, uses = defaultdict[tuple[SampleTable, bool], list[str]](list), Counter[str]()
    for values, expressions in ((of_traits, traits), (of_others, others)):
        for item in expressions:
            for name in item.columns:
                as_text = bool(item.tree) or name in roles.groups or name in roles.categorical
                wanted[values.table(name), as_text].append(name)
                uses[name] += 1
    for table in roles.tables:
        table.load(wanted[table, True], wanted[table, False])
    return {name for name, count in uses.items() if count == 1}
