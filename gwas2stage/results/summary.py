"""summary.tsv, hits.tsv, and the table that ends a run on the terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import texts, to_arrow
from gwas2stage.record import (
    RunRecord,
)
from gwas2stage.results.schema import SETS
from gwas2stage.results.tally import Tally
from gwas2stage.results.verdict import verdict
from gwas2stage.text.writing import write_table

_LEADING = ("trait", "approach", "test", "n_tested", "lambda_gc", "recommended", "n")


def summarise(record: RunRecord, tallies: Sequence[Tally]) -> list[dict[str, Any]]:
    rows = []
    for (trait, approach), tally in zip(record.groups, tallies, strict=True):
        model = record.null_models[trait]
        known = {
            "trait": trait,
            "approach": approach,
            "n": model.n,
            "recommended": approach == model.recommended,
        }
        said = {"verdict": verdict(model)}
        rows += [dict.fromkeys(_LEADING) | known | row | said for row in tally.summary()]
    return rows


def _cell(value: object) -> str:
    return "NA" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)


def write_summary(path: Path, rows: list[dict[str, Any]]) -> None:
    write_table(path, pa.table({name: texts(_cell(row[name]) for row in rows) for name in rows[0]}))


def write_hits(path: Path, tallies: Sequence[Tally]) -> None:
    tables, strengths = zip(*(tally.hits() for tally in tallies), strict=True)
    order = np.argsort(-np.concatenate(strengths), kind="stable")
    write_table(path, pa.concat_tables(tables).take(to_arrow(order)))


def closing_table(record: RunRecord, rows: list[dict[str, Any]]) -> str:
    """A scan's Wald tests or all the set tests, and the verdict on each trait."""
    of_sets = record.table == SETS
    names = ["trait", "approach", *["test"] * of_sets]
    numbers = [*["window"] * of_sets, "n", "lambda_gc", "hits"]
    lines = [[*names, *numbers, ""]]
    for row in rows:
        if of_sets or row["test"] == "wald":
            cells = row | {
                "window": str(row.get("window") or "named"),
                "n": f"{row['n']:,}",
                "lambda_gc": "NA" if row["lambda_gc"] is None else f"{row['lambda_gc']:.3f}",
                "hits": f"{row['n_hits']:,}",
            }
            lines.append([*(cells[name] for name in names + numbers), "<- recommended" * row["recommended"]])
    columns = [
        [(str.rjust if column[0] in numbers else str.ljust)(cell, width) for cell in column]
        for column in zip(*lines, strict=True)
        for width in [max(map(len, column))]
    ]
    text = ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
    verdicts = [f"{trait}: {verdict(model)}" for trait, model in record.null_models.items()]
    return "\n".join([*text, "", *verdicts])
