"""`Results`, as a notebook uses it."""

import gc
import json
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import gwas2stage
from gwas2stage import InputError, Results
from tests.commands.support import rows
from tests.support import SIXTH, read_results, refusal


def scanned(study, **options):
    return gwas2stage.scan(bfile=study.prefix, pheno=study.directory / "pheno.tsv", quiet=True, **options)


def test_results_without_out_last_as_long_as_their_object(study, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    results = scanned(study)
    wanted = rows(read_results(results.directory), "skewed", SIXTH)
    pd.testing.assert_frame_equal(results.table("skewed", "recommended"), wanted)
    assert gwas2stage.export(results, trait="normal", format="tsv", out=study.directory / "e.tsv").exists()
    assert results.directory.is_relative_to(folder)
    del results
    gc.collect()
    for bad in ({"pheno_name": "absent"}, {"shard": "1/2"}, {"keep": Path("a\0")}, {"threads": 10**400}):
        with pytest.raises(InputError):
            scanned(study, **bad)
    assert not list(folder.iterdir())
    assert "--out is required" in refusal("scan", *study.inputs, status=2)


def test_every_bad_request_is_an_input_error(study):
    results = scanned(study, approach="Resid-Adj")
    assert list(results.table("normal", columns="id")) == ["id"]
    requests = [("absent",), (["normal"],), ("normal", "recommended"), ("normal", 3), (None, None, ["pval"])]
    for request in [*requests, (None, None, 3)]:
        with pytest.raises(InputError):
            results.table(*request)
    for directory in (None, 3, "", study.directory / "pheno.tsv"):
        with pytest.raises(InputError):
            Results(directory).summary()
    (results.directory / "hits.tsv").unlink()
    with pytest.raises(InputError, match=r"hits\.tsv is missing"):
        results.hits()
    (results.directory / "run.json").write_text(json.dumps({"program": "gwas2stage"}))
    with pytest.raises(InputError, match=r"run\.json is missing or damaged"):
        Results(results).table()
