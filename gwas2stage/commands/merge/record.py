"""Whether finished runs belong together, and the record of their joined result."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product

from gwas2stage.errors import InputError
from gwas2stage.record import FORMAT_VERSION, JoinedRun, RunRecord, TraitRecord
from gwas2stage.results.finished import Results, stream
from gwas2stage.results.provenance import versions
from gwas2stage.results.schema import SETS
from gwas2stage.results.tables import scheme_of
from gwas2stage.threads import lazy

_DESCRIPTIONS = "missing_calls", "haploid_calls"  # These conventions are wording, and no choice.
_REFIT_TOLERANCE = 1e-4  # In standard errors: REML stops a little differently on another CPU.
_MOST_SD_RATIO = 1.5  # Between a trait's residuals in two overlapping sets of people.


@dataclass(frozen=True)
class Run:
    """A run is one of the results that are being joined."""

    results: Results
    _known: dict[tuple[str | None, str], set[str]] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.results.directory)

    @property
    def record(self) -> RunRecord:
        return self.results.run

    def values(self, trait: str | None, column: str) -> set[str]:
        """What a column of a trait's rows holds, or of all traits' rows."""
        if (trait, column) not in self._known:
            tables = stream(self.results, trait, self.record.groups[0][1], [column])
            found = {value for table in tables for value in table[column].unique().to_pylist()}
            self._known[trait, column] = found - {None}
        return self._known[trait, column]

    @lazy
    def chromosomes(self) -> set[str]:
        """A scan may have stored few of its rows, and `sets` may have read chromosomes that have no set."""
        if self.record.chromosomes and self.record.table != SETS:
            return set(self.record.chromosomes)
        return set(map(self.record.genome.canonical, self.values(None, "chromosome")))

    @lazy
    def pieces(self) -> list[JoinedRun]:
        """The runs of `scan` or `sets` that it came from."""
        record = self.record
        traits, chromosomes = list(record.null_models), sorted(self.chromosomes)
        return record.joined or [
            JoinedRun(record.command, record.inputs, record.saved_null_models, traits, chromosomes)
        ]

    @lazy
    def has_autosomes(self) -> bool:
        return any(map(self.record.genome.is_autosome, self.chromosomes))


def _settings(record: RunRecord) -> dict[str, object]:
    """What every row of one result must have in common."""
    return {
        "kind of test": record.table,
        "approaches": list(next(iter(record.null_models.values())).approaches),
        "--chr-set": (record.genome.autosomes, record.genome.is_haploid),
        "windows": record.windows,
        **{name: value for name, value in record.conventions.items() if name not in _DESCRIPTIONS},
        "columns": scheme_of(record).schema.names,
    }


def _model_difference(mine: TraitRecord, theirs: TraitRecord, same_people: bool) -> str | None:
    """What tells two fits of a trait apart, if anything does."""
    terms = [[part.term for part in model.stage_1.variance_components or []] for model in (mine, theirs)]
    scores = [model.polygenic and model.polygenic.variants for model in (mine, theirs)]
    # A covariate that is constant or collinear in one set of people need not be so in another.
    named = [{*model.covariates, *model.dropped_covariates} for model in (mine, theirs)]
    pairs: dict[str, Sequence[object]] = {
        "covariates": named,
        "random effects": terms,
        "polygenic score": scores,
    }
    for what, (left, right) in pairs.items():
        if left != right:
            return what
    ratio = abs(math.log(mine.residuals.raw.sd / theirs.residuals.raw.sd))
    if not same_people:
        return "values" if ratio > math.log(_MOST_SD_RATIO) else None
    if mine.n != theirs.n:
        return f"samples ({mine.n:,} and {theirs.n:,})"
    effects = {effect.term: effect.estimate for effect in theirs.stage_1.fixed_effects}
    moved = (
        abs(effect.estimate - effects.get(effect.term, effect.estimate)) / (effect.standard_error or math.inf)
        for effect in mine.stage_1.fixed_effects
    )
    return "values" if max([ratio, *moved]) > _REFIT_TOLERANCE else None


def _refuse_overlap(first: Run, second: Run) -> None:
    for mine, theirs in product(first.pieces, second.pieces):
        if traits := set(mine.traits).intersection(theirs.traits):
            trait = min(traits)
            places = [f"chromosome {name}" for name in mine.chromosomes if name in theirs.chromosomes]
            if not places and first.record.table == SETS:  # Each would have tested a part of such a set.
                places = [f"set {name}" for name in first.values(trait, "set") & second.values(trait, "set")]
            if places:
                raise InputError(f"{first} and {second} overlap: both test {trait!r} on {min(places)}")


def _refuse_strangers(first: Run, second: Run) -> None:
    mine, theirs = _settings(first.record), _settings(second.record)
    for name in mine | theirs:
        if mine.get(name) != theirs.get(name):
            raise InputError(
                f"{first} and {second} differ in {name}: {mine.get(name)} and {theirs.get(name)}"
            )


def _null_models(runs: Sequence[Run]) -> dict[str, TraitRecord]:
    """Each trait's model on the autosomes. A run without autosomes may have had other people."""
    found: dict[str, tuple[Run, TraitRecord]] = {}
    for run in sorted(runs, key=lambda run: not run.has_autosomes):
        for trait, model in run.record.null_models.items():
            first, known = found.setdefault(trait, (run, model))
            if what := _model_difference(known, model, run.has_autosomes):
                raise InputError(f"{first} and {run} have different models of {trait!r}: the {what} differ")
            if known.recommended and not model.recommended:  # Structure that any run saw inflates them all.
                found[trait] = first, replace(known, recommended=None, structure=model.structure)
    return {trait: found[trait][1] for run in runs for trait in run.record.null_models}


