"""Matching IDs, filtering samples, accounting for them, and permuting traits."""

import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gwas2stage.arrays import texts
from gwas2stage.errors import InputError
from gwas2stage.options.model import ApproachOptions, MixedOptions
from gwas2stage.options.tables import SampleOptions, TableOptions
from gwas2stage.samples.assemble import assemble_cohort
from gwas2stage.samples.ids import unsexed
from gwas2stage.samples.lists import read_rows, read_words
from gwas2stage.samples.matching import match_samples
from tests import naive
from tests.samples.support import ids_of
from tests.support import (
    assert_same_results,
    make_study,
    needs,
    plink2,
    read_record,
    read_results,
    refusal,
    succeed,
)

APPROACH = "RN-Resid-Adj"
ROWS = np.arange(60)


@pytest.fixture
def study(tmp_path):
    return make_study(tmp_path, samples=len(ROWS), variants=6, frequencies=(0.3, 0.7))


def refused(study, *options):
    return refusal("scan", *study.inputs, *options, "--out", study.directory / "refused")


def assert_right(study, *options, used=ROWS >= 0):
    found = study.scan("--approach", APPROACH, "--pheno-name", "normal", *options)
    truth = replace(study, pheno=study.pheno.assign(normal=study.pheno.normal.where(used)))
    naive.assert_accurate(found, naive.scan(truth, "normal", APPROACH))


def write_shuffled(study, change=lambda table: table):
    study.write()
    for seed, name in enumerate(("pheno", "covar")):
        table = change(getattr(study, name)).sample(frac=1, random_state=seed)
        table.to_csv(study.directory / f"{name}.tsv", sep="\t", index=False)


def rename(study, **columns):
    study.fam, study.pheno, study.covar = (
        table.assign(**columns) for table in (study.fam, study.pheno, study.covar)
    )


def in_families(study):
    rename(study, FID=[f"f{row // 3}" for row in ROWS], IID=[str(row % 3) for row in ROWS])


def test_ids_are_text(study):
    odd = ["007", "7", "1E3", "1000", "NA", "-9", "7.0", "None", ".", "é"]
    rename(study, IID=[*odd, *map(str, range(100, 150))])
    write_shuffled(study)
    assert_right(study)


def test_unique_iids_match_whatever_the_fid(study):
    write_shuffled(study, lambda table: table.assign(FID="other"))
    assert_right(study)


def test_repeated_iids_match_by_pair(study):
    in_families(study)
    write_shuffled(study)
    assert_right(study)


@pytest.mark.parametrize(
    "change", [lambda table: table.drop(columns="FID"), lambda table: table.assign(FID=0)]
)
def test_repeated_iids_without_fids_are_ambiguous(study, change):
    study.fam.loc[1, "IID"] = "s0"
    write_shuffled(study, change)
    assert "IID 's0' is ambiguous" in refused(study)


@pytest.mark.parametrize(
    ("mine", "theirs", "rows"),
    [
        (["a 1", "b 1", "a 7"], ["b 7", "b 1", "a 1"], [2, 1, -1]),
        (["a 1", "b 2"], ["b 1", "b 2", "a 1"], [2, 1]),
        (["0 x", "0 y"], ["a z", "b z", "c y"], [-1, 2]),
        (["x", "y"], ["a z", "b z", "c x"], [2, -1]),
        (["a z", "b z", "c x"], ["y", "x"], [-1, -1, 1]),
    ],
)
def test_matching_where_some_iids_repeat(mine, theirs, rows):
    assert match_samples(ids_of(*mine), ids_of(*theirs)).tolist() == rows


def test_a_sample_without_fid_cannot_choose_between_families():
    with pytest.raises(InputError, match="ambiguous"):
        match_samples(ids_of("x", "z"), ids_of("a z", "b z", "c x"))


def test_duplicates_are_refused(study):
    study.covar = pd.concat([study.covar, study.covar[7:8]])
    assert "covar.tsv, line 62: duplicate sample ID 'f7 s7'" in refused(study.write())
    study.fam.loc[1, ["FID", "IID"]] = ["f0", "s0"]
    assert "study.fam" in refused(study.write())


def test_no_overlap_shows_both_sides(study):
    study.pheno["IID"] = "x" + study.pheno.IID
    message = refused(study.write())
    assert "'f0 xs0', 'f1 xs1'" in message and "'f0 s0', 'f1 s1'" in message


def test_ids_respelt_by_other_programs_are_pointed_out(study):
    rename(study, IID=["007", "100000", *map(str, range(100, 158))])
    write_shuffled(study, lambda table: table.replace({"IID": {"007": "7", "100000": "1e+05"}}))
    log = succeed("scan", *study.inputs, "--quiet", "--out", study.directory / "out").stderr
    assert "and 2 in" in log and "'f0 007' and 'f0 7'" in log
    assert_right(study, used=ROWS > 1)


