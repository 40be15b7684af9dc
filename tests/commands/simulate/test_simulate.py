"""`simulate`: its draws, its bookkeeping, and a small version of the study with numeric bounds."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gwas2stage
from gwas2stage.commands.simulate.batches import Batch
from gwas2stage.commands.simulate.draws import TraitModel, VariantModel, family, stream
from gwas2stage.commands.simulate.options import ERRORS
from gwas2stage.commands.simulate.rates import Rejections
from tests import naive
from tests.support import FIVE, refusal, succeed

SIXTH = "RN-Aligned-Adj"
TINY = ["--n", 200, "--gamma0", "-2,-5", "--gamma-x", 1, "--alpha", 0.05, "--replicates", 2001]


def simulate(out, *options):
    succeed("simulate", *options, "--out", out, "--quiet")
    return pd.read_csv(out / "rates.tsv", sep="\t")


def by_approach(rates, query):
    return rates.query(f"test == 'score' and {query}").set_index("approach")


@pytest.mark.parametrize("gamma0", [-1, -5])
def test_genotypes_are_binomial_in_the_logistic_of_the_covariate(gamma0):
    covariate = np.array([-1.0] * 40 + [1, 2, 3])
    genotypes = VariantModel(gamma0, 2).draw(covariate, 20_000, stream(1)).unpacked().values
    frequency = special.expit(gamma0 + 2 * covariate)
    for copies in range(3):
        expected = stats.binom.pmf(copies, 2, frequency)
        errors = np.sqrt(expected * (1 - expected) / 20_000) + 2e-5
        assert (abs((genotypes == copies).mean(axis=0) - expected) < 4.5 * errors).all()


@pytest.mark.parametrize(
    ("errors", "cdf"),
    [
        ("normal", stats.norm.cdf),
        ("non-normal", stats.chi2(2).cdf),
        ("skewed", stats.chi2(1).cdf),
        ("heavy-tailed", stats.t(2).cdf),
        ("outlier", lambda e: 0.99 * stats.norm.cdf(e) + 0.01 * stats.norm.cdf(e / 3)),
        ("unequal-variances", lambda e: 0.9 * stats.norm.cdf(e) + 0.1 * stats.norm.cdf(e / 1.5)),
    ],
)
def test_errors_follow_their_models(errors, cdf):
    x = stream(0).normal(size=200_000)
    drawn = family(errors).draw(x, x, stream(1)) - x
    for point in (-3.5, -1, 0.5, 2, 4):
        share = cdf(point)
        assert abs(np.mean(drawn <= point) - share) <= 4 * np.sqrt(share * (1 - share) / len(x))


@pytest.mark.parametrize("gamma0", [-1, -5])
def test_a_batch_rejects_exactly_what_a_float64_regression_does(gamma0):
    trait, variant = TraitModel("non-normal", 1.0), VariantModel(gamma0, 1.5)
    (found,) = Batch(3, 0.2, FIVE, 150, [trait], [variant], 0.0, 0, 160).run().values()
    x, rng = stream(3, 150, 0, 0, "covariate").standard_normal(150), stream(3, 150, 0, 0, "non-normal")
    traits = [(family(trait.errors).draw(x, x, rng), rng.integers(2**63))[0] for _ in range(4)]
    genotypes = variant.draw(x, 40, stream(3, 150, 0, 0, gamma0, 1.5)).unpacked().values
    genotypes, design = genotypes[genotypes.any(axis=1)].T, np.column_stack([np.ones(150), x])
    for approach in FIVE:
        tests = pd.concat(naive.regress(*naive.stage_two(approach, y, design), genotypes) for y in traits)
        wald, score = found.rejections[approach, "wald"], found.rejections[approach, "score"]
        assert found.replicates == 160 and wald.tested == len(tests)
        assert wald.rate() == (tests.p_value < 0.2).mean() > 0
        assert score.rate() == (2 * stats.norm.sf(tests.score_z.abs()) < 0.2).mean()


def test_a_tally_gives_the_rate_its_batch_error_lambda_and_the_restoring_threshold():
    rng, total = np.random.default_rng(0), Rejections(0.01, None)
    statistics = rng.normal(size=(30, 5000)) * rng.uniform(1, 1.5, (30, 1))
    for row in statistics:
        batch = Rejections(0.01, None)
        batch.add(row)
        total.add_batch(batch)
    rates = (abs(statistics) > stats.norm.isf(0.005)).mean(axis=1)
    assert (total.rate(), total.standard_error()) == pytest.approx((rates.mean(), stats.sem(rates)))
    assert total.lambda_gc() == pytest.approx(np.median(statistics**2) / stats.chi2.median(1), abs=2e-3)
    threshold = total.calibrated_threshold()
    assert total.rate(threshold) <= 0.01 < total.rate(threshold - 1)
    expected = 2 * stats.norm.sf(np.quantile(abs(statistics), 0.99))
    assert total.p_value_at(threshold) == pytest.approx(expected, rel=0.02)


def test_the_table_depends_on_the_seed_and_not_on_threads_or_the_rest_of_the_grid(tmp_path):
    options = [*TINY, "--power-replicates", 21, "--beta", "0,0.5", "--errors"]
    rates = simulate(tmp_path / "a", *options, "outlier,zeros-30", "--threads", 1)
    gwas2stage.simulate(
        n=200,
        gamma0=[-2, -5],
        gamma_x=1,
        alpha=0.05,
        replicates=2001,
        power_replicates=21,
        beta=[0, 0.5],
        errors=["outlier", "zeros-30"],
        threads=3,
        out=tmp_path / "b",
        quiet=True,
    )
    assert (tmp_path / "a/rates.tsv").read_bytes() == (tmp_path / "b/rates.tsv").read_bytes()
    assert (
        " ".join(rates.columns[:10])
        == "errors n gamma0 gamma_x beta approach test replicates rate standard_error"
    )
    assert len(rates) == 2 * 2 * 2 * 6 * 2 and (rates.replicates == np.where(rates.beta, 21, 2001)).all()
    assert (rates.calibrated_power.notna() == (rates.beta > 0)).all()
    for name in ("power.png", "type_1_error.png"):
        assert (tmp_path / "a" / name).read_bytes().startswith(b"\x89PNG")

    part = rates.query("errors == 'outlier' and beta == 0").reset_index(drop=True)
    alone = simulate(tmp_path / "a", *TINY, "--beta", 0, "--errors", "outlier", "--overwrite")
    assert alone.rate.equals(part.rate) and not (tmp_path / "a/power.png").exists()
    assert not simulate(tmp_path / "c", *TINY, "--beta", 0, "--errors", "outlier", "--seed", 2).rate.equals(
        part.rate
    )


def test_skew_and_confounding_inflate_the_paper_s_approaches_but_not_the_sixth(tmp_path):
    grid = ["--errors", "normal,non-normal", "--n", 2000, "--gamma0=-7", "--gamma-x", "1,2", "--beta", 0]
    rates = simulate(tmp_path, *grid, "--replicates", 1e6)
    rates["ratio"] = rates.rate / 1e-4
    assert rates.query("errors == 'normal'").ratio.max() < 1.3
    some, high = (by_approach(rates, f"errors == 'non-normal' and gamma_x == {x}").ratio for x in (1, 2))
    # The centres are from a separate simulation, with 15 million tests a cell.
    assert some[FIVE].tolist() == pytest.approx([21.8, 21.6, 1.56, 1.86, 0.48], rel=0.2, abs=0.25)
    assert high[FIVE].tolist() == pytest.approx([6.6, 5.6, 3.07, 5.8, 0.01], rel=0.25, abs=0.1)
    assert 0.6 < some[SIXTH] < 1.25 and 0.5 < high[SIXTH] < 1.2


def test_power_is_lost_without_ranks_and_without_adjustment(tmp_path):
    grid = ["--errors", "normal,non-normal", "--n", 1000, "--gamma0=-2", "--gamma-x", 2, "--beta", 0.25]
    rates = simulate(tmp_path, *grid, "--alpha", 0.005, "--replicates", 1e5, "--power-replicates", 400)
    normal, skewed = (by_approach(rates, f"errors == '{errors}'") for errors in ("normal", "non-normal"))
    x = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    p = special.expit(-2 + 2 * x)
    variance = np.mean(2 * p * (1 - p)) + np.var(2 * p) - np.mean(2 * p * x) ** 2
    expected = stats.norm.sf(stats.norm.isf(0.0025) - 0.25 * np.sqrt(1000 * variance))
    assert normal.rate[["Resid-Adj", "RN-Resid-Adj", SIXTH]].tolist() == pytest.approx(
        [expected] * 3, abs=0.07
    )
    assert normal.rate["Resid-Unadj"] < expected - 0.2
    power = skewed.calibrated_power
    assert power[SIXTH] > power["RN-Resid-Adj"] - 0.05 > power["Resid-Adj"] + 0.3
    assert skewed.calibrated_alpha["RN-Trait-Adj"] < 0.005 and set(rates.beta) == {0.25}


@pytest.mark.parametrize("errors", ["zeros-60", "unequal-variances", "curved-mean"])
def test_the_recommended_approach_holds_under_ties_and_unequal_variances(tmp_path, errors):
    grid = ["--errors", errors, "--n", 3000, "--gamma0=-2", "--gamma-x", 1, "--beta", 0]
    rates = by_approach(simulate(tmp_path, *grid, "--replicates", 20_000), "beta == 0")
    assert rates.recommended_share[SIXTH] == 1
    assert rates.lambda_gc["RN-Resid-Adj"] > 1.08 and rates.lambda_gc[SIXTH] == pytest.approx(1, abs=0.06)


def test_a_cell_with_no_carriers_has_no_rate(tmp_path):
    grid = ["--errors", "normal", "--n", 50, "--gamma0=-15", "--gamma-x", 0, "--beta", "0,1"]
    rates = simulate(tmp_path, *grid, "--replicates", 1, "--alpha", 0.5)
    assert not rates.tested.any() and rates[["rate", "standard_error", "lambda_gc"]].isna().all(axis=None)


@pytest.mark.parametrize(
    "words",
    [
        ["--errors", "lopsided"],
        ["--errors", "zeros-100"],
        ["--n", 5],
        ["--alpha", 0],
        ["--replicates", 0.5],
        ["--gamma0", "nan"],
        ["--n", ",".join(map(str, range(100, 120)))],
    ],
)
def test_bad_options_are_refused(tmp_path, words):
    refusal("simulate", *words, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_an_output_that_exists_or_cannot_be_made_is_refused_before_the_work(tmp_path):
    (tmp_path / "rates.tsv").write_text("mine")
    assert "--overwrite" in refusal("simulate", "--out", tmp_path)
    assert "cannot be written" in refusal("simulate", "--out", tmp_path / "rates.tsv", "--overwrite")
    assert (tmp_path / "rates.tsv").read_text() == "mine"


def test_every_family_can_be_run(tmp_path):
    grid = ["--errors", ",".join(ERRORS), "--n", 200, "--gamma0=-1", "--gamma-x", 0, "--beta", 0]
    rates = simulate(tmp_path, *grid, "--alpha", 0.1, "--replicates", 3000, "--approach", "recommended")
    assert list(rates.errors.unique()) == list(ERRORS) and rates.rate.between(0.075, 0.125).all()
