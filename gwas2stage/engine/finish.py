"""Finished shards become a result: summary.tsv, hits.tsv, and the table that ends a run on the console."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import texts, to_arrow
from gwas2stage.engine.blocks import WARNINGS
from gwas2stage.engine.workspace import ShardState, Workspace
from gwas2stage.progress import log
from gwas2stage.record import Resources, RunRecord
from gwas2stage.results.schema import HITS, LOG, SUMMARY, TALLIES
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tally import Scheme, Tally
from gwas2stage.results.tally_files import add_tallies
from gwas2stage.results.verdict import verdict
from gwas2stage.text.writing import write_table

_LEADING = ("trait", "approach", "test", "n_tested", "lambda_gc", "recommended", "n")
_RIGHT_ALIGNED = ("window", "n", "lambda_gc", "hits")


def _summary_rows(record: RunRecord, tallies: Sequence[Tally]) -> list[dict[str, Any]]:
    rows = []
    for (trait, approach), tally in zip(record.groups, tallies, strict=True):
        model = record.null_models[trait]
        known = dict.fromkeys(_LEADING) | {"trait": trait, "approach": approach, "n": model.n}
        said = {"recommended": approach == model.recommended, "verdict": verdict(model)}
        rows += [known | row | said for row in tally.summary_rows]
    return rows


def _cell(value: object) -> str:
    return "NA" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)


def _hits(tallies: Sequence[Tally]) -> pa.Table:
    order = np.argsort(-np.concatenate([tally.hit_neg_log10_p for tally in tallies]), kind="stable")
    return pa.concat_tables(tally.hit_rows for tally in tallies).take(to_arrow(order))


def _console_table(scheme: Scheme, rows: list[dict[str, Any]]) -> str:
    """Return the rows of the summary that the scheme shows, and the verdict on each trait."""
    lines = [
        {"trait": row["trait"], "approach": row["approach"], **labels, "n": f"{row['n']:,}"}
        | {"lambda_gc": "NA" if row["lambda_gc"] is None else f"{row['lambda_gc']:.3f}"}
        | {"hits": f"{row['n_hits']:,}", "": "<- recommended" * row["recommended"]}
        for row in rows
        if (labels := scheme.console_labels(row)) is not None
    ]
    columns = []
    for name in lines[0]:
        cells, justify = (
            [name, *(line[name] for line in lines)],
            str.rjust if name in _RIGHT_ALIGNED else str.ljust,
        )
        width = max(map(len, cells))
        columns.append([justify(cell, width) for cell in cells])
    verdicts = [f"{trait}: {verdict(model)}" for trait, model in scheme.record.null_models.items()]
    return "\n".join([*("  ".join(line).rstrip() for line in zip(*columns, strict=True)), "", *verdicts])


def finish(workspace: Workspace, states: Sequence[ShardState], lines: list[str]) -> None:
    """Publish the shards as one result. `lines` is the log so far, and still receives what is logged."""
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
    scheme = scheme_of(record)
    for tell, sentences in ((log.warning, WARNINGS), (log.info, scheme.sentences)):
        for name, sentence in sentences:
            if counts[name]:
                tell(f"{counts[name]:,} {sentence}")
    with workspace.publishing(record) as folder:
        tallies = add_tallies(stored, scheme, len(record.groups), folder / TALLIES)
        rows = _summary_rows(record, tallies)
        if not any(row["n_tested"] for row in rows):
            log.warning("nothing could be tested: see the filters, and the status column")
        summary = pa.table({name: texts(_cell(row[name]) for row in rows) for name in rows[0]})
        for name, table in {
            SUMMARY: summary,
            HITS: _hits(tallies),
            **scheme.digests(record, tallies),
        }.items():
            write_table(folder / name, table)
        closing = f"\n{_console_table(scheme, rows)}\n\nResults: {workspace.directory}"
        (folder / LOG).write_text("\n".join([*lines, closing, ""]), "utf-8", "backslashreplace")
    log.info(closing)
