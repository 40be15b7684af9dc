"""The definitions, one variant at a time in float64.

Nothing comes from the package but RN-Aligned-Adj's scores, which are defined by what they must achieve.
"""

import numpy as np
import pandas as pd
from scipy import linalg, stats

from gwas2stage.models.aligned import align


def design_matrix(covariates):
    columns = covariates.drop(columns=["FID", "IID"], errors="ignore")
    dummies = pd.get_dummies(columns, drop_first=True).to_numpy(float) if columns.shape[1] else columns
    return np.column_stack([np.ones(len(covariates)), dummies])


def residuals(values, design):
    basis = np.linalg.qr(design)[0]
    for _ in range(2):
        values = values - basis @ (basis.T @ values)
    return values


def rank_normalise(values, offset=0.5):
    return stats.norm.ppf((stats.rankdata(values) - offset) / (len(values) - 2 * offset + 1))


def whitener(variances, terms):
    """A function that makes values with the covariance sum(variance x term) independent."""
    if not terms:
        return lambda values: values
    root = np.linalg.cholesky(sum(v * term for v, term in zip(variances, terms, strict=True)))
    return lambda values: linalg.solve_triangular(root, values, lower=True)


def stage_two(approach, trait, design, offset=0.5, whiten=None):
    """The outcome and the design of an approach. With `whiten`, stage 1 is generalised least squares."""
    if approach == "RN-Trait-Adj":
        outcome = trait
    elif whiten:
        outcome = trait - design @ np.linalg.lstsq(whiten(design), whiten(trait))[0]
    else:
        outcome = residuals(trait, design)
    if approach.startswith("RN-"):
        outcome = rank_normalise(outcome, offset)
    return outcome, design if approach.endswith("-Adj") else design[:, :1]


def impute(genotypes):
    return np.where(np.isnan(genotypes), np.nanmean(genotypes, axis=0), genotypes)


def regress(outcome, design, genotypes):
    """Each column of `genotypes` added to the design."""
    null, df = residuals(outcome, design), len(outcome) - design.shape[1]
    rows = []
    for g in residuals(impute(genotypes), design).T:
        beta = g @ null / (g @ g)
        error = np.sqrt(np.sum((null - beta * g) ** 2) / (df - 1) / (g @ g))
        z = g @ null / np.sqrt(g @ g * (null @ null) / df)
        rows.append((beta, error, z))
    table = pd.DataFrame(rows, columns=["beta", "standard_error", "score_z"])
    return table.assign(p_value=2 * stats.t.sf(abs(table.beta / table.standard_error), df - 1))


def set_tests(outcome, design, dosages):
    """With flat weights: SKAT's Q, and the burden's score z and standard error."""
    null, burden = residuals(outcome, design), residuals(dosages.sum(axis=1), design)
    variance = null @ null / (len(null) - design.shape[1])
    error = np.sqrt(variance / (burden @ burden))
    return np.sum((dosages.T @ null / variance) ** 2), burden @ null / (burden @ burden) / error, error


def scan(study, trait, approach, offset=0.5):
    used = study.pheno[trait].notna().to_numpy() & study.covar.notna().all(axis=1).to_numpy()
    design = design_matrix(study.covar[used])
    if approach == "RN-Aligned-Adj":
        columns = pd.get_dummies(study.covar[used].drop(columns=["FID", "IID"])).to_numpy(float)
        scores = align(study.pheno[trait].to_numpy(float)[used], columns, None, offset, None).scores
        return regress(scores, design, study.genotypes[used])
    outcome, design = stage_two(approach, study.pheno[trait].to_numpy(float)[used], design, offset)
    return regress(outcome, design, study.genotypes[used])


def assert_accurate(found, expected, tolerance=1e-6):
    """The documented accuracy: of the standard error relatively, and of t and z relative to max(1, |z|)."""
    assert len(found) == len(expected) > 0
    np.testing.assert_allclose(found.standard_error, expected.standard_error, rtol=tolerance, equal_nan=False)
    pairs = [(found.beta / found.standard_error, expected.beta / expected.standard_error)]
    if "score_z" in expected:
        pairs.append((found.score_z, expected.score_z))
    for mine, truth in pairs:
        assert (
            abs(mine.to_numpy() - truth.to_numpy()) / np.maximum(1, abs(truth.to_numpy()))
        ).max() <= tolerance