def _own_models(runs: Sequence[Run], name: str, autosomal: dict[str, TraitRecord]) -> dict[str, TraitRecord]:
    """The models of X or Y that differ from the autosomes'."""
    found: dict[str, TraitRecord] = {}
    for run in (run for run in runs if name in run.chromosomes):
        record = run.record
        found |= {
            trait: model for trait, model in record.null_models.items() if model.n != autosomal[trait].n
        }
        found |= record.chromosome_x_null_models if name == "X" else record.chromosome_y_null_models
    return found


def joined_record(runs: Sequence[Run], command: str) -> RunRecord:
    """Refuse runs that overlap or have different models, and describe the others as one."""
    for run in runs[1:]:
        _refuse_strangers(runs[0], run)
    for first, second in combinations(runs, 2):
        _refuse_overlap(first, second)
    records, models = [run.record for run in runs], _null_models(runs)
    leader = next((run for run in runs if run.has_autosomes), runs[0]).record
    record = replace(
        leader,
        format_version=FORMAT_VERSION,
        command=command,
        versions=versions(),
        fingerprint=hashlib.sha256(" ".join(own.fingerprint for own in records).encode()).hexdigest()[:20],
        inputs=list({str(file): file for own in records for file in own.inputs}.values()),
        genome=next((own.genome for own in records if own.genome.split_par), leader.genome),
        samples=replace(
            leader.samples,
            traits={trait: model.n for trait, model in models.items()},
            covariates={name: kind for own in records for name, kind in own.samples.covariates.items()},
        ),
        null_models=models,
        chromosome_x_null_models=_own_models(runs, "X", models),
        chromosome_y_null_models=_own_models(runs, "Y", models),
        skipped_traits={
            trait: cause
            for own in records
            for trait, cause in own.skipped_traits.items()
            if trait not in models
        },
        saved_null_models=None,
        chromosomes=sorted({name for run in runs for name in run.chromosomes}),
        joined=[piece for run in runs for piece in run.pieces],
    )
    record.files = scheme_of(record).files
    return record
