"""The aligned scores as a phenotype table, for use in other programs."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import to_arrow
from gwas2stage.files import refuse_existing, replacing
from gwas2stage.models.null import NullModel
from gwas2stage.samples.ids import SampleIds
from gwas2stage.text.writing import write_table

_OWNER_ONLY = 0o600


def write_scores(path: Path, ids: SampleIds, models: Sequence[NullModel], overwrite: bool) -> None:
    """`ids` are the cohort's. Shards and resumed runs write the same file again, which needs no leave."""
    names, columns = ["FID", "IID"], [ids.individual if ids.family is None else ids.family, ids.individual]
    for model in models:
        scores = np.full(len(ids), np.nan)
        scores[model.design.rows] = model.aligned_scores
        names.append(model.trait)
        columns.append(to_arrow(scores, ~np.isnan(scores)))
    with replacing(path) as temporary:
        temporary.touch(_OWNER_ONLY)
        write_table(temporary, pa.table(columns, names))
        refuse_existing(path, overwrite or (path.is_file() and filecmp.cmp(temporary, path, shallow=False)))