LISTS = {
    "pairs": lambda fam: fam[["FID", "IID"]].to_csv(sep=" ", index=False, header=False),
    "IIDs": lambda fam: "\n".join(fam.IID),
    "IIDs twice": lambda fam: "\n".join([*fam.IID, *fam.IID, "stranger"]),
    "either kind": lambda fam: "\n".join([*fam.IID[:5], *(fam.FID + "\t" + fam.IID)[5:]]),
    "FAM file": lambda fam: fam.to_csv(sep=" ", index=False, header=False).replace(" -9", "\t-9"),
    "#FID": lambda fam: "#" + fam[["FID", "IID"]].to_csv(sep="\t", index=False),
    "IID and a reason": lambda fam: fam[["IID"]].assign(reason="moved away").to_csv(index=False),
    "Excel": lambda fam: "\ufeff" + "".join(f'"{row.FID}";"{row.IID}"\r\n' for row in fam.itertuples()),
    "comment": lambda fam: "# made on Monday\n\n" + "\n".join(fam.IID),
}


@pytest.mark.parametrize("form", LISTS)
def test_keep_and_remove(study, form):
    path, listed = study.directory / "list.txt", ROWS % 3 == 1
    path.write_bytes(LISTS[form](study.fam[~listed]).encode())
    assert_right(study, "--keep", path, used=~listed)
    path.write_bytes(gzip.compress(LISTS[form](study.fam[listed]).encode()))
    assert_right(study, "--remove", path, used=~listed)


def listing(study, name, rows, form="pairs"):
    (study.directory / name).write_text(LISTS[form](study.fam[rows]))
    return study.directory / name


@needs("plink2")
def test_plink_reads_the_same_lists_alike(study):
    filters = [
        "--keep",
        listing(study, "a", ROWS > 9),
        "--remove",
        listing(study, "b", ROWS % 7 == 0, "#FID"),
    ]
    plink2("--bfile", study.prefix, *filters, "--write-samples", "--out", study.directory / "plink")
    theirs = study.directory / "plink.id"
    used = study.fam.IID.isin(pd.read_csv(theirs, sep="\t").IID)
    assert_right(study, *filters, used=used)
    assert_right(study, "--keep", theirs, used=used)


def test_keep_files_unite_and_remove_wins(study):
    in_families(study)
    study.write()
    keep = ["--keep", listing(study, "a", ROWS < 30), "--keep", listing(study, "b", ROWS > 40)]
    used = ((ROWS < 30) | (ROWS > 40)) & (ROWS != 4)
    assert_right(study, *keep, "--remove", listing(study, "c", ROWS == 4), used=used)
    assert "ambiguous" in refused(study, "--remove", listing(study, "d", ROWS == 4, "IIDs"))


@pytest.mark.parametrize("content", ["s1 withdrew\ns2 moved\nx9 died\n", "s1,s2,s3\n"])
def test_a_list_that_is_not_fid_and_iid_is_refused(study, content):
    (study.directory / "list").write_text(content)
    assert "FID IID is expected" in refused(study, "--remove", study.directory / "list")


def test_lists_that_match_nobody(study):
    path = study.directory / "list"
    path.write_text("stranger\n")
    assert "'stranger'" in refused(study, "--keep", path)
    assert_right(study, "--remove", path)
    assert "no samples are left: 60 in --remove" in refused(
        study, "--remove", listing(study, "all", ROWS >= 0)
    )


def test_every_sample_is_accounted_for(study):
    study.pheno.loc[[0, 10, 11], ["normal", "skewed"]] = np.nan
    study.pheno.loc[12, "skewed"] = np.nan
    study.covar.loc[[1, 6, 7], "pc"] = np.nan
    study.covar.loc[[7, 8], "clinic"] = np.nan
    study.pheno.loc[[2, 3], "IID"] = ["x", "y"]
    study.covar = study.covar.drop([3, 4])
    study.genotypes[:, 1] = np.where(np.isin(ROWS, [8, 9]), np.nan, ROWS % 3)
    study.write()
    out, options = (
        study.directory / "out",
        ["--remove", listing(study, "list", ROWS < 2), "--condition", "v1"],
    )
    log = succeed("scan", *study.inputs, *options, "--out", out).stderr
    record = read_record(out)["samples"]
    assert [entry["samples"] for entry in record["files"]] == [60, 60, 58]
    assert [(entry["reason"], entry["samples"]) for entry in record["dropped"]] == [
        ("in --remove", 2),
        (f"not in {study.directory / 'pheno.tsv'}", 2),
        (f"not in {study.directory / 'covar.tsv'}", 1),
        ("missing covariate pc", 2),
        ("missing covariate clinic", 1),
        ("no call at conditioning variant v1", 1),
        ("missing every trait", 2),
    ]
    assert (
        record["traits"]
        == {"normal": 49, "skewed": 48}
        == read_results(out).groupby("trait").n.max().to_dict()
    )
    assert all(f"Dropped {entry['samples']}: {entry['reason']}" in log for entry in record["dropped"])
    assert "pheno.tsv: 60 samples, 2 of them without genotypes" in log
    assert "Covariates read as numeric: age, pc" in log and "clinic: categorical, 3 levels" in log


