"""Tables, filters and relationship matrices to a cohort, with every sample accounted for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.model import ApproachOptions, MixedOptions
from gwas2stage.options.tables import SampleOptions, TableOptions
from gwas2stage.progress import log
from gwas2stage.record import Accounting, SampleCount, Stratum
from gwas2stage.samples.brief_log import brief_log
from gwas2stage.samples.cohort import Cohort, Covariates, Factor, encode
from gwas2stage.samples.columns.covariates import refuse_numbered_labels
from gwas2stage.samples.columns.expressions import Expression
from gwas2stage.samples.columns.formula import Term, refuse_wide_design, term_columns
from gwas2stage.samples.columns.roles import Roles, assign_roles, refuse_many_traits
from gwas2stage.samples.columns.traits import (
    FAM_TRAIT,
    check_trait,
    fam_trait,
    id_order,
    permuted,
    refuse_traits,
    skip_traits,
)
from gwas2stage.samples.columns.values import Values, load_columns
from gwas2stage.samples.ids import SampleIds
from gwas2stage.samples.keyed import SampleTable
from gwas2stage.samples.lists import filter_samples
from gwas2stage.samples.matching import refuse_duplicates
from gwas2stage.text.lines import shown
from gwas2stage.text.tables import listing

MAX_STRATA = 100


class _Ledger:
    """The genotype samples still in the study. Each of the others went for the first reason that applied."""

    def __init__(self, ids: SampleIds) -> None:
        self.kept = np.ones(len(ids), bool)
        self.files = [SampleCount(len(ids), path=ids.source)]
        self.dropped: list[SampleCount] = []
        log.info(f"{ids.source}: {len(ids):,} samples")

    def add_table(self, table: SampleTable) -> None:
        path, matched = table.table.path, int((table.rows >= 0).sum())
        self.files.append(SampleCount(table.size, path=str(path)))
        log.info(f"{path}: {table.size:,} samples, {table.size - matched:,} of them without genotypes")
        self.drop(f"not in {path}", table.rows < 0)

    def drop(self, reason: str, samples: Bools) -> None:
        if count := int((samples & self.kept).sum()):
            self.kept &= ~samples
            self.dropped.append(SampleCount(count, reason=reason))
            log.info(f"Dropped {count:,}: {reason}")
        if not self.kept.any():
            reasons = "; ".join(f"{entry.samples:,} {entry.reason}" for entry in self.dropped[-5:])
            raise InputError(f"no samples are left: {reasons}")


def _open_matrices(paths: tuple[Path, ...], ids: SampleIds, ledger: _Ledger) -> list[Any]:
    if not paths:
        return []
    from gwas2stage.samples.relatedness.formats import (
        open_relatedness,  # SciPy's sparse arrays are slow to import.
    )

    matrices = [open_relatedness(path, ids) for path in paths]
    for path, matrix in zip(paths, matrices, strict=True):
        ledger.drop(f"not in {path}", ~matrix.covers)
    return matrices


def _is_missing(read: Floats | Factor) -> Bools:
    return read.codes < 0 if isinstance(read, Factor) else np.isnan(read)


def _describe(columns: Mapping[str, Floats | Factor], conditions: Mapping[str, Floats]) -> dict[str, str]:
    readings = {
        name: f"categorical, {len(read.levels)} levels" if isinstance(read, Factor) else "numeric"
        for name, read in columns.items()
    } | dict.fromkeys(conditions, "conditioning variant")
    for name, read in columns.items():
        if isinstance(read, Factor):
            log.info(f"Covariate {name}: {readings[name]}: {listing(read.levels)}")
            if lone := [read.levels[code] for code in np.flatnonzero(np.bincount(read.codes) == 1)]:
                log.warning(f"covariate {name} has levels with a single sample: {listing(lone)}")
    for reading in ("numeric", "conditioning variant"):
        if names := [name for name in readings if readings[name] == reading]:
            log.info(f"Covariates read as {reading}: {', '.join(names)}")
    return readings


def _covariates(
    columns: Mapping[str, Floats | Factor], conditions: Mapping[str, Floats], samples: Ints, complete: Bools
) -> tuple[Covariates, dict[str, str]]:
    """A formula's columns on the cohort's `samples`, of which those `complete` have all; and their kinds."""
    if clash := [name for name in columns if name in conditions]:
        raise InputError(f"{shown(clash[0])} is both a covariate and a conditioning variant: use it once")
    donors = np.where(complete, samples, samples[complete.argmax()])
    own = {name: read.take(donors) for name, read in {**columns, **conditions}.items()}
    factors = [read for read in own.values() if isinstance(read, Factor)]
    numeric = {name: read for name, read in own.items() if not isinstance(read, Factor)}
    widest = max(factors, key=lambda factor: len(factor.levels), default=None)
    refuse_wide_design(
        len(numeric) + sum(len(factor.levels) - 1 for factor in factors),
        f" ({shown(widest.name)} has {len(widest.levels):,} levels)" if widest else "",
    )
    return encode(samples, numeric, factors), _describe(own, conditions)


class _Assembly:
    """The steps from tables to a cohort. Every array covers all the genotypes' samples."""

    def __init__(self, ids: SampleIds, model: TableOptions, roles: Roles, ledger: _Ledger) -> None:
        self._ids, self._model, self._roles, self._ledger = ids, model, roles, ledger
        self._of_traits = Values(roles, roles.pheno, roles.covar)
        self.values = Values(roles, roles.covar, roles.pheno)
        self._used_once = load_columns(roles, self._of_traits, self.values)
        for table in roles.tables:
            ledger.add_table(table)
        self.traits: dict[str, Floats] = {}
        self.bad_traits: dict[str, str] = {}
        self._variables: dict[Expression, Floats | Factor] = {}
        self.complete: dict[tuple[Term, ...], Bools] = {}  # Who has all the covariates of those terms.

    def apply_condition(self, where: Expression) -> None:
        met = self.values.computed(where, self._ledger.kept)
        if (other := met[(met != 0) & (met != 1) & ~np.isnan(met)]).size:
            raise UsageError(
                f"--where {where.name!r} gives {other[0]:g}, not true or false: add a comparison"
            )
        self._ledger.drop(f"not meeting --where {where.name}", met == 0)
        self._ledger.drop(f"missing a value for --where {where.name}", np.isnan(met))

    def read_traits(self) -> None:
        for trait in (trait for formula in self._roles.formulas for trait in formula.traits):
            if trait.name == FAM_TRAIT and not self._roles.pheno:
                refuse_duplicates(self._ids)
                self.traits[FAM_TRAIT] = fam_trait(self._ids, self._model).copy()
                continue
            try:
                last_use = trait.name in self._used_once
                self.traits[trait.name] = self._of_traits.trait(trait, self._ledger.kept, last_use)
            except UsageError:
                raise
            except InputError as error:
                self.bad_traits[trait.name] = str(error)
        if not self.traits:
            refuse_traits(self.bad_traits)
        pa.default_memory_pool().release_unused()

    def read_covariates(self) -> None:
        """Samples are dropped for a covariate that every formula has. Any other costs only its own traits."""
        roles, ledger, variables = self._roles, self._ledger, self._variables
        for item in dict.fromkeys(item for formula in roles.formulas for item in formula.variables):
            variables[item] = self.values.covariate(item, ledger.kept, item.name in self._used_once)
        for item, read in variables.items():
            if all(item in formula.variables for formula in roles.formulas):
                ledger.drop(f"missing covariate {item.name}", _is_missing(read))
            if not (item.tree or isinstance(read, Factor) or item.name in roles.numeric):
                source, used = str(self.values.table(item.name).table.path), ledger.kept & ~np.isnan(read)
                refuse_numbered_labels(item.name, read, self.traits, used, source, item.name in roles.groups)
        for formula in roles.formulas:
            lacking = [_is_missing(variables[item]) for item in formula.variables]
            self.complete[formula.terms] = complete = ~np.any([~ledger.kept, *lacking], axis=0)
            incomplete = np.flatnonzero(ledger.kept & ~complete)
            for trait in formula.traits if len(incomplete) else ():
                if trait.name in self.traits:
                    self.traits[trait.name][incomplete] = np.nan
                    log.info(
                        f"Trait {trait.name}: {len(incomplete):,} samples lack one of its own covariates"
                    )

    def covariates(
        self, samples: Ints, conditions: Mapping[str, Floats]
    ) -> tuple[dict[tuple[Term, ...], Covariates], dict[str, str]]:
        """The covariates of each set of terms that some sample has, and how each was read."""
        encoded, readings = {}, dict[str, str]()
        for terms, complete in self.complete.items():
            if complete[samples].any():
                columns = term_columns(terms, self._variables, complete)
                encoded[terms], own = _covariates(columns, conditions, samples, complete[samples])
                readings |= own
        return encoded, readings


