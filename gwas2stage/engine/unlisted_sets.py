"""The sets that get no row, which a run counts over its shards and tells at the end."""

from collections.abc import Sequence

from gwas2stage.engine.workspace import ShardState
from gwas2stage.progress import log

# These are keys of `warnings` in run.json.
EMPTY_SETS = "sets with no qualifying variant"
PARTLY_EMPTY_SETS = "sets with no qualifying variant for some traits"
_SENTENCES = {
    EMPTY_SETS: "sets or windows have no variant that passes --max-maf and the filters, and so no row",
    PARTLY_EMPTY_SETS: "sets or windows have no row for some traits, in whose samples no variant passes",
}


def tell_unlisted_sets(states: Sequence[ShardState]) -> None:
    for name, sentence in _SENTENCES.items():
        if count := sum(state.counts.get(name, 0) for state in states):
            log.info(f"{count:,} {sentence}")
