"""Finished shards to a result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gwas2stage.engine.blocks import DIPLOID_SITES, HAPLOID_HETEROZYGOTES
from gwas2stage.engine.workspace import ShardState, Workspace
from gwas2stage.progress import log
from gwas2stage.record import (
    Resources,
)
from gwas2stage.results.schema import HITS, LOG, SUMMARY, TALLIES
from gwas2stage.results.summary import closing_table, summarise, write_hits, write_summary
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tally_files import add_tallies
from gwas2stage.text.writing import write_table

# These are keys of `warnings` in run.json.
EMPTY_SETS = "sets with no qualifying variant"
PARTLY_EMPTY_SETS = "sets with no qualifying variant for some traits"
_SENTENCES = {
    EMPTY_SETS: "sets or windows have no variant that passes --max-maf and the filters, and so no row",
    PARTLY_EMPTY_SETS: "sets or windows have no row for some traits, in whose samples no variant passes",
}


def _tell_unlisted_sets(states: Sequence[ShardState]) -> None:
    for name, sentence in _SENTENCES.items():
        if count := sum(state.counts.get(name, 0) for state in states):
            log.info(f"{count:,} {sentence}")


def _warn_of(counts: Counter[str]) -> None:
    if counts[HAPLOID_HETEROZYGOTES]:
        log.warning(
            f"{counts[HAPLOID_HETEROZYGOTES]:,} heterozygous calls on X in males, or on Y or MT, were set to"
            " missing. Many of them mean wrong sex codes (plink2 --check-sex)"
        )
    if counts[DIPLOID_SITES]:
        log.warning(
            f"{counts[DIPLOID_SITES]:,} variants are heterozygous in many males or haploid samples, and were"
            " not tested: give --split-par for the pseudo-autosomal regions or --chr-set for another"
            " species, or correct the sex codes"
        )


def finish(workspace: Workspace, states: Sequence[ShardState], lines: list[str]) -> None:
    """`lines` is the log so far, and still receives what is logged."""
    counts = sum((Counter(state.counts) for state in states), Counter())
    record = replace(
        states[0].record,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        warnings=dict(counts),
        resources=Resources(
            shards=len(states),
            threads=max(state.resources["threads"] for state in states),
            seconds=round(sum(state.resources["seconds"] for state in states), 2),
            peak_memory_bytes=max(state.resources["peak_memory_bytes"] for state in states),
        ),
        parts=sorted(name for state in states for name in state.parts),
    )
    stored = [workspace.parts_folder(state) / name for state in states for name in state.tallies]
    _warn_of(counts)
    _tell_unlisted_sets(states)
    with workspace.publishing(record) as folder:
        tallies = add_tallies(stored, scheme_of(record), len(record.groups), folder / TALLIES)
        rows = summarise(record, tallies)
        if not any(row["n_tested"] for row in rows):
            log.warning("nothing could be tested: see the filters, and the status column")
        write_summary(folder / SUMMARY, rows)
        write_hits(folder / HITS, tallies)
        for name, table in scheme_of(record).digests(record, tallies).items():
            write_table(folder / name, table)
        closing = f"\n{closing_table(record, rows)}\n\nResults: {workspace.directory}"
        (folder / LOG).write_text("\n".join([*lines, closing, ""]), "utf-8", "backslashreplace")
    log.info(closing)
