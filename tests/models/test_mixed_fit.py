"""REML in every form of the covariance, against the definition on full matrices."""

import subprocess
import sys
import tracemalloc
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse

from gwas2stage.errors import InputError
from gwas2stage.models.mixed import (
    _sparse_structure,
    mixed_regression,
    pack_precisions,
    reml,
    unpack_precisions,
)
from gwas2stage.samples.cohort import Cohort, Factor, Relatedness
from gwas2stage.samples.relatedness.memory import refuse_too_many_fits
from tests.models.mixed import KINDS, Model, factor, family_matrix, orthonormal


def definition(variances, matrices, design, outcome):
    """P, the log-likelihood, its gradient and the average information, from error contrasts alone."""
    contrasts = np.linalg.qr(design, mode="complete")[0][:, design.shape[1] :]
    covariance = contrasts.T @ np.tensordot(variances, matrices, 1) @ contrasts
    log_determinant = 2 * np.log(np.linalg.cholesky(covariance).diagonal()).sum()
    projection = contrasts @ np.linalg.solve(covariance, contrasts.T)
    projected = projection @ outcome
    constant = len(covariance) * np.log(2 * np.pi) + np.linalg.slogdet(design.T @ design)[1]
    directions = matrices @ projected
    gradient = (directions @ projected - np.tensordot(matrices, projection)) / 2
    log_likelihood = -(constant + log_determinant + outcome @ projected) / 2
    return projection, log_likelihood, gradient, directions @ projection @ directions.T / 2


def components(fit, key="estimate"):
    return np.array([getattr(item, key) for item in fit.mixed.record.variance_components], float)


def assert_optimal(model, outcome, fit, adjusted=True):
    variances, design, record = components(fit), model.design(adjusted), fit.mixed.record
    projection, log_likelihood, gradient, information = definition(
        variances, model.matrices(), design, outcome
    )
    slopes, free = gradient / np.sqrt(information.diagonal()), variances > 0
    assert abs(slopes[free]).max() < 1e-5 and (slopes[~free] < 1e-5).all()
    assert record.reml_log_likelihood == pytest.approx(log_likelihood, abs=1e-7)
    assert record.on_boundary == (not free.all()) and record.converged
    errors = np.sqrt(np.linalg.inv(information[np.ix_(free, free)]).diagonal())
    np.testing.assert_allclose(components(fit, "standard_error")[free], errors, rtol=1e-7)
    found = fit.mixed.precision.times(np.eye(len(outcome))) - fit.mixed.basis @ fit.mixed.basis.T
    np.testing.assert_allclose(found, projection, atol=1e-8 * abs(projection).max())
    np.testing.assert_allclose(fit.projected, projection @ outcome, atol=1e-8 * abs(fit.projected).max())
    assert fit.outcome_squares == pytest.approx(outcome @ projection @ outcome)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_fit_meets_the_definition(kind, seed):
    model = Model(kind, seed)
    regression, outcome = model.regression(), model.outcome()
    for values, adjusted in [(outcome, True), (outcome, False), (np.exp(outcome / 3), True)]:
        fit = regression.fit(values, adjusted)
        assert_optimal(model, values, fit, adjusted)
        if components(fit)[-1]:
            design = model.design(adjusted)
            weighted = np.linalg.solve(np.tensordot(components(fit), model.matrices(), 1), design)
            covariance = np.linalg.inv(design.T @ weighted)
            np.testing.assert_allclose(fit.coefficient_covariance, covariance, rtol=1e-6, atol=1e-9)
            np.testing.assert_allclose(fit.coefficients, covariance @ (values @ weighted), rtol=1e-6)


@pytest.mark.parametrize("kind", ["households", "giant", "crossed", "dense", "everything"])
def test_no_other_optimiser_does_better_on_a_boundary(kind):
    on_boundary = 0
    for seed in range(8):
        model = Model(kind, seed, count=90)
        matrices, outcome = model.matrices(), model.rng.chisquare(2, 90)
        fit = model.regression().fit(outcome, True)
        assert_optimal(model, outcome, fit)

        def loss(variances, matrices=matrices, design=model.design(), outcome=outcome):  # noqa: B008
            _, log_likelihood, gradient, _ = definition(variances, matrices, design, outcome)
            return -log_likelihood, -gradient

        start = model.rng.uniform(1, 3, len(matrices))
        best = optimize.minimize(loss, start, jac=True, bounds=[(1e-6, None)] * len(start))
        assert fit.mixed.record.reml_log_likelihood >= -best.fun - 1e-6
        on_boundary += fit.mixed.record.on_boundary
    assert on_boundary


