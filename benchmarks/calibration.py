"""The evidence in docs/approaches.md: designs and traits that `gwas2stage simulate` does not draw.

python benchmarks/calibration.py [designs] [rounding] [alarms]
"""

import sys

import numpy as np
from scipy.special import chdtri, ndtri
from threadpoolctl import threadpool_limits

from gwas2stage.approaches import APPROACHES
from gwas2stage.models.design import build_design, encode
from gwas2stage.models.mixed import mixed_regression
from gwas2stage.models.recommend import recommend
from gwas2stage.models.regression import LeastSquares
from gwas2stage.models.stages import People, TwoStages
from gwas2stage.samples.cohort import Factor
from gwas2stage.simulation.draws import VariantModel, stream
from gwas2stage.stats.sets import set_tests
from gwas2stage.stats.single import estimate

COMPARED = ("RN-Resid-Adj", "RN-Aligned-Adj")
SAMPLES, BATCHES, VARIANTS, SET_SIZE = 2000, 40, 2000, 20
VARIANT_LEVEL, SET_LEVEL = 1e-3, 1e-2


def factor(name, codes):
    levels, codes = np.unique(codes, return_inverse=True)
    return Factor(name, tuple(map(str, levels)), codes)


def basis(columns, factors=()):
    rows = np.arange(len(columns))
    covariates = encode(rows, {f"x{index}": column for index, column in enumerate(columns.T)}, factors)
    return build_design(covariates, rows, range(len(covariates.names))).basis()


def zeros(values, share):
    return np.maximum(values - np.quantile(values, share), 0)


def skewed(x, rng):
    return x + rng.chisquare(2, len(x))


