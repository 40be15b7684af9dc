"""Finished shards become a result: summary.tsv, hits.tsv, and the table that ends a run on the console."""

from collections import Counter, defaultdict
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
from gwas2stage.results.tally import Scheme, Tally, recommended_column
from gwas2stage.results.tally_files import add_tallies
from gwas2stage.results.verdict import advice, verdict
from gwas2stage.text.writing import write_table

_LEADING = ("trait", "approach", "test", "n_tested", "lambda_gc", "recommended", "n")
_RIGHT_ALIGNED = ("window", "n", "traits", "lambda_gc", "hits", "traits with hits")
_MOST_LISTED_TRAITS = 12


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


def _hits(record: RunRecord, tallies: Sequence[Tally]) -> pa.Table:
    order = np.argsort(-np.concatenate([tally.hit_neg_log10_p for tally in tallies]), kind="stable")
    table = pa.concat_tables(tally.hit_rows for tally in tallies)
    marks = recommended_column(record, [len(tally.hit_rows) for tally in tallies])
    return table.append_column("recommended", marks).take(to_arrow(order))


def _lambda(value: float | None) -> str:
    return "NA" if value is None else f"{value:.3f}"


def _hit_count(rows: list[dict[str, Any]]) -> str:
    return "NA" if rows[0]["n_hits"] is None else f"{sum(row['n_hits'] for row in rows):,}"


def _trait_line(row: dict[str, Any], labels: dict[str, str]) -> dict[str, str]:
    cells = {"n": f"{row['n']:,}", "lambda_gc": _lambda(row["lambda_gc"]), "hits": _hit_count([row])}
    return {"trait": row["trait"], **labels, **cells, "": "<- recommended" * row["recommended"]}


def _panel_line(rows: list[dict[str, Any]], labels: dict[str, str]) -> dict[str, str]:
    """Return one line for the same test of many traits."""
    values = [row["lambda_gc"] for row in rows if row["lambda_gc"] is not None]
    low, middle, high = map(_lambda, np.quantile(values, [0, 0.5, 1]) if values else [None] * 3)
    return labels | {
        "traits": f"{len(rows):,}",
        "lambda_gc": f"{middle} ({low} to {high})",
        "hits": _hit_count(rows),
        "traits with hits": f"{sum(bool(row['n_hits']) for row in rows):,}",
        "": "<- recommended" * any(row["recommended"] for row in rows),
    }


def _console_table(scheme: Scheme, rows: list[dict[str, Any]]) -> str:
    """Return the summary's rows that the scheme shows, and the verdicts. Many traits get only a digest."""
    models = scheme.record.null_models
    shown = [
        (row, {"approach": row["approach"], **labels})
        for row in rows
        if (labels := scheme.console_labels(row)) is not None
    ]
    if len(models) <= _MOST_LISTED_TRAITS:
        lines = [_trait_line(*pair) for pair in shown]
        verdicts = [f"{trait}: {verdict(model)}" for trait, model in models.items()]
    else:
        alike = defaultdict(list)
        for row, labels in shown:
            alike[tuple(labels.items())].append(row)
        lines = [_panel_line(own, dict(labels)) for labels, own in alike.items()]
        verdicts = [f"lambda_gc is the traits' median and range. {SUMMARY} has each trait and its verdict."]
        examples = {model.recommended: trait for trait, model in reversed(models.items())}
        for name, count in Counter(model.recommended for model in models.values()).items():
            verdicts.append(f"{count:,} traits, such as {examples[name]}: {advice(models[examples[name]])}")
    columns = []
    for name in lines[0]:
        cells = [name, *(line[name] for line in lines)]
        width, justify = max(map(len, cells)), str.rjust if name in _RIGHT_ALIGNED else str.ljust
        columns.append([justify(cell, width) for cell in cells])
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
            HITS: _hits(record, tallies),
            **scheme.digests(record, tallies),
        }.items():
            write_table(folder / name, table)
        closing = f"\n{_console_table(scheme, rows)}\n\nResults: {workspace.directory}"
        (folder / LOG).write_text("\n".join([*lines, closing, ""]), "utf-8", "backslashreplace")
    log.info(closing)