def _strata(factor: Factor | None, samples: Ints) -> dict[str, Bools]:
    """The members of each level among the cohort's `samples`."""
    if factor is None:
        return {}
    codes = factor.codes[samples]
    if not 0 < len(present := np.unique(codes[codes >= 0])) <= MAX_STRATA:
        raise InputError(f"--stratify {factor.name} has {len(present):,} levels, and needs 1 to {MAX_STRATA}")
    if unlabelled := (codes < 0).sum():
        log.info(f"{unlabelled:,} samples have no {factor.name}, and are in no stratum")
    return {factor.levels[code]: codes == code for code in present}


def _add_trait(cohort: Cohort, name: str, values: Floats, model: TableOptions, order: Ints | None) -> bool:
    """Add a trait to the cohort and return True, or else add it to those that are skipped."""
    own = values[~np.isnan(values)]
    try:
        check_trait(name, own, str(model.pheno or model.covar or cohort.ids.source), model.allow_binary)
    except InputError as error:
        cohort.skipped[name] = str(error)
        return False
    cohort.traits[name] = values if order is None else permuted(values, order, model.permute or 0)
    cohort.accounting.traits[name] = len(own)
    log.info(f"Trait {name}: {len(own):,} samples, and {len(values) - len(own):,} without a value")
    return True


