"""The shards in a directory are checked, and become their run's result."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from gwas2stage.engine.finish import finish
from gwas2stage.engine.workspace import ShardState, Workspace
from gwas2stage.errors import InputError
from gwas2stage.genotypes.source import Stretch
from gwas2stage.options.run import Shard
from gwas2stage.progress import log
from gwas2stage.record import RunRecord
from gwas2stage.results.finished import Results


def as_ranges(numbers: Iterable[int]) -> str:
    """1-3,7: as schedulers take a job array."""
    runs = [
        [number for _, number in run]
        for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def shard_faults(
    workspace: Workspace, states: dict[Shard, ShardState], total: int, fingerprint: str
) -> dict[int, str]:
    """Why each shard that must run again is not ready to merge."""
    faults = {}
    for number in range(1, total + 1):
        state = states.get(Shard(number, total))
        if state is None:
            faults[number] = (
                "with a damaged state file"
                if workspace.state_path(Shard(number, total)).exists()
                else "missing"
            )
        elif state.fingerprint != fingerprint:
            faults[number] = "run with other inputs, options or null models"
        elif not state.finished or not workspace.is_complete(state):
            faults[number] = "unfinished"
    return faults


def load_states(workspace: Workspace) -> dict[Shard, ShardState]:
    """The most recently active last. Shards of one run share a record, which is large with many traits."""
    states: dict[Shard, ShardState] = {}
    records: dict[str, RunRecord] = {}
    for shard in workspace.shards():
        if state := workspace.load(shard):
            shared = records.setdefault(state.fingerprint, state.record)
            # A shard that sees no X or Y fits no models for it.
            shared.chromosome_x_null_models |= state.record.chromosome_x_null_models
            shared.chromosome_y_null_models |= state.record.chromosome_y_null_models
            shared.chromosomes = sorted({*shared.chromosomes, *state.record.chromosomes})
            state.record = shared
            states[shard] = state
    return states


def _refuse(workspace: Workspace, faults: dict[int, str], total: int) -> None:
    if faults:
        causes = "; ".join(
            f"{as_ranges(number for number in faults if faults[number] == cause)} {cause}"
            for cause in dict.fromkeys(faults.values())
        )
        raise InputError(f"{workspace.directory}: run shards {as_ranges(faults)} of {total} again ({causes})")


def _ready_shards(workspace: Workspace, total: int) -> list[ShardState]:
    """The `total` shards, if all have finished with the inputs that most of them had."""
    states = load_states(workspace)
    prints = Counter(state.fingerprint for shard, state in reversed(states.items()) if shard.total == total)
    _refuse(
        workspace,
        shard_faults(workspace, states, total, max(prints, key=prints.__getitem__, default="")),
        total,
    )
    return [states[Shard(number, total)] for number in range(1, total + 1)]


def _verify(workspace: Workspace, states: list[ShardState], threads: int) -> None:
    faults = {}
    with workspace.in_use(states[0]):
        for state in states:
            if damaged := workspace.damaged_files(state, threads):
                faults[state.shard.number] = f"with a damaged file, {damaged[0].name}"
                state.finished = False  # So that `submit`, which reads no parts, runs it again.
                workspace.save(state)
        _refuse(workspace, faults, len(states))


def _prove_coverage(workspace: Workspace, states: list[ShardState]) -> None:
    """The shards' stretches must follow one another from start to stop, without a gap or an overlap."""
    reached: dict[tuple[str, int, int], int] = {}
    stretches = sorted(Stretch(*stretch) for state in states for stretch in state.coverage)
    for of, first, end, start, stop in stretches:
        place = reached.setdefault((of, start, stop), start)
        reached[of, start, stop] = place if first == end else end if first == place else -1
    faults = [of for (of, _, stop), place in reached.items() if place != stop]
    # Shards that were cut in different ways would each claim their own whole.
    faults += ["the run"] * (len({frozenset(part[0] for part in state.coverage) for state in states}) > 1)
    if faults or not stretches:
        raise InputError(
            f"{workspace.directory}: the shards did not cover {[*faults, 'the run'][0]} exactly once:"
            " remove or remake any index of the genotypes, and run all of them again with --overwrite"
        )


def merge_shards(workspace: Workspace, overwrite: bool, threads: int, lines: list[str]) -> None:
    """Publish the run, unless that has been done. `lines` receives what is logged."""
    workspace.complete_publishing()
    if not (started := workspace.shards()):
        if not Results(workspace.directory).is_finished:
            raise InputError(f"{workspace.directory} holds no shards to merge")
        log.info(f"{workspace.directory} is already merged")
        return
    states = _ready_shards(workspace, started[-1].total)  # The run is the latest way of sharding.
    first, overwrite = states[0], overwrite or all(state.overwrite for state in states)
    workspace.check_replaceable(first.record.table, overwrite, first.record.files)
    _prove_coverage(workspace, states)
    _verify(workspace, states, threads)
    if not overwrite:
        workspace.refuse_other_work(first.fingerprint, len(states))
    lines += first.log
    repeated = set(first.log)
    lines += [line for state in states[1:] for line in state.log if line not in repeated]
    log.info(f"Merged {len(states):,} shards")
    finish(workspace, states, lines)
