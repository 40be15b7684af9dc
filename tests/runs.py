"""Comparing whole output directories."""

import numpy as np
import pandas as pd

from tests.support import assert_same_results, read_record, read_results, read_summary

SCAN = ["scan"]
SETS = ["sets", "--window", "400,1500", "--max-maf", "0.5"]


def assert_same_run(directory, expected, others=()):
    """The rows in order, the summary and the hits. Nothing else but `others` is left in the directory."""
    table = read_record(expected)["table"]
    names = {table, "summary.tsv", "hits.tsv", "run.json", "run.log", "tallies.arrow", *others}
    assert {path.name for path in directory.iterdir()} == names
    assert sorted(path.name for path in (directory / table).iterdir()) == read_record(directory)["parts"]
    assert_same_results(read_results(directory, table), read_results(expected, table))
    pd.testing.assert_frame_equal(read_summary(directory), read_summary(expected), rtol=1e-3)
    keys = ["trait", "approach", "id" if table == "variants" else "set"]
    hits = [
        pd.read_csv(path / "hits.tsv", sep="\t")[keys].to_numpy().tolist() for path in (directory, expected)
    ]
    assert sorted(hits[0]) == sorted(hits[1])


def looks_finished(directory):
    return any((directory / name).exists() for name in ("variants", "sets", "summary.tsv"))


def with_x(study, variants=20):
    """Move the last variants to chromosome X, where males are homozygous."""
    study.bim.loc[len(study.bim) - variants :, "chromosome"] = "X"
    males = study.genotypes[study.fam.sex == 1]
    males[:, -variants:] = np.where(males[:, -variants:] == 1, 2, males[:, -variants:])
    study.genotypes[study.fam.sex == 1] = males
    return study.write()
