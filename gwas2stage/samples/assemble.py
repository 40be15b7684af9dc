"""Tables, filters and relationship matrices to a cohort, with every sample accounted for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.options.model import ApproachOptions, MixedOptions
from gwas2stage.options.tables import SampleOptions, TableOptions
from gwas2stage.progress import log
from gwas2stage.record import Accounting, SampleCount
from gwas2stage.samples.cohort import Cohort, Factor, encode
from gwas2stage.samples.columns.cells import Column
from gwas2stage.samples.columns.covariates import read_covariate, refuse_numbered_labels
from gwas2stage.samples.columns.roles import Roles, assign_roles, refuse_wide_design
from gwas2stage.samples.columns.traits import (
    FAM_TRAIT,
    check_trait,
    fam_trait,
    id_order,
    permuted,
    read_trait,
)
from gwas2stage.samples.ids import SampleIds
from gwas2stage.samples.keyed import SampleTable
from gwas2stage.samples.lists import filter_samples
from gwas2stage.samples.matching import refuse_duplicates
from gwas2stage.text.lines import shown
from gwas2stage.text.tables import listing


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


class _Columns:
    """The tables' columns over all genotype samples: NaN or code -1 where missing."""

    def __init__(self, ids: SampleIds, roles: Roles, model: TableOptions, ledger: _Ledger) -> None:
        self._roles, self._model = roles, model
        for table in dict.fromkeys(table for table in (roles.pheno, roles.covar) if table):
            labels = [name for name, holder in roles.groups.items() if holder is table]
            covariates = roles.covariates if table is roles.covar else []
            traits = roles.traits if table is roles.pheno else []
            table.load(
                ids, [*labels, *set(covariates).intersection(roles.categorical)], [*traits, *covariates]
            )
            ledger.add_table(table)

    def _column(self, table: SampleTable, name: str) -> Column:
        return table.take(name, self._model.minus_nine, again=name in self._roles.groups)

    def traits(self, table: SampleTable) -> dict[str, Floats]:
        return {
            name: table.aligned(read_trait(self._column(table, name)), np.nan) for name in self._roles.traits
        }

    def covariates(self, table: SampleTable) -> dict[str, Floats | Factor]:
        covariates: dict[str, Floats | Factor] = {}
        for name in self._roles.covariates:
            read = read_covariate(self._column(table, name), self._roles)
            covariates[name] = (
                _aligned(table, read) if isinstance(read, Factor) else table.aligned(read, np.nan)
            )
        return covariates

    def groups(self, covariates: Mapping[str, Floats | Factor]) -> dict[str, Factor]:
        groups = {}
        for name, table in self._roles.groups.items():
            if not isinstance(factor := covariates.get(name), Factor):
                factor = _aligned(table, self._column(table, name).factor(name in self._roles.categorical))
            groups[name] = factor
        return groups


def _aligned(table: SampleTable, factor: Factor) -> Factor:
    return replace(factor, codes=table.aligned(factor.codes, -1))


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


def _describe(covariates: Mapping[str, Floats | Factor], conditions: Mapping[str, Floats]) -> dict[str, str]:
    readings = {
        name: f"categorical, {len(read.levels)} levels" if isinstance(read, Factor) else "numeric"
        for name, read in covariates.items()
    } | dict.fromkeys(conditions, "conditioning variant")
    for name, read in covariates.items():
        if isinstance(read, Factor):
            log.info(f"Covariate {name}: {readings[name]}: {listing(read.levels)}")
            if lone := [read.levels[code] for code in np.flatnonzero(np.bincount(read.codes) == 1)]:
                log.warning(f"covariate {name} has levels with a single sample: {listing(lone)}")
    for reading in ("numeric", "conditioning variant"):
        if names := [name for name in readings if readings[name] == reading]:
            log.info(f"Covariates read as {reading}: {', '.join(names)}")
    return readings


