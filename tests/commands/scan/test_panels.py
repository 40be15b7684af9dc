"""Many traits: --max-p, --hit-threshold, passes, shared parts and cis windows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gwas2stage import Results
from gwas2stage.stats.cis import q_values, trait_neg_log10_p
from tests.interrupt import killed
from tests.runs import with_x
from tests.support import assert_same_results, make_study, read_summary, refusal, succeed

ONE = ["--approach", "Resid-Adj", "--threads", 2]


def run(study, name, *options):
    succeed("scan", *study.inputs, *options, "--out", study.directory / name)
    return Results(study.directory / name)


@pytest.mark.parametrize("kernel", ["dosage", "packed"])
def test_max_p_keeps_the_rows_of_a_whole_run_and_all_its_counts(study, kernel):
    options = ["--kernel", kernel, "--hit-threshold", 0.1, "--maf", 0.1, "--chunk-size", 25]
    whole, kept = run(with_x(study), "whole", *options), run(study, "kept", *options, "--max-p", 0.03)
    rows, hits = whole.table(), kept.hits()
    assert_same_results(kept.table(), rows[rows.p_value <= 0.03])
    pd.testing.assert_frame_equal(kept.summary(), whole.summary())
    assert sorted(hits.p_value) == pytest.approx(sorted(rows.p_value[rows.p_value < 0.1]))
    assert set(hits.approach[hits.recommended]) == {"RN-Aligned-Adj"} and not hits.recommended.all()
    assert kept.summary().query("test == 'wald'").n_hits.sum() == len(hits)


def test_rough_products_change_no_row_and_no_count(tmp_path):
    study, rng = make_study(tmp_path, 500, 3000, frequencies=(0.002, 0.9)), np.random.default_rng(5)
    study.pheno["skewed"] = study.pheno.skewed.mask(rng.random(500) < 0.05)
    options = [*ONE, "--approach", "Resid-Unadj", "--hit-threshold", 0.002]
    whole = run(study.write(), "whole", *options, "--kernel", "dosage")
    kept, rows = run(study, "kept", *options, "--kernel", "packed", "--max-p", 0.01), whole.table()
    assert_same_results(kept.table(), rows[rows.p_value <= 0.01], 1e-6)
    pd.testing.assert_frame_equal(kept.summary(), whole.summary(), rtol=0, atol=5e-3)
    np.testing.assert_allclose(kept.summary().lambda_gc, whole.summary().lambda_gc, atol=1e-3)


def test_a_filter_that_nothing_passes_leaves_a_readable_table(study):
    results = run(study, "out", *ONE, "--max-p", 1e-200)
    assert list(pd.read_parquet(results.directory / "variants")) == list(results.table("normal"))
    assert results.table().empty and results.summary().n_tested.min() == 60


def saved(study):
    return ["--bfile", study.prefix, "--null", study.directory / "null.zip", "--threads", 2]


def run_saved(study, name, *options):
    succeed("scan", *saved(study), *options, "--out", study.directory / name)
    return Results(study.directory / name)


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Two passes of traits, with their own missing values and with positions in no order."""
    study, rng = with_x(make_study(tmp_path_factory.mktemp("panel"), 90, 50), 10), np.random.default_rng(1)
    traits = pd.DataFrame(rng.normal(size=(90, 270))).add_prefix("t")
    traits["t3"] += 3 * np.nan_to_num(study.genotypes[:, 5])
    study.pheno = study.pheno[["FID", "IID"]].join(traits.mask(rng.random(traits.shape) < 0.01))
    places = study.bim.iloc[np.r_[rng.integers(50, size=3), 5, rng.integers(50, size=266)]]
    positions = pd.DataFrame(
        {"trait": list(traits), "chr": "chr" + places.chromosome, "pos": places.position}
    )
    positions[:-1].to_csv(study.directory / "positions.csv", index=False)
    succeed("fit", *study.write().inputs, *ONE, "--out", study.directory / "null.zip")
    whole = run_saved(study, "whole")
    rows = whole.table().merge(positions[:-1], on="trait", how="left")
    near = ("chr" + rows.chromosome == rows.chr) & ((rows.base_pair_location - rows.pos).abs() <= 390)
    return study, whole, near, ["--cis", study.directory / "positions.csv", "--cis-window", 390]


def by_trait(rows):
    return rows.sort_values("trait", kind="stable")


def test_many_traits_share_parts_and_get_a_digest(panel):
    study, whole, *_ = panel
    assert len(whole.parts()) == 2 and len(pd.read_parquet(whole.directory / "variants")) == 270 * 50
    assert list(whole.table().trait[::50]) == list(study.pheno)[2:]
    alone = run(study, "alone", *ONE, "--pheno-name", "t260")
    assert_same_results(whole.table("t260"), alone.table())
    assert whole.summary().query("trait == 't260'").lambda_gc.tolist() == alone.summary().lambda_gc.tolist()
    closing = (whole.directory / "run.log").read_text().split("\n\n", 1)[1]
    assert "traits with hits" in closing and len(closing.splitlines()) < 10


