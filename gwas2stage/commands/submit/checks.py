"""Before anything is queued: whether the inputs are sound, and what is left to do."""

from dataclasses import dataclass, replace
from pathlib import Path

from gwas2stage.commands.fit import FitRequest
from gwas2stage.commands.merge.shards import load_states, shard_faults
from gwas2stage.commands.scan.catalogue import check_filters
from gwas2stage.commands.sets.command import check_set_files
from gwas2stage.commands.sets.options import SetOptions
from gwas2stage.engine.request import Request
from gwas2stage.engine.workspace import Workspace
from gwas2stage.errors import InputError
from gwas2stage.genotypes.selection import NOTHING_SELECTED, VariantSelection
from gwas2stage.genotypes.source import Source
from gwas2stage.samples.assemble import assemble_cohort
from gwas2stage.samples.sex import agreed_sex, read_sex
from gwas2stage.study.fitting import conditioning_records, depends_on_sex, refuse_unfitted
from gwas2stage.study.matching import MatchedStudy
from gwas2stage.study.saved import SavedStudy


def check_inputs(request: Request, source: Source) -> None:
    """What is quick enough for a login node: no genotype or GRM is read, and no model is fitted."""
    for file in request.files(source):
        file.stat()
        if not file.is_file():
            raise InputError(f"{file} is not a plain file, so the jobs could not read it")
    check_filters(request.quality, source)
    saved = MatchedStudy(request.run.null, source) if request.run.null else None  # It may name the genome.
    selection = VariantSelection.read(request.variants)
    if next(selection.variants(source), None) is None:
        raise InputError(NOTHING_SELECTED)
    if request.command == "sets":
        check_set_files(request.options(SetOptions))
    if saved:
        if not saved.suits_all:
            saved.check(selection.sex_chromosomes(source))
        return
    model, approach, mixed, samples, _ = request.null
    sex = agreed_sex({source.samples.source: source.samples.sex, **read_sex(source.samples, model)})
    if not sex.any() and "Y" in depends_on_sex(source.genome, selection.sex_chromosomes(source)):
        refuse_unfitted("Y", sex, "the study")
    conditioning_records(source, model)
    assemble_cohort(source.samples, model, samples, approach, replace(mixed, grm=()), {})


@dataclass(frozen=True)
class Remaining:
    """An earlier submission, if there was one, has left this to do."""

    fit: bool
    shards: list[int]
    stale: list[Path]  # The work of another run, to remove first.


def _is_fitted(fit: FitRequest, source: Source) -> bool:
    try:
        return SavedStudy(fit.saved.out).origin["fingerprint"] == fit.origin(source)["fingerprint"]
    except (InputError, FileNotFoundError):
        return False


def remaining_work(task: Request, fit: FitRequest | None, source: Source, total: int) -> Remaining:
    """`task` is what each shard runs, on the null models of `fit` or on the user's own."""
    workspace = Workspace(task.run.out)
    states, must_fit = load_states(workspace), fit is not None and not _is_fitted(fit, source)
    fingerprint = "" if must_fit else task.fingerprint(task.inputs(source))
    others = [
        state for state in states.values() if (state.fingerprint, state.shard.total) != (fingerprint, total)
    ]
    if any(state.done for state in others) and not task.common.overwrite:
        raise InputError(
            f"{workspace.directory} was begun with other inputs or options, in {others[0].shard.total}"
            " shards: restore them, or add --overwrite to start again"
        )
    stale = sorted({path.absolute() for state in others for path in workspace.paths_of(state)})
    return Remaining(must_fit, list(shard_faults(workspace, states, total, fingerprint)), stale)