@pytest.mark.parametrize("kind", ["dense", "dense+groups", "families", "giant"])
def test_residual_variance_of_zero_is_reached(kind):
    reached = 0
    for seed in range(6):
        model = Model(kind, seed)
        outcome = model.outcome(np.eye(len(model.matrices()))[0])
        fit = model.regression().fit(outcome, True)
        assert_optimal(model, outcome, fit)
        reached += not components(fit)[1:].all()
    assert reached


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scale_of_the_trait_changes_nothing(kind, scale):
    model = Model(kind)
    outcome = model.outcome()
    plain, scaled = (model.regression().fit(values, True) for values in (outcome, (outcome + 1e4) * scale))
    np.testing.assert_allclose(components(scaled), components(plain) * scale**2, rtol=1e-7)
    np.testing.assert_allclose(scaled.projected * scale, plain.projected, atol=1e-7)


def test_group_variances_may_differ_by_orders_of_magnitude():
    model = Model("groups")
    outcome = model.outcome([1e-3, 1, 1e2])
    assert_optimal(model, outcome, model.regression().fit(outcome, True))


@pytest.mark.parametrize("kind", KINDS)
def test_residuals_are_not_fitted_again(kind):
    model = Model(kind)
    regression, outcome = model.regression(), model.outcome()
    first = regression.fit(outcome, True)
    regression.fit(np.tanh(outcome - 5), True)
    again = regression.fit(outcome - model.design() @ first.coefficients, True)
    assert first.mixed.record.iterations > 0 == again.mixed.record.iterations
    assert again.mixed.precision.unit is first.mixed.precision.unit


@pytest.mark.parametrize("kind", KINDS)
def test_precisions_survive_storage_and_give_grams(kind, tmp_path):
    model = Model(kind)
    fits = [model.regression().fit(model.outcome(), True) for _ in range(2)]
    precisions = [fit.mixed.precision for fit in fits]
    np.savez(tmp_path / "saved.npz", **pack_precisions(precisions))
    with np.load(tmp_path / "saved.npz", allow_pickle=False) as arrays:
        loaded = unpack_precisions(arrays)
    rows = model.rng.binomial(2, 0.01, (9, 150)) * (np.arange(9) > 0)[:, None]
    for before, after in zip(precisions, loaded, strict=True):
        expected = rows @ before.times(rows.T.astype(float))
        np.testing.assert_allclose(after.gram(sparse.csr_array(rows)), expected, atol=1e-12)
        np.testing.assert_allclose(rows @ after.times(rows.T.astype(float)), expected, atol=1e-12)


def test_traits_share_one_decomposition_in_memory_and_in_storage():
    model = Model("dense")
    precisions = [model.regression().fit(model.outcome(), True).mixed.precision for _ in range(3)]
    assert sum(array.ndim == 2 for array in pack_precisions(precisions).values()) == 2


@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray])
@pytest.mark.parametrize("fault", ["indefinite", "twins"])
def test_indefinite_and_singular_matrices_are_fitted(form, fault):
    model = Model("families")
    block = [[1, 0.9, 0.9], [0.9, 1, 0], [0.9, 0, 1]] if fault == "indefinite" else np.ones((3, 3))
    model.parts = [Relatedness("kin", form(np.kron(np.eye(50), block)))], [], None
    outcome = model.outcome([1, 0.3 if fault == "indefinite" else 1e-3])
    assert_optimal(model, outcome, model.regression().fit(outcome, True))


def refused(outcome, covariates, *parts):
    with pytest.raises(InputError) as error:
        mixed_regression(orthonormal(covariates), *parts).fit(outcome, True)
    return str(error.value)