def _finish_traits(
    traits: dict[str, Floats], samples: Ints, ids: SampleIds, model: TableOptions
) -> dict[str, int]:
    """Cut `traits` to the cohort in place, so that they are never all held twice. Returns their sizes."""
    order, sizes = id_order(ids) if model.permute is not None else None, {}
    for name in traits:
        values = traits[name][samples]
        own = values[~np.isnan(values)]
        check_trait(name, own, str(model.pheno or ids.source), model.allow_binary)
        traits[name] = (
            values if order is None or model.permute is None else permuted(values, order, model.permute)
        )
        sizes[name] = len(own)
        log.info(f"Trait {name}: {len(own):,} samples, and {len(values) - len(own):,} without a value")
    if order is not None:
        log.info(f"Each trait is permuted among its samples, with seed {model.permute}")
    return sizes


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
    roles = assign_roles(model, approach, mixed)
    if clash := [name for name in roles.covariates if name in conditions]:
        raise InputError(f"{shown(clash[0])} is both a covariate and a conditioning variant: use it once")
    ledger = _Ledger(ids)
    for reason, left_out in filter_samples(ids, filters, model.id_column).items():
        ledger.drop(reason, left_out)

    columns = _Columns(ids, roles, model, ledger)
    if roles.pheno:
        traits = columns.traits(roles.pheno)
    else:
        refuse_duplicates(ids)
        traits = {FAM_TRAIT: fam_trait(ids, model)}
    covariates = columns.covariates(roles.covar) if roles.covar else {}
    groups = columns.groups(covariates)

    for name, read in covariates.items():
        ledger.drop(
            f"missing covariate {name}", read.codes < 0 if isinstance(read, Factor) else np.isnan(read)
        )
        if not isinstance(read, Factor) and name not in roles.numeric:
            refuse_numbered_labels(name, read, traits, ledger.kept, str(model.covar), name in groups)
    for name, dosages in conditions.items():
        ledger.drop(f"no call at conditioning variant {name}", np.isnan(dosages))
    for name, factor in groups.items():
        ledger.drop(f"missing group label {name}", factor.codes < 0)
    matrices = _open_matrices(mixed.grm, ids, ledger)
    no_trait = np.full(len(ids), not keep_traitless)
    for values in traits.values():
        no_trait &= np.isnan(values)
    ledger.drop(
        f"missing trait {next(iter(traits))}" if len(traits) == 1 else "missing every trait", no_trait
    )

    samples = np.flatnonzero(ledger.kept)
    log.info(f"{len(samples):,} samples are left")
    for name, read in covariates.items():
        covariates[name] = read.take(samples) if isinstance(read, Factor) else read[samples]
    categorical = tuple(read for read in covariates.values() if isinstance(read, Factor))
    numeric = {name: read for name, read in covariates.items() if not isinstance(read, Factor)}
    numeric |= {name: np.asarray(dosages, float)[samples] for name, dosages in conditions.items()}
    widest = max(categorical, key=lambda factor: len(factor.levels), default=None)
    refuse_wide_design(
        len(numeric) + sum(len(factor.levels) - 1 for factor in categorical),
        f" ({shown(widest.name)} has {len(widest.levels):,} levels)" if widest else "",
    )
    readings = _describe(covariates, conditions)
    cohort_ids = ids.take(samples)
    sizes = _finish_traits(traits, samples, cohort_ids, model)
    groups = {name: factor.take(samples) for name, factor in groups.items()}
    return Cohort(
        samples=samples,
        ids=cohort_ids,
        traits=traits,
        covariates=dict.fromkeys(traits, encode(samples, numeric, categorical)),
        eligible=dict.fromkeys(traits, np.ones(len(samples), bool)),
        rank_within=groups.get(approach.rank_within or ""),
        variance_group=groups.get(roles.variance_group or ""),
        random_effects=tuple(groups[name] for name in dict.fromkeys(mixed.random_effect)),
        relatedness=tuple(matrix.on(samples) for matrix in matrices),
        accounting=Accounting(ledger.files, ledger.dropped, sizes, readings),
    )