def test_the_fam_files_trait(study):
    inputs = [
        "scan",
        "--bfile",
        study.prefix,
        "--covar",
        study.directory / "covar.tsv",
        "--approach",
        APPROACH,
    ]
    inputs += ["--out", study.directory / "out"]
    assert "give --pheno" in refusal(*inputs)
    study.fam["trait"] = ROWS % 3
    study.write()
    assert "only two values, 1 and 2" in refusal(*inputs)
    study.pheno.loc[5, "normal"] = np.nan
    study.fam["trait"] = study.pheno.normal.fillna(-9)
    study.write()
    succeed(*inputs)
    found = read_results(study.directory / "out")
    assert set(found.trait) == {"PHENO1"}
    naive.assert_accurate(found, naive.scan(study, "normal", APPROACH))


def permuted_trait(study, seed):
    ids = unsexed("fam", texts(study.fam.FID), texts(study.fam.IID))
    model = TableOptions(
        pheno=study.directory / "pheno.tsv", covar=study.directory / "covar.tsv", permute=seed
    )
    cohort = assemble_cohort(ids, model, SampleOptions(), ApproachOptions(), MixedOptions(), {})
    return pd.Series(cohort.traits["normal"], cohort.samples).reindex(ROWS)


def test_permute_shuffles_a_trait_among_its_own_samples(study):
    study.pheno.loc[:4, "normal"] = np.nan
    study.covar.loc[5, "pc"] = np.nan
    shuffled = permuted_trait(study.write(), 0)
    assert shuffled[:6].isna().all() and sorted(shuffled[6:]) == sorted(study.pheno.normal[6:])
    assert (shuffled == study.pheno.normal).sum() < 5 and (shuffled == permuted_trait(study, 1)).sum() < 5
    study.pheno["normal"] = shuffled
    assert_right(study, "--permute", 0)


def test_permute_depends_on_no_order_and_no_other_trait(study):
    study.pheno.loc[:4, "normal"] = np.nan
    together = study.write().scan("--permute", 7)
    order = np.random.default_rng(0).permutation(ROWS)
    study.fam, study.genotypes = study.fam.iloc[order], study.genotypes[order]
    write_shuffled(study)
    alone = study.scan("--permute", 7, "--pheno-name", "normal")
    assert_same_results(alone, together[together.trait == "normal"])


@pytest.mark.parametrize(
    "content",
    [
        "rs1\nrs2;rs3\n1:5:A:C,G\nrs4",
        '\ufeff"rs1"\r\n\r\n"rs2;rs3"\r\n"1:5:A:C,G"\r\nrs4\u00a0\r\n',
        "rs1 rs2;rs3\t1:5:A:C,G\rrs4\r",
        "rs1,rs2;rs3, 1:5:A:C,G,rs4\n",
        'rs1;;\n"rs2;rs3";"1:5:A:C,G"\nrs4;\n',
    ],
)
def test_lists_of_variant_ids(tmp_path, content):
    for data in (content.encode(), gzip.compress(content.encode())):
        (tmp_path / "list").write_bytes(data)
        assert read_words(tmp_path / "list").to_pylist() == ["rs1", "rs2;rs3", "1:5:A:C,G", "rs4"]


def test_a_list_of_variant_ids_in_another_encoding(tmp_path):
    (tmp_path / "list").write_bytes(b"rs1\nrs\xe9\n")
    with pytest.raises(InputError, match="line 2: the encoding is not UTF-8"):
        read_words(tmp_path / "list")


@pytest.mark.parametrize(
    "content",
    [
        "G1\tv1\tv2,v3\n\nG2\tv4\t\n",
        "G1 v1   v2,v3\r\n \r\nG2 v4",
        'G1,v1,"v2,v3"\n,,\nG2,v4,\n',
        "\ufeffG1; v1; v2,v3\n\nG2; v4\n",
    ],
)
def test_ragged_rows(tmp_path, content):
    (tmp_path / "rows").write_bytes(content.encode())
    assert list(read_rows(tmp_path / "rows")) == [(1, ["G1", "v1", "v2,v3"]), (3, ["G2", "v4"])]
