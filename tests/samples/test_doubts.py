"""Missing codes and numbered groups: what must stop the run, and what must pass untouched."""

import numpy as np
import pytest

from gwas2stage.samples.columns.covariates import trait_showing_groups
from gwas2stage.samples.columns.missing_codes import suspected_codes
from tests.samples.support import assert_right, logged, refused
from tests.support import make_study

ROWS = np.arange(240)
SIZES = (30, 200, 5000)

ORDINARY = {
    "z-score": lambda rng, n: rng.normal(size=n),
    "rounded z-score": lambda rng, n: rng.normal(size=n).round(1),
    "clipped z-score": lambda rng, n: rng.normal(size=n).clip(-1, 2),
    "age": lambda rng, n: rng.normal(55, 12, n).round(),
    "age to 99": lambda rng, n: rng.normal(80, 10, n).round().clip(max=99),
    "top-coded age": lambda rng, n: rng.integers(18, 100, n).clip(max=88),
    "two cohorts' ages": lambda rng, n: np.where(rng.random(n) < 0.3, 18, rng.integers(40, 71, n)),
    "count": lambda rng, n: rng.poisson(1.5, n),
    "overdispersed count": lambda rng, n: rng.negative_binomial(0.3, 0.02, n),
    "zero-inflated": lambda rng, n: (rng.random(n) < 0.4) * rng.lognormal(3, 1, n).round(),
    "change": lambda rng, n: rng.normal(4, 2, n).round(),
    "skewed change": lambda rng, n: (rng.chisquare(3, n) + rng.normal(size=n)).round(),
    "percentage": lambda rng, n: rng.normal(90, 15, n).round().clip(0, 100),
    "half the detection limit": lambda rng, n: np.where((x := rng.lognormal(1, 0.7, n)) < 2, 1, x),
    "its logarithm": lambda rng, n: np.log(np.where((x := rng.lognormal(1, 0.7, n)) < 2, 1, x)),
    "ceiling of 999": lambda rng, n: rng.lognormal(4, 1.5, n).round().clip(max=999),
    "Pareto": lambda rng, n: rng.pareto(1, n).round().clip(max=1000),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n).round(),
    "0 and 1": lambda rng, n: rng.integers(0, 2, n),
    "1 and 2": lambda rng, n: rng.integers(1, 3, n),
    "-1, 0 and 1": lambda rng, n: rng.integers(-1, 2, n),
    "contrast": lambda rng, n: rng.choice([-3, -1, 1, 3], n),
    "dose": lambda rng, n: rng.choice([0, 5, 10, 100], n),
}
CODED = {
    "weight": (lambda rng, n: rng.normal(3400, 450, n).round(), [-999]),
    "z-score": (ORDINARY["z-score"], [-999, -888, 999]),
    "age": (lambda rng, n: rng.integers(40, 70, n), [888, 999]),
    "income": (lambda rng, n: rng.lognormal(10, 1, n), [-3, -1]),
    "hours": (lambda rng, n: rng.normal(7, 1, n).round(), [-1]),
    "children": (ORDINARY["count"], [-3, -1]),
    "sex": (ORDINARY["1 and 2"], [99]),
    "height": (lambda rng, n: rng.normal(170, 9, n), [0]),
    "index": (lambda rng, n: rng.normal(25, 4, n), [99.9]),
    "change": (ORDINARY["change"], [-100]),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_columns_hold_no_codes(kind):
    rng = np.random.default_rng(0)
    assert [suspected_codes(1.0 * ORDINARY[kind](rng, n)) for n in SIZES * 20] == [[]] * 60


@pytest.mark.parametrize("kind", CODED)
@pytest.mark.parametrize("copies", [5, 500])
def test_codes_are_found(kind, copies):
    draw, codes = CODED[kind]
    rng = np.random.default_rng(0)
    for n in SIZES[1:] * 5:
        assert suspected_codes(np.concatenate([draw(rng, n), np.repeat(codes, copies), [np.nan]])) == codes


TRENDS = {
    "none": lambda x: 0 * x,
    "line": lambda x: x,
    "parabola": lambda x: x**2,
    "peak": lambda x: -abs(x),
    "step": lambda x: 2.0 * (x > 0),
    "first value apart": lambda x: 2.0 * (x == x.min()) + x,
    "wave": lambda x: np.sin(x),
}


def shows_groups(covariate, trait):
    return trait_showing_groups(covariate, {"y": trait}, np.ones(len(trait), bool)) is not None


@pytest.mark.parametrize("trend", TRENDS)
@pytest.mark.parametrize("kind", ["age", "count", "overdispersed count", "percentage", "-1, 0 and 1"])
def test_smooth_trends_are_not_groups(kind, trend):
    rng = np.random.default_rng(0)
    for n in (200, 2000, 30_000):
        x = 1.0 * ORDINARY[kind](rng, n)
        for noise in (rng.normal(size=n), rng.standard_cauchy(n), rng.lognormal(0, 1 + x / x.max() / 2)):
            assert not shows_groups(x, TRENDS[trend]((x - x.mean()) / x.std()) + noise)


def test_twins_who_share_an_age_are_not_groups():
    rng = np.random.default_rng(0)
    for _ in range(20):
        age, shared = rng.integers(18, 90, 2000).repeat(2), rng.normal(size=2000).repeat(2)
        assert not shows_groups(age, shared + 0.5 * rng.normal(size=4000))


@pytest.mark.parametrize(("levels", "n", "spread"), [(12, 1000, 1), (40, 2000, 0.5), (300, 50_000, 0.2)])
def test_means_that_jump_about_are_groups(levels, n, spread):
    rng = np.random.default_rng(0)
    for _ in range(10):
        group = rng.integers(levels, size=n)
        assert shows_groups(11_000 + 3 * group, rng.normal(0, spread, levels)[group] + rng.normal(size=n))


@pytest.fixture
def study(tmp_path):
    study = make_study(tmp_path, samples=len(ROWS), variants=6)
    study.pheno = study.pheno.drop(columns="skewed")
    return study


def test_codes_stop_the_run_until_each_is_settled(study):
    study.pheno.loc[3:6, "normal"] = -999
    study.covar.loc[10:17, "age"] = [-1, -3] * 4
    assert "pheno.tsv, line 5: column 'normal' has -999 in 4 rows" in refused(study.write())
    assert "give --missing-code -3,-1 if" in refused(study, "--missing-code", "-999")
    assert_right(study, "--missing-code", "none")
    study.pheno.loc[3:6, "normal"] = np.nan
    assert_right(study, "--missing-code", "-999,age=none")
    study.covar.loc[10:17, "age"] = np.nan
    assert_right(study, "--missing-code", "-999.0,-1,-3")


def test_a_code_can_be_kept_to_one_column(study):
    study.covar["weight"] = 60 + ROWS % 50
    study.covar.loc[:9, "age"] = 99
    assert "column weight: 99 is read as missing, though" in logged(study.write(), "--missing-code", 99)
    study.covar.loc[:9, "age"] = np.nan
    assert_right(study, "--missing-code", "age=99")
    assert "no column 'Age'" in refused(study, "--missing-code", "Age=99")
    assert "takes numbers or none" in refused(study, "--missing-code", "unknown", status=2)


def test_codes_apply_to_levels_and_settle_minus_nine(study):
    study.covar.loc[:5, "clinic"] = ["-8", "-9", "-7.0"] * 2
    study.pheno.loc[10:11, "normal"] = [-9, -8]
    study.write()
    study.covar.loc[:5, "clinic"], study.pheno.loc[10:11, "normal"] = np.nan, np.nan
    assert_right(study, "--missing-code", "-7,-8")
    assert "column normal: -9 is read as a value" in logged(study, "--missing-code", "none")


@pytest.mark.parametrize(("name", "levels", "spread"), [("p54_i0", 20, 2), ("breed", 4, 9), ("batch", 40, 0)])
def test_numbered_groups_stop_the_run_until_they_are_declared(study, name, levels, spread):
    study.covar[name] = 1 + ROWS % levels
    study.pheno["normal"] += spread * np.sin(2.0 * np.arange(levels) ** 2)[ROWS % levels]
    assert f"--categorical {name} or --numeric {name}" in refused(study.write())
    assert_right(study, "--numeric", name)
    study.covar[name] = study.covar[name].astype(str)
    assert_right(study, "--categorical", name)
