"""Tallies against exact counts and medians, and the memory that they take."""

import errno
import json
import resource
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gwas2stage.record import RunRecord
from gwas2stage.results.tables import scheme_of
from gwas2stage.results.tally_files import read_totals
from gwas2stage.stats.inflation import BINS, Histograms, bins_of
from tests.runs import SCAN, SETS
from tests.support import COMMAND, make_study, read_record, read_results, read_summary, refusal, succeed


@pytest.mark.parametrize("seed", range(4))
def test_histograms_count_every_test_once(seed):
    rng, histograms, expected = np.random.default_rng(seed), Histograms(3), np.zeros(3 * BINS)
    for size in (0, 1, 256, 40_000, 700):
        strengths = rng.exponential(rng.choice([0.43, 30]), size).round(
            rng.choice([1, 9])
        )  # Ties fill bytes.
        which, tested = rng.integers(3, size=size), rng.random(size) > 0.1
        histograms.add_tests(which, np.where(tested, strengths, np.nan))
        expected += np.bincount((which * BINS + bins_of(strengths))[tested], minlength=3 * BINS)
    for _ in range(3):
        histograms.add_tests(np.ones(300, np.int64), np.zeros(300))
    expected[BINS] += 900
    np.testing.assert_array_equal(np.bincount(*histograms.entries(), minlength=3 * BINS), expected)


@pytest.mark.parametrize("command", [SCAN, SETS], ids=["scan", "sets"])
def test_merged_tallies_give_the_exact_summary_and_are_kept(study, tmp_path, command):
    study.pheno["normal"] += 2 * np.nan_to_num(study.genotypes[:, 3] + study.genotypes[:, 50])
    study.pheno = study.pheno.assign(third=study.pheno.normal**2, fourth=-study.pheno.skewed)  # Two batches.
    out, inputs = tmp_path / "out", study.write().inputs
    for shard in ("1/2", "2/2"):
        succeed(*command, *inputs, "--out", out, "--shard", shard, "--chunk-size", 12, "--threads", 1)
    succeed("merge", out)
    record = read_record(out)
    rows, summary, scheme = (
        read_results(out, record["table"]),
        read_summary(out),
        scheme_of(RunRecord.from_json(record)),
    )
    for line in summary.itertuples():
        own = rows[(rows.trait == line.trait) & (rows.approach == line.approach)]
        own = own[own.window == line.window] if command is SETS else own
        p = own[f"{line.test}_p_value".removeprefix("wald_")].dropna()
        exact = stats.chi2.isf(p.median(), 1) / stats.chi2.isf(0.5, 1)
        assert line.lambda_gc == pytest.approx(exact, abs=1e-3, rel=2e-4)
        assert (line.n_tested, line.n_hits) == (len(p), sum(p < (0.05 / len(p) if command is SETS else 5e-8)))
    kept = read_totals([out / "tallies.arrow"] * 2, scheme, len(scheme.record.groups))
    twice = [scheme.conclude(*totals) for totals in kept]
    doubled = pd.DataFrame([row for tally in twice for row in tally.summary_rows])
    assert doubled.n_tested.tolist() == (2 * summary.n_tested).tolist()
    np.testing.assert_allclose(doubled.lambda_gc, summary.lambda_gc, atol=1e-6)
    assert summary.n_hits.sum() > 0
    if command is SCAN:
        assert sum(len(tally.hit_rows) for tally in twice) == 2 * sum(rows.p_value < 5e-8)


def test_a_result_without_tallies_can_be_replaced(study, tmp_path):
    words, out = (
        ["scan", *study.inputs, "--approach", "Resid-Adj", "--out", tmp_path / "out"],
        tmp_path / "out",
    )
    succeed(*words)
    (out / "run.json").write_text(json.dumps({k: v for k, v in read_record(out).items() if k != "files"}))
    assert "is not from gwas2stage" in refusal(*words, "--overwrite")
    (out / "tallies.arrow").unlink()
    succeed(*words, "--overwrite")
    assert (out / "tallies.arrow").exists()


def test_many_traits_fit_in_a_capped_address_space(tmp_path):
    study = make_study(tmp_path, samples=60, variants=20)
    traits = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 400))).add_prefix("t")
    study.pheno = study.pheno[["FID", "IID"]].join(traits)
    done = subprocess.run(
        [*COMMAND, "scan", *study.write().inputs, "--out", tmp_path / "out", "--threads", "1", "--quiet"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert len(read_summary(tmp_path / "out")) == 400 * 6 * 2
    assert (tmp_path / "out/tallies.arrow").stat().st_size < 400 * 6 * 300


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.ENOMEM, "no memory"), RuntimeError("can't start new thread")]
)
def test_a_failure_to_allocate_gives_a_plain_message(study, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(Histograms, "__init__", fail)
    assert "out of memory: ask for more" in refusal("scan", *study.inputs, "--out", tmp_path / "out")