@brief_log()
def assemble_cohort(
    ids: SampleIds,
    model: TableOptions,
    filters: SampleOptions,
    approach: ApproachOptions,
    mixed: MixedOptions,
    conditions: Mapping[str, Floats],
    keep_traitless: bool = False,
) -> Cohort:
    """`conditions` has each conditioning variant's dosages over all of `ids`, NaN where there is no call.

    A polygenic fit asks to `keep_traitless` samples, so that it does not depend on the other traits.
    """
    roles, ledger = assign_roles(ids, model, approach, mixed), _Ledger(ids)
    for reason, left_out in filter_samples(ids, filters, model.id_column).items():
        ledger.drop(reason, left_out)
    assembly = _Assembly(ids, model, roles, ledger)
    if roles.where:
        assembly.apply_condition(roles.where)
    assembly.read_traits()
    assembly.read_covariates()
    for name, dosages in conditions.items():
        ledger.drop(f"no call at conditioning variant {name}", np.isnan(dosages))
    labels = {name: assembly.values.labels(name, declared=False) for name in roles.groups}
    groups = dict.fromkeys(filter(None, [approach.rank_within, roles.variance_group, *mixed.random_effect]))
    for name in groups:
        ledger.drop(f"missing group label {name}", labels[name].codes < 0)
    matrices = _open_matrices(mixed.grm, ids, ledger)
    # A stratum exists whether or not its members have a trait, so that no trait depends on another.
    strata = _strata(labels.get(model.stratify or ""), np.flatnonzero(ledger.kept))
    labelled, traits, no_trait = ledger.kept.copy(), assembly.traits, np.full(len(ids), not keep_traitless)
    refuse_many_traits(len(traits) * (1 + len(strata)))
    for values in traits.values():
        no_trait &= np.isnan(values)
    ledger.drop(
        f"missing trait {next(iter(traits))}" if len(traits) == 1 else "missing every trait", no_trait
    )

    samples = np.flatnonzero(ledger.kept)
    log.info(f"{len(samples):,} samples are left")
    covariates, readings = assembly.covariates(samples, conditions)
    factors = {name: labels[name].take(samples) for name in groups}
    cohort = Cohort(
        samples=samples,
        ids=ids.take(samples),
        traits={},
        covariates={},
        eligible={},
        rank_within=factors.get(approach.rank_within or ""),
        variance_group=factors.get(roles.variance_group or ""),
        random_effects=tuple(factors[name] for name in mixed.random_effect),
        relatedness=(),
        accounting=Accounting(ledger.files, ledger.dropped, {}, readings),
        skipped=assembly.bad_traits,
    )
    order = None if model.permute is None else id_order(cohort.ids)
    for formula in roles.formulas:
        complete = assembly.complete[formula.terms][samples]
        members = {level: complete & chosen[ledger.kept[labelled]] for level, chosen in strata.items()}
        for trait in (item.name for item in formula.traits if item.name in traits):
            values = traits.pop(trait)[samples]  # One at a time, so that the traits are never all held twice.
            if not _add_trait(cohort, trait, values, model, order):
                continue
            cohort.covariates[trait], cohort.eligible[trait] = covariates[formula.terms], complete
            for level, chosen in members.items():
                name = f"{trait}[{model.stratify}={level}]"
                if name in traits or name in cohort.traits:
                    raise InputError(f"{shown(name)} is both a column and a stratum: rename the column")
                if _add_trait(cohort, name, np.where(chosen, values, np.nan), model, order):
                    cohort.covariates[name], cohort.eligible[name] = covariates[formula.terms], chosen
                    cohort.strata[name] = Stratum(trait, model.stratify or "", level)
    skip_traits(cohort.skipped, model.skip_bad_traits and bool(cohort.traits))
    if order is not None:
        log.info(f"Each trait is permuted among its samples, with seed {model.permute}")
    return replace(cohort, relatedness=tuple(matrix.on(samples) for matrix in matrices))