def test_cis_rows_are_those_of_a_whole_run_also_in_shards_and_after_a_kill(panel):
    study, whole, near, cis = panel
    rows, only = whole.table(), run_saved(study, "cis", *cis)
    assert_same_results(by_trait(only.table()), by_trait(rows[near]))
    table = only.text_table("cis.tsv").set_index("trait")
    tested = rows[near & (rows.status == "ok")].groupby("trait")
    np.testing.assert_allclose(table.p_value[tested.p_value.min().index], tested.p_value.min(), 1e-5)
    assert table.n_tested.to_dict() == tested.size().to_dict() | {"t269": 0}
    assert table.id["t3"] == "v5" and list(table.index[table.q_value < 0.01]) == ["t3"]
    assert stats.kstest(table.trait_p_value.dropna(), "uniform").pvalue > 0.01

    out = study.directory / "both"
    words = ["scan", *saved(study), *cis, "--max-p", 0.01, "--out", out, "--resume", "--chunk-size", 13]
    assert killed(*words, "--shard", "1/2", step=22)
    assert "Resuming after" in succeed(*words, "--shard", "1/2").stderr
    succeed(*words, "--shard", "2/2")
    succeed("merge", out)
    assert_same_results(by_trait(Results(out).table()), by_trait(rows[near | (rows.p_value <= 0.01)]))
    pd.testing.assert_frame_equal(Results(out).text_table("cis.tsv").set_index("trait"), table, rtol=1e-3)
    summaries = [by_trait(read_summary(folder)).reset_index(drop=True) for folder in (out, whole.directory)]
    pd.testing.assert_frame_equal(*summaries, rtol=1e-3)


@pytest.mark.parametrize("kernel", ["dosage", "packed"])
def test_trait_p_values_agree_with_permutation_under_ld(tmp_path, kernel):
    study, rng = make_study(tmp_path, 300, 200, missing=0), np.random.default_rng(2)
    latent = rng.normal(size=(2, 300, 200))
    for variant in range(1, 200):
        latent[..., variant] = 0.99 * latent[..., variant - 1] + 0.141 * latent[..., variant]
    study.genotypes = genotypes = (latent > 0.4).sum(axis=0).astype(float)
    values = rng.normal(size=(300, 12)) + np.outer(genotypes[:, 70], np.linspace(0, 0.3, 12))
    study.pheno = study.pheno[["FID", "IID"]].join(pd.DataFrame(values).add_prefix("t"))
    lines = [f"1\t4999\t5000\tt{index}\n" for index in range(12)]
    (tmp_path / "genes.bed").write_text("".join(["#chr\tstart\tend\tphenotype_id\n", *lines]))
    table = run(
        study.write(), "out", *ONE, "--kernel", kernel, "--covar-name", "pc", "--cis", tmp_path / "genes.bed"
    )
    basis = np.linalg.qr(np.column_stack([np.ones(300), study.covar.pc])).Q

    def unit_residuals(matrix):
        left = matrix - basis @ (basis.T @ matrix)
        return left / np.linalg.norm(left, axis=0)

    variants = unit_residuals(genotypes)
    for row, trait in zip(table.text_table("cis.tsv").itertuples(), unit_residuals(values).T, strict=True):
        shuffled = unit_residuals(rng.permuted(np.tile(trait, (2000, 1)), axis=1).T)
        expected = np.mean(np.abs(variants.T @ shuffled).max(axis=0) >= np.abs(trait @ variants).max())
        assert row.trait_p_value == pytest.approx(expected, rel=0.25, abs=0.004)
        assert row.trait_p_value < 200 * row.p_value * (0.5 if expected > 0.01 else 1)


def test_trait_p_values_at_the_extremes():
    maxima = -np.log10(np.random.default_rng(0).random(500))
    assert trait_neg_log10_p(3.0, maxima, 1, 0) == pytest.approx(3)
    assert 10 ** -trait_neg_log10_p(2.0, 0 * maxima, 50, 50) == pytest.approx(1 - 0.99**50)
    assert 898 <= trait_neg_log10_p(900.0, maxima + 1, 100, 0) <= 900
    assert trait_neg_log10_p(0.0, maxima, 10, 0) == pytest.approx(0, abs=1e-6)
    p = np.array([0.04, np.nan, 0.001, 0.3, 0.02, 0.9, 0.1])
    expected = np.maximum(stats.false_discovery_control(np.delete(p, 1)) * 4 / 6, np.delete(p, 1))
    np.testing.assert_allclose(np.delete(q_values(p), 1), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trait chr pos\nnormal 1 12kb", "line 2: '12kb' is not a position"),
        ("trait chr start end\nnormal 1 9 5", "line 2: the start is after the end"),
        ("trait chr pos\nnormal 1 5\nnormal 2 5", "line 3: 'normal' has another position"),
        ("trait chr pos\nother 1 5", "has no position for 'normal', 'skewed'"),
        ("trait chr\nnormal 1", "needs a header with trait, chromosome, and position"),
        ("normal 1 5", "needs a header with trait, chromosome, and position"),
    ],
)
def test_a_bad_file_of_positions(study, tmp_path, text, message):
    (tmp_path / "cis.txt").write_text(text)
    assert message in refusal(
        "scan", *study.inputs, *ONE, "--cis", tmp_path / "cis.txt", "--out", tmp_path / "o"
    )
