"""The commands on one study in every format."""

import gzip
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gwas2stage.engine.blocks import Blocks
from tests import naive
from tests.formats import convert, load, write_vcf
from tests.support import (
    COMMAND,
    FIVE,
    assert_same_results,
    make_study,
    needs,
    plink2,
    read_results,
    refusal,
    succeed,
)

pytestmark = [needs("plink2"), needs("bcftools")]
FORMATS = ["pgen", "pvar.zst", "bgen-1.2-ref-last", "bgen-1.3-indexed", "vcf", "vcf.gz-tbi", "bcf-csi"]
INDEXED = ["pgen", "bgen-1.3-indexed", "vcf.gz-tbi"]


def run(study, genotypes, out, *options, command="scan"):
    succeed(command, *genotypes, *study.tables, *options, "--out", out, "--overwrite")
    return read_results(out, "sets" if command == "sets" else "variants")


def export_chromosome(study, name, prefix, *kind):
    plink2("--bfile", study.prefix, "--chr", name, "--export", *kind, "id-paste=iid", "--out", prefix)


def assert_same(found, expected, tolerance=2e-6):
    """A BGEN always holds dosages, and so has `info` where the other formats' hard calls do not."""
    order = [name for name in ("trait", "approach", "id", "set") if name in found]
    tables = (table.drop(columns="info", errors="ignore").sort_values(order) for table in (found, expected))
    assert_same_results(*tables, tolerance)


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """Hard calls on two autosomes and X, with households."""
    study = make_study(tmp_path_factory.mktemp("calls"), variants=90)
    study.bim["chromosome"] = np.repeat(["1", "2", "X"], 30)
    study.bim["position"] = 3_000_000 + 20_000 * np.arange(90)
    males = np.ix_(study.fam.sex == 1, study.bim.chromosome == "X")
    study.genotypes[males] = 2 * np.round(study.genotypes[males] / 2 + 0.1)
    study.pheno["home"] = [f"h{i // 3}" for i in range(len(study.fam))]
    study.pheno["skewed"] += np.random.default_rng(0).normal(0, 2, 100)[np.arange(len(study.fam)) // 3]
    study.pheno = study.pheno.drop(columns="normal")
    study.write()
    return study, convert(["--bfile", study.prefix], study.directory / "formats", dosages=False)


@pytest.fixture(scope="module")
def imputed(tmp_path_factory):
    """Dosages that PGEN holds exactly, and PLINK 2's VCF to its last digit. The last 10 are on X."""
    study, rng = make_study(tmp_path_factory.mktemp("imputed"), variants=40), np.random.default_rng(1)
    study.bim["chromosome"] = np.repeat(["1", "X"], [30, 10])
    study.bim["position"] += 3_000_000
    haploid = np.outer(study.fam.sex == 1, study.bim.chromosome == "X")
    truth = np.where(haploid, 2 * np.round(study.genotypes / 2 + 0.1), study.genotypes)
    doubt = rng.random(truth.shape) ** rng.uniform(0.2, 5, 40)
    study.genotypes = np.round(8 * (truth + doubt * (np.nanmean(truth, axis=0) - truth))) / 8
    study.covar["sex"] = study.fam.sex
    replace(study, genotypes=truth).write()
    stated = np.nan_to_num(study.genotypes / (1 + haploid), nan=-1).astype(str)
    cells = np.char.add(np.where(haploid, ".:", "./.:"), np.where(stated == "-1.0", ".", stated))
    records = [
        [row.chromosome, row.position, row.id, "G", "A", "GT:DS", *cells[:, j]]
        for j, row in study.bim.iterrows()
    ]
    vcf = write_vcf(study.directory / "imputed.vcf", study.fam.FID + "_" + study.fam.IID, records)
    plink2(
        "--vcf",
        vcf,
        "dosage=DS",
        "--id-delim",
        "--fam",
        f"{study.prefix}.fam",
        "--dosage-erase-threshold",
        0,
        "--make-pgen",
        "--out",
        study.directory / "imputed",
    )
    return study, convert(["--pfile", study.directory / "imputed"], study.directory / "formats", dosages=True)


@pytest.mark.parametrize("name", FORMATS)
def test_hard_calls_give_the_results_of_their_bed(calls, name, tmp_path):
    (study, formats), trait = calls, ["--pheno-name", "skewed"]
    found = run(study, formats[name], tmp_path, *trait)
    assert_same(found, study.scan(*trait))
    assert set(found.chromosome) == {"1", "2", "X"} and set(found.effect_allele) == {"A"}
    assert found["info"].notna().any() == name.startswith("bgen")


@pytest.mark.parametrize("name", ["pgen", "bcf-csi"])
def test_hard_calls_reach_the_packed_kernel(calls, name, tmp_path):
    (study, formats), trait = calls, ["--pheno-name", "skewed"]
    assert_same(run(study, formats[name], tmp_path, *trait, "--kernel", "packed"), study.scan(*trait))


@pytest.mark.parametrize("name", [*INDEXED, "vcf"])
@pytest.mark.parametrize(
    ("command", "options"),
    [
        (
            "scan",
            ["--region", "chr2:3700000-3900000", "--condition", "v3,v70", "--maf", "0.1", "--geno", "0.012"],
        ),
        ("scan", ["--random-effect", "home", "--variance-group", "clinic", "--chr", "1,23"]),
        ("sets", ["--window", "200000", "--max-maf", "0.3"]),
    ],
    ids=["filters", "mixed", "sets"],
)
def test_every_feature_in_every_format(calls, name, command, options, tmp_path):
    (study, formats), options = calls, [*options, "--pheno-name", "skewed", "--approach", "RN-Resid-Adj"]
    found = run(study, formats[name], tmp_path, *options, command=command)
    assert_same(found, study.run(command, *options), 1e-5)


@pytest.mark.parametrize("name", [*INDEXED, "bgen-1.2-ref-last"])
@pytest.mark.parametrize(
    "words", [["scan"], ["sets", "--window", "250000", "--max-maf", "0.3"]], ids=["scan", "sets"]
)
def test_shards_merge_to_the_whole_run(calls, name, words, tmp_path):
    (study, formats), (command, *options) = (
        calls,
        [*words, "--pheno-name", "skewed", "--approach", "Resid-Adj"],
    )
    for shard in "2/2", "1/2":
        succeed(command, *formats[name], *study.tables, *options, "--shard", shard, "--out", tmp_path)
    succeed("merge", tmp_path)
    assert_same(
        read_results(tmp_path, "sets" if command == "sets" else "variants"), study.run(command, *options)
    )


def test_shards_of_an_indexed_file_may_be_empty_and_need_the_same_index(imputed, tmp_path):
    study, formats = imputed
    vcf, options = Path(shutil.copy(formats["vcf.gz-tbi"][1], tmp_path)), ["--pheno-name", "normal"]
    words = ["scan", "--vcf", vcf, *study.tables, *options, "--out", tmp_path / "out", "--overwrite"]
    succeed(*words, "--shard", "1/3")
    shutil.copy(f"{formats['vcf.gz-tbi'][1]}.tbi", tmp_path)
    for shard in "2/3", "3/3":
        succeed(*words, "--shard", shard)
    refusal("merge", tmp_path / "out")
    succeed(*words, "--shard", "1/3")
    succeed("merge", tmp_path / "out")
    assert_same(read_results(tmp_path / "out"), run(study, formats["pgen"], tmp_path / "whole", *options))


@pytest.mark.parametrize("name", INDEXED)
def test_an_interrupted_run_resumes(calls, name, tmp_path, monkeypatch):
    (study, formats), options = calls, ["--pheno-name", "skewed", "--chunk-size", "10", "--threads", "1"]
    read, reads = Blocks.read, []

    def fail_once(*arguments):
        reads.append(1)
        if len(reads) == 6:
            raise OSError(5, "Input/output error")
        return read(*arguments)

    monkeypatch.setattr(Blocks, "read", fail_once)
    words = ["scan", *formats[name], *study.tables, *options, "--out", tmp_path]
    refusal(*words)
    assert "Resuming after" in succeed(*words, "--resume").stderr
    assert_same(read_results(tmp_path), study.scan(*options))


@pytest.mark.parametrize("name", FORMATS)
def test_dosages_agree_with_a_naive_fit(imputed, name, tmp_path):
    study, formats = imputed
    found = run(study, formats[name], tmp_path, "--pheno-name", "skewed")
    if name.startswith("bgen"):  # Its probabilities are whole numbers of 1 / 65535.
        dosages = np.round(study.genotypes * 65535 - 1e-6) / 65535
        stored = load(bgen=formats[name][1], bgen_ref="last" if "last" in name else "first")[1].T
        assert_allclose(stored, dosages, 0, 2 / 65535)
        study = replace(study, genotypes=stored)
    for approach in FIVE:
        rows = found[found.approach == approach]
        naive.assert_accurate(rows, naive.scan(study, "skewed", approach))
    copies = np.where(np.outer(study.fam.sex == 1, study.bim.chromosome == "X"), 1, 2) + 0 * study.genotypes
    frequency = np.nansum(study.genotypes * copies / 2, axis=0) / np.nansum(copies, axis=0)
    binomial = np.nanmean(4 / copies, axis=0) * frequency * (1 - frequency)
    assert_allclose(rows.effect_allele_frequency, frequency, 1e-9)
    assert_allclose(rows["info"], np.nanvar(study.genotypes, axis=0) / binomial, 1e-9)


@pytest.mark.parametrize("name", INDEXED)
def test_dosages_agree_with_plink2(imputed, name, tmp_path):
    (study, formats), pfile = imputed, imputed[1]["pgen"]
    covariates = ["--covar-name", "age,pc,sex", "--pheno-name", "normal"]
    found = run(study, formats[name], tmp_path / "out", *covariates, "--approach", "Resid-Adj", "--geno", 0)
    glm = ["--glm", "hide-covar", "omit-ref", "no-x-sex", "--xchr-model", 2]
    plink2(*pfile, *study.tables, *covariates, *glm, "--out", tmp_path / "peer")
    peer = pd.read_csv(tmp_path / "peer.normal.glm.linear", sep="\t").set_index("ID").loc[found.id]
    assert len(found) > 3 and list(peer.A1) == list(found.effect_allele)
    assert_allclose(found.standard_error, peer.SE, 1e-4)
    assert_allclose(found.beta / found.standard_error, peer.T_STAT, 1e-4, 1e-4)


@pytest.mark.parametrize("missing", [0, 0.01])
def test_nearly_constant_dosages_keep_their_accuracy(tmp_path, missing):
    study, rng = make_study(tmp_path, samples=2000, variants=12), np.random.default_rng(2)
    noise = np.round(rng.random((2000, 12)) * (rng.random((2000, 12)) < 0.01) / 1000, 5)
    study.genotypes = np.round(2 * rng.random((2000, 12)), 3)
    study.genotypes[:, :4] = np.round([2, 1, 0, 1] + noise[:, :4] * [-1, 1, 1, -1], 5)
    study.genotypes[:, 2:5][rng.random((2000, 3)) < missing] = np.nan
    study.pheno.loc[:20, "normal"] = np.nan
    replace(study, genotypes=np.zeros((2000, 12))).write()
    cells = np.where(np.isnan(study.genotypes), ".", study.genotypes.astype(str))
    records = [["1", j + 1, f"v{j}", "G", "A", "DS", *cells[:, j]] for j in range(12)]
    found = run(study, ["--vcf", write_vcf(tmp_path / "a.vcf", study.fam.IID, records)], tmp_path / "out")
    for (trait, approach), rows in found.groupby(["trait", "approach"]):
        naive.assert_accurate(rows, naive.scan(study, trait, approach))


def test_the_2011_filter(imputed, tmp_path):
    study, formats = imputed
    options = ["--pheno-name", "normal", "--approach", "Resid-Adj"]
    whole = run(study, formats["pgen"], tmp_path, *options)
    common = whole.effect_allele_frequency.between(0.05, 0.95)
    kept = run(study, formats["pgen"], tmp_path, *options, "--maf", 0.05, "--min-info", 0.3)
    assert list(kept.id) == list(whole.id[common & (whole["info"] >= 0.3)]) and 0 < len(kept) < common.sum()


def test_the_other_bgen_reference_flips_label_and_sign_together(imputed, tmp_path):
    study, formats = imputed
    words = formats["bgen-1.2-ref-last"][:-2]
    last, first = (run(study, words, tmp_path / ref, "--bgen-ref", ref) for ref in ("last", "first"))
    assert (set(last.effect_allele), set(first.effect_allele), set(first.other_allele)) == (
        {"A"},
        {"G"},
        {"A"},
    )
    assert_allclose(first.beta, -last.beta, 1e-9)
    assert_allclose(first.effect_allele_frequency, 1 - last.effect_allele_frequency)
    assert "the first allele is the reference" in (tmp_path / "first" / "run.log").read_text()


@pytest.mark.parametrize(("kind", "ending"), [(["vcf"], ".vcf"), (["bgen-1.2", "ref-first"], ".bgen")])
def test_a_file_for_each_chromosome_takes_sex_from_x(calls, kind, ending, tmp_path):
    study, words = calls[0], []
    for name in "1", "2", "X":
        export_chromosome(study, name, tmp_path / name, *kind)
        words += [f"--{ending[1:]}", tmp_path / f"{name}{ending}"]
    trait = ["--pheno-name", "skewed"]
    assert_same(run(study, words, tmp_path / "out", *trait), study.scan(*trait))


@needs("tabix")
@pytest.mark.parametrize("words", [["scan"], ["sets", "--window", "70000,300000"]], ids=["scan", "sets"])
def test_shards_of_indexed_files_cut_chromosomes_but_no_window(words, tmp_path):
    study = make_study(tmp_path, samples=400, variants=600, frequencies=(0.002, 0.02))
    study.bim = study.bim.assign(chromosome=np.repeat(["1", "2"], 300), position=9000 * np.arange(1, 601))
    command, *options = *words, "--pheno-name", "normal", "--approach", "Resid-Adj"
    expected = study.write().run(command, *options, out="whole")
    for name in "1", "2":
        export_chromosome(study, name, tmp_path / name, "vcf", "bgz")
        subprocess.run(["tabix", tmp_path / f"{name}.vcf.gz"], check=True)
        options += ["--vcf", tmp_path / f"{name}.vcf.gz"]
    for shard in range(1, 6):
        done = succeed(command, *study.tables, *options, "--shard", f"{shard}/5", "--out", tmp_path / "out")
        share = int(re.search(r"(?:Variants|Sets): (\d+)", done.stderr)[1]) / len(expected)
        assert 0.05 < share < 0.35
    succeed("merge", tmp_path / "out")
    assert_same_results(read_results(tmp_path / "out", "sets" if command == "sets" else "variants"), expected)


def test_multiallelic_dosages_in_pgen_get_a_status(imputed, tmp_path):
    study, formats = imputed
    for ending in "pgen", "psam":
        shutil.copy(f"{formats['pgen'][1]}.{ending}", tmp_path / f"a.{ending}")
    (tmp_path / "a.pvar").write_text(
        Path(f"{formats['pgen'][1]}.pvar").read_text().replace("v1\tG\tA", "v1\tG\tA,T")
    )
    found = run(
        study,
        ["--pfile", tmp_path / "a"],
        tmp_path / "out",
        "--pheno-name",
        "normal",
        "--approach",
        "Resid-Adj",
    )
    assert (
        list(found.status[:4]) == ["ok", "multiallelic", "multiallelic", "ok"]
        and found.beta[1:3].isna().all()
    )


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("pgen", "pgen.pgen"),
        ("pgen", "pgen.pvar"),
        ("pgen", "pgen.psam"),
        ("pvar.zst", "zst.pvar.zst"),
        ("bgen-1.2-ref-last", "last.bgen"),
        ("bgen-1.3-indexed", "indexed.bgen"),
        ("vcf", "text.vcf"),
        ("vcf.gz-tbi", "text-tbi.vcf.gz"),
        ("bcf-csi", "text-csi.bcf"),
    ],
)
def test_a_truncated_file_is_an_error(imputed, name, pattern, tmp_path):
    study, formats = imputed
    copy = shutil.copytree(study.directory / "formats", tmp_path / "copy")
    words = [copy / word.name if isinstance(word, Path) else word for word in formats[name]]
    whole = (copy / pattern).read_bytes()
    for size in len(whole) - 28, len(whole) // 2:
        (copy / pattern).write_bytes(whole[:size])
        assert pattern in refusal("scan", *words, *study.tables, "--out", tmp_path / "out")
        assert not (tmp_path / "out" / "variants").exists()


