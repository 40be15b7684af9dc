"""RN-Aligned-Adj: its rank regression, its tie-breaking, its corrections, and the scans that use them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.polynomial.hermite_e import hermeval
from scipy import optimize, stats

from gwas2stage.models.aligned import align
from gwas2stage.models.aligned.dependence import Directions
from gwas2stage.models.aligned.location import rank_regression
from gwas2stage.models.aligned.ties import Ties, personal_draws, untie
from gwas2stage.samples.ids import SampleIds
from tests import naive
from tests.support import assert_same_results, make_study, read_record

SIXTH = "RN-Aligned-Adj"
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def basis_of(covariates):
    return np.linalg.qr(covariates - covariates.mean(axis=0))[0]


def aligned(trait, covariates, groups=None, draws=None):
    draws = np.random.default_rng(0).random(len(trait)) if draws is None else draws
    return align(trait, covariates, lambda: draws, 0.5, groups)


def scores_of(*arguments):
    return aligned(*arguments).scores


def naive_rank_residuals(trait, covariates):
    def dispersion(slopes):
        residuals = trait - covariates @ slopes
        return residuals @ naive.rank_normalise(residuals)

    start = np.linalg.lstsq(covariates - covariates.mean(axis=0), trait)[0]
    return trait - covariates @ optimize.minimize(dispersion, start, method="Nelder-Mead", tol=1e-6).x


def ids(individuals, families=None):
    return SampleIds(
        "ids", families and pa.array(families), pa.array(individuals), np.zeros(len(individuals))
    )


@pytest.mark.parametrize("errors", [stats.norm, stats.chi2(2), stats.cauchy, stats.lognorm(2)])
def test_the_fit_is_the_minimum_of_the_dispersion(errors):
    rng = np.random.default_rng(1)
    covariates = rng.normal(size=(600, 2))
    trait = covariates @ [1, -2] + errors.rvs(600, random_state=rng)
    found = rank_regression(trait, basis_of(covariates))
    expected = naive_rank_residuals(trait, covariates)
    assert np.std(found.residuals - expected) < 0.3 / np.sqrt(600)
    np.testing.assert_allclose(found.scores, naive.rank_normalise(found.residuals))


@pytest.mark.parametrize("grouped", [False, True])
def test_many_covariates_and_a_typing_slip_leave_the_scores_uncorrelated_with_them(grouped):
    rng = np.random.default_rng(2)
    site = rng.integers(30, size=5000)
    covariates = np.column_stack([rng.normal(size=(5000, 15)), np.eye(30)[site, 1:]])
    trait = covariates @ rng.normal(size=44) + rng.chisquare(1, 5000)
    trait[7] = 1e7
    scores = scores_of(trait, covariates, site if grouped else None)
    assert np.abs(scores @ basis_of(covariates)).max() < 0.7  # Chance alone would leave about 2.5.
    assert scores[7] > 2


@pytest.mark.parametrize("seed", range(60))
def test_row_order_units_and_the_order_of_covariates_change_nothing(seed):
    rng = np.random.default_rng(seed)
    samples = int(rng.choice([12, 60, 400]))
    groups = np.arange(samples) % 3 if seed % 2 else None
    covariates = rng.normal(size=(samples, seed % 4))
    if seed % 5 == 0:
        covariates = np.column_stack([np.arange(samples) % 2, np.arange(samples) % 3 == 0]).astype(float)
    trait = covariates.sum(axis=1) + rng.chisquare(2, samples)
    trait = [trait, trait.round(1), trait.round(), np.maximum(trait, np.quantile(trait, 0.7))][seed // 4 % 4]
    trait[:2] += 1000 * (seed % 7 == 0) + (trait[0] - trait[:2]) * (seed % 7 == 0)
    draws, order = rng.random(samples), rng.permutation(samples)
    expected = scores_of(trait, covariates, groups, draws)
    recoded = (covariates[order] * rng.normal(size=covariates.shape[1]) + 7)[:, ::-1]
    found = scores_of(trait[order] * 1e-6, recoded, groups if groups is None else groups[order], draws[order])
    assert 0.8 < expected.std() < 1.01
    np.testing.assert_allclose(found, expected[order], atol=1e-9, equal_nan=False)


def test_untying_keeps_the_order_of_the_values_and_recovers_a_censored_slope():
    rng = np.random.default_rng(3)
    x = rng.normal(size=5000)
    trait = np.maximum(x + rng.normal(size=5000), 0.3)
    x, trait = x[np.argsort(trait)], np.sort(trait)
    values = untie(trait, Ties.of(trait), rng.random(5000), basis_of(x[:, None]), ranked=False)
    floor = trait == 0.3
    assert len(set(values)) == 5000 and values[floor].max() < values[~floor].min()
    np.testing.assert_array_equal(values[~floor], trait[~floor])
    assert np.polyfit(x, trait, 1)[0] < 0.5 and np.polyfit(x, values, 1)[0] == pytest.approx(1, abs=0.1)


def test_a_draw_is_the_documented_hash_of_the_iid_alone():
    def mixed(key):
        key = (key + 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        return key ^ key >> 31

    names = ["s1", "1s", "Zoë", "x" * 300]
    sums = [sum(mixed(256 * place + byte) for place, byte in enumerate(name.encode())) for name in names]
    expected = [((mixed(total) >> 12) + 0.5) / 2**52 for total in sums]
    assert personal_draws(ids(names)).tolist() == expected
    assert personal_draws(ids(names, list("abcd"))).tolist() == expected
    sliced = SampleIds("ids", None, pa.array(names)[2:], np.zeros(2))
    assert personal_draws(sliced).tolist() == expected[2:]


@pytest.mark.parametrize("repeated", [False, True])
def test_draws_are_uniform_and_owe_nothing_to_the_numbering(repeated):
    numbers = [str(number) for number in range(20_000)]
    individuals, families = ([name[-1] for name in numbers], [name[:-1] + "f" for name in numbers])
    draws = personal_draws(ids(individuals, families) if repeated else ids(numbers))
    assert len(set(draws)) == 20_000 and stats.kstest(draws, "uniform").pvalue > 0.001
    for lag in (1, 10, 100):
        assert abs(np.corrcoef(draws[lag:], draws[:-lag])[0, 1]) < 0.03
    if repeated:
        np.testing.assert_array_equal(personal_draws(ids(individuals[::-1], families[::-1])), draws[::-1])


def test_a_scan_is_the_aligned_rank_test(tmp_path):
    study = make_study(tmp_path, samples=1500)
    found = study.scan("--approach", SIXTH.lower(), "--pheno-name", "skewed", "--covar-name", "age,pc")
    covariates = study.covar[["age", "pc"]]
    outcome = naive.rank_normalise(naive_rank_residuals(study.pheno.skewed.to_numpy(), covariates.to_numpy()))
    expected = naive.regress(outcome, naive.design_matrix(covariates), study.genotypes)
    # The corrections are all that differs, and this trait needs few.
    np.testing.assert_allclose(found.score_z, expected.score_z, atol=0.4)
    assert set(found.approach) == {SIXTH} and found.score_z[0] > 4


def test_a_tied_trait_s_results_survive_another_sample_order_and_other_traits(tmp_path):
    study = make_study(tmp_path, samples=400)
    study.pheno["count"] = (study.pheno.skewed - 22).clip(lower=0).round().mask(np.arange(400) % 9 == 0)
    expected = study.write().scan("--approach", SIXTH).query("trait == 'count'")
    order = np.random.default_rng(0).permutation(400)
    study.fam, study.genotypes = study.fam.iloc[order], study.genotypes[order]
    assert_same_results(study.write().scan("--approach", SIXTH, "--pheno-name", "count"), expected)


def confounded_study(directory, samples=3000, variants=1500):
    """Rare variants that all follow `pc`, which pairs of samples share. It has no traits yet."""
    study, rng = make_study(directory, samples, variants), np.random.default_rng(4)
    pc = np.repeat(rng.normal(size=samples // 2), 2)
    study.genotypes = rng.binomial(2, 1 / (1 + np.exp(4 - pc[:, None])), (samples, variants)).astype(float)
    study.covar = study.covar.assign(pc=pc, clinic=np.where(pc > 1, "noisy", "quiet"))
    study.pheno = study.pheno[["FID", "IID"]].assign(pair=[f"p{i // 2}" for i in range(samples)])
    return study, pc, rng


def inflation(p_values):
    return stats.chi2.isf(np.median(p_values), 1) / stats.chi2.median(1)


@pytest.mark.parametrize("kind", ["zeros", "unequal variances"])
def test_scans_and_sets_hold_where_the_paper_s_approach_fails(tmp_path, kind):
    study, pc, rng = confounded_study(tmp_path)
    study.pheno = study.pheno.drop(columns="pair")
    for index in range(6):
        errors = rng.normal(size=len(pc))
        tied, spread = np.maximum(pc + errors, 0.3), errors * np.where(pc > 1, 2, 1)
        study.pheno[f"y{index}"] = tied if kind == "zeros" else spread
    study.write()
    scan = study.scan().groupby("approach").p_value.apply(inflation)
    assert scan["RN-Resid-Adj"] > 1.3 and scan[SIXTH] == pytest.approx(1, abs=0.08)
    sets = study.run("sets", "--window", 1300, "--max-maf", 0.1)
    rates = (sets.skat_p_value < 0.05).groupby(sets.approach).mean()
    assert rates["RN-Resid-Adj"] > 0.1 and 0.025 < rates[SIXTH] < 0.075


def test_a_mixed_model_holds_for_a_tied_trait_in_relatives(tmp_path):
    study, pc, rng = confounded_study(tmp_path, 2000)
    study.genotypes[1::2] = study.genotypes[::2]
    for index in range(4):
        shared = np.repeat(rng.normal(size=1000), 2)
        study.pheno[f"y{index}"] = np.maximum(0.3 * pc + 1.5 * shared + rng.normal(size=2000), -0.5)
    names = ["--approach", SIXTH, "--pheno-name", "y0,y1,y2,y3"]
    assert inflation(study.write().scan(*names).p_value) > 1.3
    assert inflation(study.scan(*names, "--random-effect", "pair").p_value) == pytest.approx(1, abs=0.1)


def test_rescaling_multiplies_beta_by_the_residual_sd(study):
    options = ["--approach", SIXTH, "--pheno-name", "skewed"]
    plain, rescaled = study.scan(*options), study.scan(*options, "--rescale", "residual-sd")
    sd = naive.residuals(study.pheno.skewed.to_numpy(), naive.design_matrix(study.covar)).std(ddof=1)
    pd.testing.assert_series_equal(rescaled.beta, plain.beta * sd, rtol=1e-5)


def test_counts_lose_the_bend_that_a_confounded_variant_would_pick_up():
    rng = np.random.default_rng(5)
    x = rng.normal(size=30_000)
    counts = rng.poisson(np.exp(0.4 * x)).astype(float)
    bend = naive.residuals(x * x, np.column_stack([np.ones(len(x)), x]))
    bend /= np.linalg.norm(bend)
    assert naive.rank_normalise(counts) @ bend > 8 and abs(scores_of(counts, x[:, None]) @ bend) < 2


def test_the_compiled_sums_are_those_of_the_hermite_polynomials():
    rng = np.random.default_rng(6)
    columns, scores = rng.normal(size=(3, 700)), rng.normal(size=700)
    found = Directions.of(
        columns - columns.mean(axis=1)[:, None], np.array([True, False, True]), np.zeros(700)
    )
    directions = found.functions.T @ found.transform
    np.testing.assert_allclose(directions.T @ directions, np.eye(7), atol=1e-9)
    polynomials = [hermeval(scores, np.eye(5)[k]) / np.sqrt([1, 1, 2, 6, 24][k]) for k in range(1, 5)]
    np.testing.assert_allclose(found.sums(scores), polynomials @ directions, atol=1e-8)


UNEVEN = {
    "log-normal": lambda x, rng: np.exp(0.5 * x + rng.normal(size=len(x))),
    "spread": lambda x, rng: x + np.exp(0.3 * x) * rng.normal(size=len(x)),
    "skew": lambda x, rng: (rng.gamma(k := np.exp(2 - x)) - k) / np.sqrt(k),
    "curved, with a hard edge": lambda x, rng: 0.3 * x * x + rng.chisquare(1, len(x)),
    "two-part": lambda x, rng: (rng.normal(size=len(x)) < 0.5 * x) * rng.lognormal(size=len(x)),
}


@pytest.mark.parametrize("kind", UNEVEN)
def test_the_scores_are_normal_at_both_ends_of_a_covariate(kind):
    rng = np.random.default_rng(7)
    covariates = rng.normal(size=(30_000, 3))
    x = covariates[:, 0]
    trait = UNEVEN[kind](x, rng)
    usual = naive.rank_normalise(naive.residuals(trait, np.column_stack([np.ones(len(x)), covariates])))
    distances = [
        max(stats.kstest(scores[end], "norm").statistic for end in (x < -1.3, x > 1.3))
        for scores in (scores_of(trait, covariates), usual)
    ]
    assert distances[0] < 0.045 < distances[1]


@pytest.mark.parametrize("kind", ["normal", "skewed", "log-normal"])
def test_the_recorded_factor_turns_beta_into_the_trait_s_units(tmp_path, kind):
    study, rng = make_study(tmp_path, 20_000, 1, missing=0, frequencies=(0.4, 0.5)), np.random.default_rng(8)
    mean = 0.6 * study.covar.pc + 0.25 * (study.genotypes[:, 0] - 1)
    normal = mean + rng.normal(size=20_000)
    trait = {"normal": normal, "skewed": mean + rng.chisquare(4, 20_000), "log-normal": np.exp(normal)}[kind]
    study.pheno = study.pheno[["FID", "IID"]].assign(y=30 * trait)
    beta = study.write().scan("--approach", "recommended").beta.item()
    fit = read_record(tmp_path / "out")["null_models"]["y"]["approaches"][SIXTH]
    assert fit["ranked_first"] == (kind == "log-normal")
    assert beta * fit["trait_units_per_beta"] == pytest.approx(30 * 0.25, rel=0.2)


def test_a_variant_that_explains_a_fifth_of_the_variance_is_not_weakened_and_leaves_the_rest_null(tmp_path):
    study, rng = make_study(tmp_path, 3000, 1500, missing=0), np.random.default_rng(9)
    g = study.genotypes[:, 0]
    for index in range(4):
        study.pheno[f"y{index}"] = 0.3 * study.covar.pc + 0.5 * g / g.std() + rng.normal(size=3000)
    rows = study.write().scan("--pheno-name", "y0,y1,y2,y3")
    signal = rows.query("id == 'v0'").groupby("approach").score_z.apply(lambda z: (z * z).mean())
    assert signal[SIXTH] > 0.97 * max(signal["RN-Resid-Adj"], signal["RN-Trait-Adj"]) > 400
    others = rows.query("id != 'v0' and approach == @SIXTH").p_value
    assert others.min() > 1e-6 and inflation(others) == pytest.approx(1, abs=0.08)
