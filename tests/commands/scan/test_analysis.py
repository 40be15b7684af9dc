"""Variant filters, conditioning, and the sex chromosomes."""

import numpy as np
import pandas as pd
import pytest

from tests import naive
from tests.commands.support import both_kernels, rows, with_gaps, with_x
from tests.support import (
    assert_same_results,
    make_study,
    needs,
    plink2,
    read_record,
    read_summary,
    refusal,
    succeed,
)


def test_filters_on_records(study):
    study.bim["chromosome"] = np.repeat(["chr1", "2", "chr22"], 20)
    everything = study.write().scan()
    (listed := study.directory / "ids.txt").write_text("v3\r\nv25 v26\n\nv59\nunknown")
    cases = {
        ("--chr", "1,22"): [*range(20), *range(40, 60)],
        ("--chr", "chr2-22", "--exclude", listed): [*range(20, 25), *range(27, 59)],
        ("--extract", listed): [3, 25, 26, 59],
        ("--region", "1:1,130-1390"): [1, 2, 3],
        ("--region", "CHR2:0-999999", "--extract", listed): [25, 26],
    }
    for options, kept in cases.items():
        assert_same_results(study.scan(*options), everything[everything.id.isin(study.bim.id[kept])])
    words = ["--chr", 1, "--exclude", study.directory / "covar.tsv", "--out", study.directory / "warned"]
    assert "Warning: --exclude removes no variant" in succeed("scan", *study.inputs, *words).stderr
    assert "no variant passes" in refusal(
        "scan", *study.inputs, "--chr", "5", "--out", study.directory / "none"
    )


@both_kernels
def test_frequency_and_missingness_filters_apply_per_trait(study, kernel):
    everything = with_gaps(study, 0.3).scan()
    frequency = np.minimum(everything.effect_allele_frequency, 1 - everything.effect_allele_frequency)
    cases = {
        ("--maf", 0.2): frequency >= 0.2 - 1e-12,
        ("--mac", 60): everything.minor_allele_count >= 60,
        ("--geno", 0.01): everything.n_missing <= 0.01 * everything.n,
    }
    for options, kept in cases.items():
        found = study.scan(*options, "--kernel", kernel)
        assert_same_results(found, everything[kept])
        assert len({tuple(ids) for _, ids in found.groupby("trait").id}) == 2


def test_filters_may_leave_nothing(study):
    result = succeed("scan", *study.inputs, "--mac", 1e6, "--out", study.directory / "out")
    assert "nothing could be tested" in result.stderr
    assert pd.read_parquet(study.directory / "out" / "variants").shape == (0, 20)
    assert read_summary(study.directory / "out").lambda_gc.isna().all()
    assert "needs dosages" in refusal(
        "scan", *study.inputs, "--min-info", 0.3, "--out", study.directory / "o"
    )


@both_kernels
def test_conditioning_adds_a_covariate_and_drops_its_missing_calls(study, kernel):
    study.genotypes[:, 9] = 2 - study.genotypes[:, 0]
    (listed := study.directory / "ids.txt").write_text("v5\nv0\n")
    options = ["--condition", "v0", "--condition-list", listed, "--region", "1:1100-9999", "--kernel", kernel]
    table = study.write().scan(*options)
    study.covar[["first", "second"]] = study.genotypes[:, [0, 5]]
    study.genotypes = np.delete(study.genotypes, [0, 5, 9], axis=1)
    assert (table.n == study.covar.dropna().shape[0]).all() and table.n[0] < 203
    for (trait, approach), part in table.groupby(["trait", "approach"]):
        collinear = part.id.isin(["v5", "v9"])
        assert (part.status[collinear] == "collinear").all() and part.p_value[collinear].isna().all()
        naive.assert_accurate(part[~collinear], naive.scan(study, trait, approach))


def test_a_lead_variant_with_missing_calls_leaves_its_proxy_no_signal(tmp_path):
    study = make_study(tmp_path, samples=4000, variants=3, missing=0, frequencies=(0.3, 0.5))
    study.genotypes[:, 1] = np.where(np.arange(4000) % 100, study.genotypes[:, 0], study.genotypes[:, 2])
    study.pheno["normal"] += study.genotypes[:, 0]
    study.genotypes[1::50, 0] = np.nan
    proxy = rows(study.write().scan("--condition", "v0"), "normal", "Resid-Adj").iloc[1]
    assert proxy.n == 3920 and abs(proxy.score_z) < 2.5


def test_unknown_and_ambiguous_conditions_stop_the_run(study):
    study.bim.loc[4, "id"] = "v3"
    words = ["scan", *study.write().inputs, "--out", study.directory / "out", "--condition"]
    assert "'rs1' is not in the genotype files" in refusal(*words, "v0,rs1")
    assert "'v3' is ambiguous" in refusal(*words, "v3")