@pytest.mark.parametrize("name", ["bgen-1.2-ref-last", "vcf"])
def test_corruption_is_one_line_from_a_real_process_that_writes_nothing_beside_its_input(
    imputed, name, tmp_path
):
    (study, formats), folder = imputed, tmp_path / "input"
    option, original, *rest = formats[name]
    content = original.read_bytes()
    folder.mkdir()
    (folder / original.name).write_bytes(content[:-20] + b"?" + content[-19:])
    words = [
        "scan",
        option,
        folder / original.name,
        *rest,
        *study.tables,
        "--out",
        tmp_path / "out",
        "--quiet",
    ]
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1
    assert [path.name for path in folder.iterdir()] == [original.name]


@pytest.mark.parametrize("option", ["--pfile", "--bgen", "--vcf"])
def test_a_file_of_another_kind_and_a_missing_extra(study, option, monkeypatch):
    path = study.directory / "other.pgen"
    path.write_bytes(gzip.compress(b"not genotypes"))
    words = ["scan", option, path, *study.tables, "--out", study.directory / "out"]
    assert "other.pgen is not a" in refusal(*words)
    for module in "pgenlib", "bgen", "cyvcf2":
        monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'gwas2stage[{option[2:].replace('pfile', 'pgen')}]'" in refusal(*words)