def shared(rng):
    return np.repeat(rng.normal(size=SAMPLES // 2), 2)


def noisier(sd, x):
    return np.where(x > ndtri(0.9), sd, 1)


# A trait from the confounder x, and what the model holds beside x.
DESIGNS = {
    "20 covariates": (skewed, {"covariates": 20}),
    "100 covariates": (skewed, {"covariates": 100}),
    "40 sites": (skewed, {"sites": 40}),
    "100 sites": (skewed, {"sites": 100}),
    "chi-squared(1) errors": (lambda x, rng: x + rng.chisquare(1, len(x)), {}),
    "Cauchy errors": (lambda x, rng: x + rng.standard_cauchy(len(x)), {}),
    "SD 1.5 in a group": (lambda x, rng: x + noisier(1.5, x) * skewed(0 * x, rng), {"group": True}),
    "SD 1.15 in a group": (lambda x, rng: x + noisier(1.15, x) * skewed(0 * x, rng), {"group": True}),
    "SD rising with x": (lambda x, rng: x + np.exp(0.1 * x) * rng.normal(size=len(x)), {}),
    "60% zeros": (lambda x, rng: zeros(x + rng.normal(size=len(x)), 0.6), {}),
    "rounded to integers": (lambda x, rng: skewed(x, rng).round(), {}),
    "Poisson counts": (lambda x, rng: rng.poisson(np.exp(0.3 * x)).astype(float), {}),
    "two-part": (lambda x, rng: rng.integers(2, size=len(x)) * rng.lognormal(0.3 * x), {}),
    "sibling pairs": (lambda x, rng: skewed(x, rng) + shared(rng), {"pairs": True}),
    "sibling pairs, 60% zeros": (
        lambda x, rng: zeros(x + shared(rng) + rng.normal(size=len(x)), 0.6),
        {"pairs": True},
    ),
}


def projected(genotypes, fit, design):
    """G P, for an adjusted fit."""
    if fit.mixed:
        return fit.mixed.precision.times(genotypes.T).T - genotypes @ fit.mixed.basis @ fit.mixed.basis.T
    return genotypes - genotypes.mean(axis=1, keepdims=True) - genotypes @ design @ design.T


def tests(genotypes, fits, design):
    """Score statistics and SKAT's -log10 p, for fits that share one P."""
    sets = genotypes.reshape(-1, SET_SIZE, genotypes.shape[1])
    covariances = projected(genotypes, fits[0], design).reshape(sets.shape) @ sets.transpose(0, 2, 1)
    scores = np.array([fit.projected for fit in fits]) @ genotypes.T
    squares, df = np.array([fit.outcome_squares for fit in fits]), fits[0].residual_df
    z = estimate(scores, covariances.diagonal(0, 1, 2).ravel(), squares[:, None], df).score_z
    parts = zip(np.split(scores, len(sets), axis=1), covariances, strict=True)
    designs, whole = np.zeros(len(fits), int), [np.arange(SET_SIZE)]
    found = [set_tests(part, block[None], designs, squares / df, whole) for part, block in parts]
    return z, np.array([each.skat_neg_log10_p for each in found])


def design_batch(trait, rng, covariates=1, sites=0, group=False, pairs=False):
    x = shared(rng) if pairs else rng.normal(size=SAMPLES)
    factors = [factor("group", noisier(2, x))] if group else []
    if sites:
        factors = [factor("site", rng.integers(sites, size=SAMPLES))]
        x = ndtri((factors[0].codes + 0.5) / sites)
    design = basis(np.column_stack([x, rng.normal(size=(SAMPLES, covariates - 1))]), factors)
    genotypes = VariantModel(-5, 2).draw(x, VARIANTS, rng).toarray().astype(float)
    regression = LeastSquares(design)
    if pairs:
        regression = mixed_regression(design, [], [factor("pair", np.arange(SAMPLES) // 2)], None)
        copied = rng.random((VARIANTS, SAMPLES // 2)) < 0.5  # Siblings' genotypes correlate by a half.
        genotypes[:, 1::2] = np.where(copied, genotypes[:, ::2], genotypes[:, 1::2])
    people = People(lambda: rng.random(SAMPLES), factors)
    stages = [TwoStages(trait(x, rng), regression, people) for _ in range(8 if pairs else 15)]
    row = [np.mean([recommend(each).approach == COMPARED[1] for each in stages])]
    for name in COMPARED:
        fits = [each.fit(APPROACHES[name]) for each in stages]
        found = [tests(genotypes, part, design) for part in ([[fit] for fit in fits] if pairs else [fits])]
        z, skat = (np.concatenate([part[index].ravel() for part in found]) for index in range(2))
        row += [np.mean(z * z > chdtri(1, VARIANT_LEVEL)) / VARIANT_LEVEL]
        row += [np.mean(skat > -np.log10(SET_LEVEL)) / SET_LEVEL]
    return row


def designs():
    print("design", "recommended", *(f"{name} {test}" for name in COMPARED for test in ("score", "SKAT")))
    for name, (trait, model) in DESIGNS.items():
        rows = np.array([design_batch(trait, stream(name, batch), **model) for batch in range(BATCHES)])
        errors = rows.std(axis=0, ddof=1) / np.sqrt(BATCHES)
        print(name, *map("{:.2f} ({:.2f})".format, rows.mean(axis=0), errors), sep="\t", flush=True)


def rounding():
    """RN-Resid-Adj's lambda_gc on a normal trait that is rounded to a share of its SD."""
    for step in (0.1, 0.25, 0.4, 0.7):
        rng, statistics, shares = stream("rounding", step), [], []
        for _ in range(BATCHES):
            x = rng.normal(size=10_000)
            design = basis(x[:, None])
            genotypes = VariantModel(-5, 2).draw(x, 100, rng).toarray().astype(float)
            traits = (rng.normal(size=(15, len(x))) / step).round()
            stages = [TwoStages(trait, LeastSquares(design), People(None)) for trait in traits]
            statistics.append(
                tests(genotypes, [each.fit(APPROACHES[COMPARED[0]]) for each in stages], design)[0]
            )
            shares += [each.ties.largest_share for each in stages]
        inflation = np.median(np.square(statistics)) / chdtri(1, 0.5)
        print(f"step {step}\tlargest tie {np.mean(shares):.2f}\tlambda_gc {inflation:.2f}", flush=True)


def alarms():
    """How often the rule leaves RN-Resid-Adj for a trait with nothing wrong."""
    errors = {
        "normal": lambda n, rng: rng.normal(size=n),
        "chi-squared(2)": lambda n, rng: rng.chisquare(2, n),
        "log-normal": lambda n, rng: rng.lognormal(size=n),
        "rounded to SD / 7": lambda n, rng: (7 * rng.normal(size=n)).round(),
    }
    for n, sites, traits in [(200, 3, 2000), (2000, 100, 1000), (20_000, 22, 250), (500_000, 22, 10)]:
        rng = stream("alarms", n)
        factors = [factor("site", rng.integers(sites, size=n)), factor("sex", rng.integers(2, size=n))]
        regression, people = LeastSquares(basis(rng.normal(size=(n, 3)), factors)), People(None, factors)
        for name, draw in errors.items():
            raised = sum(
                bool(recommend(TwoStages(draw(n, rng), regression, people)).reason) for _ in range(traits)
            )
            print(f"n {n}\t{sites} sites\t{name}\t{raised} of {traits}", flush=True)


if __name__ == "__main__":
    parts = {"designs": designs, "rounding": rounding, "alarms": alarms}
    with threadpool_limits(1):
        for chosen in sys.argv[1:] or parts:
            parts[chosen]()
