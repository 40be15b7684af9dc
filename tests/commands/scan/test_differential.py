"""Seeded studies of every shape, through every kernel and model, against the definitions.

The variances of a mixed model are taken from run.json. test_mixed_fit.py checks that they are REML's.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from gwas2stage.products.packed import panels as packed
from gwas2stage.products.packed import plain
from tests import naive
from tests.support import FIVE, make_study, read_record, read_results, succeed

MODELS = ["independent", "variance groups", "sparse GRM", "dense GRM", "random effect"]
COVARIATES = [[], ["pc"], ["age", "pc", "clinic"]]
TRAITS = [1, 2, 3]
GAPS = ["none", "one", "many"]
# Each model meets every number of covariates, of traits and of gaps, and the models pair those differently.
CASES = [
    pytest.param(model, COVARIATES[i], TRAITS[(i + m) % 3], GAPS[(i + 2 * m + m // 3) % 3], 3 * m + i)
    for (m, model), i in product(enumerate(MODELS), range(3))
]
VARIANTS, SET_SIZE = 12, 4


def add_model(study, model, rng):
    """Its options, and the matrix that each of its variances multiplies."""
    count = len(study.fam)
    family, batch = rng.integers(0, count // 3, count), rng.integers(0, 3, count)
    if model == "independent":
        return [], []
    if model == "variance groups":
        study.pheno["batch"] = [f"b{code}" for code in batch]
        return ["--variance-group", "batch"], [np.diag(1.0 * (batch == code)) for code in range(3)]
    together = 1.0 * np.equal.outer(family, family)
    if model == "random effect":
        study.pheno["family"] = [f"h{code}" for code in family]
        return ["--random-effect", "family"], [together, np.eye(count)]
    markers = rng.normal(size=(count, 40))
    matrix = (together + np.eye(count)) / 2 if model == "sparse GRM" else markers @ markers.T / 40
    matrix = matrix.astype("<f4")
    matrix[np.tril_indices(count)].tofile(study.directory / "k.grm.bin")
    study.fam[["FID", "IID"]].to_csv(study.directory / "k.grm.id", sep="\t", header=False, index=False)
    return ["--grm", study.directory / "k"], [matrix.astype(float), np.eye(count)]


def shaped_study(directory, samples, model, covariates, traits, gaps, seed):
    rng = np.random.default_rng(seed)
    study = make_study(directory, samples, VARIANTS, seed, 0.1 * (gaps == "many"), frequencies=(0.1, 0.9))
    study.genotypes[:, 1] = np.arange(samples) % (samples // 5) == 0  # Few enough carriers to be listed.
    study.bim["position"] = 1 + np.arange(VARIANTS)
    options, terms = add_model(study, model, rng)
    names = [f"t{index}" for index in range(traits)]
    for name in names:
        shared = terms[0] @ rng.normal(size=samples) if terms else 0
        study.pheno[name] = study.pheno.normal + shared + rng.chisquare(2, samples)
    if gaps == "one":
        study.pheno.loc[3, names[-1]] = study.genotypes[5, 2] = np.nan
    elif gaps == "many":  # The last lacks too many samples to share the others' product.
        for name, share in zip(names, [0.05, 0.25, 0.55], strict=False):
            study.pheno.loc[rng.random(samples) < share, name] = np.nan
    study.write()
    study.covar = study.covar[covariates]
    options += ["--pheno-name", ",".join(names), "--approach", ",".join(FIVE), "--threads", 1]
    if covariates:
        options += ["--covar", directory / "covar.tsv", "--covar-name", ",".join(covariates)]
    return study, ["--bfile", study.prefix, "--pheno", directory / "pheno.tsv", *options], terms


def definitions(study, terms, record):
    """The scan and the sets of each trait and approach."""
    for trait, model in record["null_models"].items():
        used = study.pheno[trait].notna().to_numpy()
        values, genotypes = study.pheno[trait].to_numpy()[used], naive.impute(study.genotypes[used])
        design, own_terms = naive.design_matrix(study.covar[used]), [term[used][:, used] for term in terms]
        # At a frequency of one half the alleles' names decide, and G counts as the minor one.
        minor = np.where(genotypes.mean(axis=0) > 1 - 1e-12, 2 - genotypes, genotypes)

        def whitener(fit, terms=own_terms):
            return naive.whitener([item["estimate"] for item in fit.get("variance_components", [])], terms)

        first_stage = whitener(model["stage_1"])
        for approach in FIVE:
            whiten = whitener(model["approaches"][approach])
            stage = list(map(whiten, naive.stage_two(approach, values, design, whiten=first_stage)))
            sets = [naive.set_tests(*stage, part) for part in np.hsplit(whiten(minor), VARIANTS // SET_SIZE)]
            yield trait, approach, naive.regress(*stage, whiten(genotypes)), pd.DataFrame(sets)


def assert_defined(study, inputs, terms, kernels):
    """A scan on each kernel, and sets on the first."""
    out = study.directory / "out"

    def run(command, kernel, *options):
        succeed(command, *inputs, *options, "--kernel", kernel, "--out", out, "--overwrite")
        table = read_results(out, "sets" if command == "sets" else "variants")
        return table.groupby(["trait", "approach"])

    found_sets = run("sets", kernels[0], "--window", SET_SIZE, "--max-maf", 0.5, "--weights", "flat")
    scans, tolerance = [run("scan", kernel) for kernel in kernels], 1e-5 if terms else 1e-6
    for trait, approach, variants, sets in definitions(study, terms, read_record(out)):
        for scan in scans:
            naive.assert_accurate(scan.get_group((trait, approach)), variants, tolerance)
        found = found_sets.get_group((trait, approach))
        errors = found.burden_standard_error
        mine = np.column_stack([found.skat_q, found.burden_beta / errors, errors])
        np.testing.assert_allclose(mine, sets, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("model", "covariates", "traits", "gaps", "seed"), CASES)
def test_every_shape_kernel_and_model(tmp_path, model, covariates, traits, gaps, seed):
    kernels = ["packed", "dosage"] if seed % 2 else ["dosage", "packed"]
    assert_defined(*shaped_study(tmp_path, 130 + seed, model, covariates, traits, gaps, seed), kernels)


@pytest.mark.parametrize("covariates", COVARIATES)
def test_a_study_large_enough_for_the_coarsest_limbs(tmp_path, covariates):
    assert_defined(*shaped_study(tmp_path, 5400, "independent", covariates, 3, "many", 0), ["packed"])


def test_the_plain_product_can_stand_in(tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "fastest_product", lambda: plain.Product)
    assert_defined(*shaped_study(tmp_path, 1001, "independent", COVARIATES[2], 3, "many", 0), ["packed"])