@both_kernels
@pytest.mark.parametrize("name", ["X", "23", "chrX"])
def test_x_has_its_own_model_with_sex_and_counts_males_once(study, name, kernel):
    study, male = with_x(study, name)
    study.fam.loc[study.fam.index[~male][:7], "sex"] = 0
    table = study.write().scan("--kernel", kernel, "--chunk-size", 33)
    approaches = ["Resid-Unadj", "RN-Resid-Adj"]
    for approach in approaches:
        naive.assert_accurate(
            rows(table, "normal", approach)[:40], naive.scan(study, "normal", approach)[:40]
        )
    study.covar["sex"] = study.fam.sex.replace(0, np.nan)
    for approach in approaches:
        naive.assert_accurate(
            rows(table, "normal", approach)[40:], naive.scan(study, "normal", approach)[40:]
        )
    found, known = rows(table, "normal", "Resid-Adj")[40:], (study.fam.sex > 0).to_numpy()
    calls, copies = study.genotypes[known, 40:], np.where(male, 1, 2)[known, None]
    effect, alleles = np.nansum(calls * copies / 2, axis=0), (copies * ~np.isnan(calls)).sum(axis=0)
    np.testing.assert_allclose(found.effect_allele_frequency, effect / alleles)
    assert (
        list(found.minor_allele_count) == list(np.minimum(effect, alleles - effect))
        and (found.n == 196).all()
    )
    assert set(read_record(study.directory / "out")["chromosome_x_null_models"]) == {"normal", "skewed"}


def test_sex_may_be_written_with_a_decimal_point(study):
    clean = with_x(study)[0].scan()
    study.fam["sex"] = study.fam.sex.astype(float)
    pd.testing.assert_frame_equal(study.write().scan(), clean)


def test_x_shares_a_model_that_already_has_sex(study):
    study, male = with_x(study)
    study.covar["gender"] = np.where(male, "M", "F")
    naive.assert_accurate(
        rows(study.write().scan(), "normal", "RN-Resid-Adj"), naive.scan(study, "normal", "RN-Resid-Adj")
    )
    assert not read_record(study.directory / "out")["chromosome_x_null_models"]


@needs("plink2")
def test_x_equals_plink2(tmp_path):
    study, _ = with_x(make_study(tmp_path, samples=400, missing=0))
    plink2(*study.inputs, "--glm", "hide-covar", "omit-ref", "cols=+a1freq", "--out", tmp_path / "peer")
    plink2("--bfile", study.prefix, "--freq", "--out", tmp_path / "peer")
    peer, found = (
        pd.read_csv(tmp_path / "peer.normal.glm.linear", sep="\t"),
        rows(study.scan(), "normal", "Resid-Adj"),
    )
    np.testing.assert_allclose(
        found[["beta", "standard_error", "p_value"]], peer[["BETA", "SE", "P"]], 2e-5, 1e-7
    )
    np.testing.assert_allclose(
        found.effect_allele_frequency, pd.read_csv(tmp_path / "peer.afreq", sep="\t").ALT_FREQS, 1e-5
    )


@both_kernels
def test_male_heterozygotes_are_never_miscounted_silently(study, kernel):
    diploid = study.genotypes[:, 0].copy()
    study, male = with_x(study)
    study.genotypes[:, 41] = study.genotypes[:, 59] = diploid
    study.genotypes[np.flatnonzero(male)[0], 42] = 1
    study.bim.loc[59, "chromosome"] = "25"
    words = ["--kernel", kernel, "--quiet", "--out", study.directory / "warned"]
    warnings = succeed("scan", *study.write().inputs, *words).stderr
    assert (
        f"{(diploid[male] == 1).sum() + 1} heterozygous calls" in warnings
        and "1 variants are hetero" in warnings
    )
    found = rows(study.scan("--kernel", kernel), "normal", "Resid-Adj")
    assert list(found.status[40:43]) == ["ok", "haploid_heterozygous", "ok"]
    assert found.n_missing[42] == np.isnan(study.genotypes[:, 42]).sum() + 1
    assert found.beta[59] == pytest.approx(found.beta[0])
    assert "heterozygous in many" in refusal(
        "scan", *study.inputs, "--condition", "v41", "--out", study.directory / "o"
    )


@both_kernels
def test_y_mt_and_unknown_sex(study, kernel):
    male = (study.fam.sex == 1).to_numpy()
    study.bim.loc[58:, "chromosome"] = ["Y", "chrM"]
    study.genotypes[:, 58:] = 2 * (np.arange(203)[:, None] % 3 == 0)
    found = rows(study.write().scan("--kernel", kernel), "normal", "Resid-Adj")
    assert list(found.n[58:]) == [male.sum(), 203] and not found.n_missing[58:].any()
    assert list(found.minor_allele_count[58:]) == [male[::3].sum(), 68]
    study.bim["chromosome"], study.fam["sex"] = "X", 0
    warnings = succeed("scan", *study.write().inputs, "--quiet", "--out", study.directory / "warned").stderr
    assert "counted as diploid" in warnings
    assert rows(study.scan("--kernel", kernel), "normal", "Resid-Adj").minor_allele_count[59] == 136