def test_what_cannot_be_fitted_is_named():
    rng, people = np.random.default_rng(0), np.arange(120)
    outcome, age = rng.normal(size=120), rng.normal(size=(120, 1))
    site, kin = people % 3, family_matrix(rng, 120)
    dummies = np.eye(3)[site, 1:]
    assert "'1' of --variance-group study has one" in refused(
        outcome, age, [], [], factor("study", 1 * (people == 7))
    )
    assert "'person' and 'residual' cannot be told" in refused(
        outcome, age, [], [factor("person", people)], None
    )
    assert "'site' cannot be estimated" in refused(outcome, dummies, [], [factor("site", site)], None)
    assert "'all' cannot be estimated" in refused(outcome, age, [], [factor("all", 0 * site)], None)
    assert "'residual:1' falls to zero" in refused(
        outcome * (site != 1), dummies, [], [], factor("site", site)
    )
    for form in (sparse.csr_array, np.asarray):
        twice = [Relatedness(name, form(kin.toarray())) for name in "ab"]
        assert "'a' and 'b' cannot be told" in refused(outcome, age, twice, [], None)
        identity = Relatedness("eye", form(np.eye(120)))
        assert "'eye' and 'residual' cannot be told" in refused(outcome, age, [identity], [], None)
        twins = Relatedness("twins", form(np.kron(np.eye(60), np.ones((2, 2)))))
        assert "'residual'" in refused(outcome[people // 2], age[people // 2], [twins], [], None)


def test_running_out_of_iterations_is_an_error(monkeypatch):
    monkeypatch.setattr(reml, "MAX_ITERATIONS", 1)
    model = Model("crossed")
    with pytest.raises(InputError, match="no maximum for the variances of 'kin'"):
        model.regression().fit(model.outcome(), True)


def test_giant_component_and_huge_levels_build_no_square_array():
    rng, count = np.random.default_rng(0), 20_000
    kin, area = Relatedness("kin", family_matrix(rng, count, count)), rng.integers(5, size=count)
    tracemalloc.start()
    regression = mixed_regression(np.empty((count, 0)), [kin], [factor("area", area)], None)
    fit = regression.fit(area + rng.normal(size=count), True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count**2 / 8
    np.testing.assert_allclose(components(fit), [0, 2.5, 1], atol=0.1)


def test_group_variances_import_nothing_slow():
    script = """if True:
        import sys, numpy as np
        from gwas2stage.models.mixed import mixed_regression
        from gwas2stage.samples.cohort import Factor
        groups = Factor("g", ("a", "b"), np.arange(20) % 2)
        mixed_regression(np.empty((20, 0)), [], [], groups).fit(np.arange(20.0) ** 2, True)
        print(*{"scipy.linalg", "scipy.sparse", "numba", "pandas"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def tangled_matrix(rng, count, links):
    half = sparse.random_array((count, count), density=links / count, rng=rng) * 0.03
    return sparse.csr_array(half + half.T + sparse.eye_array(count))


def test_a_sparse_matrix_whose_factor_is_full_is_fitted_as_a_dense_one():
    model = Model("families", count=800)
    model.parts = [Relatedness("noisy", tangled_matrix(model.rng, 800, 20))], [], None
    outcome = model.outcome([2, 1])
    fit = model.regression().fit(outcome, True)
    assert type(fit.mixed.precision.unit).__name__ == "TridiagonalPrecision"
    assert_optimal(model, outcome, fit)


@pytest.mark.parametrize("rows", [np.arange(800), np.arange(1, 800)])
def test_traits_share_the_decomposition_of_a_sparse_matrix_fitted_as_dense(rows):
    rng = np.random.default_rng(0)
    relatedness, basis = Relatedness("noisy", tangled_matrix(rng, 800, 20)), np.empty((len(rows), 0))
    fits = [
        mixed_regression(basis, [relatedness.take(rows)], [], None).fit(rng.normal(size=len(rows)), True)
        for _ in range(2)
    ]
    assert fits[0].mixed.precision.unit.reduction is fits[1].mixed.precision.unit.reduction


@pytest.mark.parametrize(
    ("neighbours", "levels", "dense"),
    [(1, [], False), (20, [], True), (0, [20, 30], False), (0, [150] * 10, True), (20, [20], True)],
)
def test_the_memory_check_foresees_which_sparse_models_are_fitted_as_dense(
    monkeypatch, neighbours, levels, dense
):
    rng, everyone = np.random.default_rng(0), np.arange(1000)
    matrices = (Relatedness("noisy", tangled_matrix(rng, 1000, neighbours)),) if neighbours else ()
    effects = [Factor("home", tuple(map(str, range(n))), rng.permutation(everyone) % n) for n in levels]
    groups = Factor("", ("residual",), np.zeros(1000, np.intp))
    assert (_sparse_structure(matrices, effects, groups) is None) == dense

    # One fit has the memory, and nine traits with their own samples do not.
    monkeypatch.setattr("gwas2stage.samples.relatedness.memory.allowed_memory", lambda: 100 * 1000**2)
    traits = {f"t{i}": np.where(everyone == i, np.nan, 0) for i in range(9)}
    cohort = Cohort(everyone, None, traits, {}, (), None, None, tuple(effects), matrices, {})
    refuse_too_many_fits(replace(cohort, traits={"t0": traits["t0"]}), 1)
    with pytest.raises(InputError, match=r"fewer traits .* raise the cutoff") if dense else nullcontext():
        refuse_too_many_fits(cohort, 5)


def test_too_large_a_core_is_refused_before_it_is_factorised(monkeypatch):
    monkeypatch.setattr("gwas2stage.models.mixed.MAX_CORE", 600)
    parts = [tangled_matrix(np.random.default_rng(0), 1500, 8), sparse.eye_array(3000)]
    with pytest.raises(InputError, match=r"noisy: .* dense core of \d+ samples, and the limit is 600"):
        mixed_regression(
            np.empty((4500, 0)), [Relatedness("noisy", sparse.block_diag(parts, "csr"))], [], None
        )
