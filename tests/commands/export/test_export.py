"""`export`, read back as the tools that it writes for read it."""

import gzip
import hashlib
import json
import os
import subprocess
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import gwas2stage
from tests.support import make_study, needs, plink2, read_record, read_results, refusal, succeed

SSF = ["--format", "ssf", "--genome-build", "hg19"]
SSF_LEADING = "chromosome base_pair_location effect_allele other_allele beta standard_error"
SPECIAL = {23: "X", 24: "24", 25: "25", 26: "26", 27: "GL000192.1"}  # Chromosomes, by variant.


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every autosome and odd row, and a first variant whose p-value underflows under Resid-Adj."""
    study = make_study(tmp_path_factory.mktemp("export"), samples=400, variants=40)
    rng, genotypes, bim = np.random.default_rng(1), study.genotypes, study.bim
    genotypes[:, 0] = np.nan_to_num(genotypes[:, 0])
    genotypes[:, 23:27] = 2 * rng.integers(0, 2, (400, 4))
    genotypes[:, 30] = 0
    study.pheno["normal"] = 50 * genotypes[:, 0] + rng.normal(size=400)
    bim["chromosome"] = [SPECIAL.get(index, str(index % 22 + 1)) for index in range(40)]
    bim["id"] = [f"rs{index}" for index in range(40)]
    bim.loc[[31, 32], "id"] = ".", "#32"
    bim.loc[33, "effect"], bim.loc[34, "effect"], bim.loc[35, "position"] = "<DEL>", "acc", 0
    study.write().scan("--chunk-size", 7)
    return study.directory / "out"


def exported(run, out, *options, trait="normal"):
    result = succeed("export", run, "--trait", trait, "--out", out, *options)
    return pd.read_csv(out, sep="\t", dtype=str, keep_default_na=False), result.stderr


def rows_of(run, approach, trait="normal"):
    return read_results(run).query("trait == @trait and approach == @approach").reset_index(drop=True)


def read_metadata(out):
    lines = [line.split(": ", 1) for line in (out.parent / f"{out.name}-meta.yaml").read_text().splitlines()]
    return {name: value if name.startswith("date") else json.loads(value) for name, value in lines}


def test_tsv_holds_every_row_and_column_of_the_recommended_approach(run, tmp_path):
    out = gwas2stage.export(run, format="tsv", trait="skewed", out=tmp_path / "all.tsv.gz", mac=0, quiet=True)
    with gzip.open(out) as file:
        table = pd.read_csv(file, sep="\t", dtype={"chromosome": str})
    wanted = rows_of(run, read_record(run)["null_models"]["skewed"]["recommended"], "skewed")
    wanted["call_rate"] = 1 - wanted.n_missing / wanted.n
    pd.testing.assert_frame_equal(table, wanted, check_dtype=False, rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("kind", "names"),
    [("metal", "MARKER ALLELE1 ALLELE2 FREQ PVALUE"), ("ldsc", "SNP A1 A2 FRQ P")],
)
def test_metal_and_ldsc_keep_every_tested_row(run, tmp_path, kind, names):
    table, messages = exported(
        run, tmp_path / "out.txt", "--format", kind, "--approach", "resid-adj", "--mac", 0
    )
    wanted = rows_of(run, "Resid-Adj").query("status == 'ok'")
    marker, effect, other, frequency, p = (table[name] for name in names.split())
    assert wanted.p_value[0] == 0 and wanted.n_missing.any()
    assert list(p.map(float)) == [1e-300, *wanted.p_value[1:]]
    assert list(table.N.astype(int)) == list(wanted.n - wanted.n_missing)
    assert list(table.MAC.map(float)) == list(wanted.minor_allele_count)
    np.testing.assert_allclose(table.CALLRATE.map(float), 1 - wanted.n_missing / 400)
    assert (list(effect), list(other)) == (list(wanted.effect_allele), list(wanted.other_allele))
    assert list(frequency.map(float)) == list(wanted.effect_allele_frequency)
    z = table.Z.map(float) if kind == "ldsc" else table.EFFECT.map(float) / table.STDERR.map(float)
    np.testing.assert_allclose(z, wanted.beta / wanted.standard_error, rtol=1e-15)
    assert set(marker) - set(wanted.id) == {"10:5030:G:A", "11:5160:G:A"}
    assert "1 monomorphic" in messages and "dropped (1 in" in messages and "EFFECT (2 in" in messages
    # munge_sumstats refuses a second signed column, and drops every row for an empty INFO.
    assert not {"BETA", "INFO"} & set(table)


def test_ssf_renumbers_chromosomes_and_counts_what_it_cannot_hold(run, tmp_path):
    out = tmp_path / "out.tsv.gz"
    table, messages = exported(
        run, out, *SSF, "--approach", "Resid-Adj", "--ancestry", "European", "--mac", 0
    )
    assert list(table)[:8] == [*SSF_LEADING.split(), "effect_allele_frequency", "p_value"]
    by_id = table.set_index("rsid")
    assert list(by_id.chromosome[["rs23", "rs24", "rs25", "rs26"]]) == ["23", "24", "23", "25"]
    assert by_id.effect_allele["rs34"] == "ACC" and len(by_id.loc["#NA"]) == 2
    wanted = rows_of(run, "Resid-Adj").drop([27, 30, 33, 35])
    assert list(table.beta.map(float)) == list(wanted.beta)
    assert all(
        f"1 {cause}" in messages for cause in ("monomorphic", "not on", "without a pos", "with an allele")
    )
    strengths = [-float(Decimal(text).log10()) for text in table.p_value]
    assert strengths[0] > 400
    np.testing.assert_allclose(strengths, wanted.neg_log_10_p_value, rtol=0, atol=1e-6)

    metadata = read_metadata(out)
    assert metadata["data_file_md5sum"] == hashlib.md5(out.read_bytes()).hexdigest()
    assert (metadata["genome_assembly"], metadata["data_file_name"]) == ("GRCh37", "out.tsv.gz")
    assert metadata["samples"][0]["sample_size"] == 400 and metadata["is_sorted"] is False
    assert metadata["samples"][0]["sample_ancestry_category"] == ["European"]


@pytest.mark.parametrize(("swap", "is_sorted"), [(0, True), (1, False)])
def test_ssf_sees_disorder_between_parts(study, swap, is_sorted):
    study.bim.loc[10, "position"] -= 200 * swap
    study.write().scan("--chunk-size", 10)
    exported(study.directory / "out", study.directory / "out.tsv", *SSF)
    assert read_metadata(study.directory / "out.tsv")["is_sorted"] is is_sorted


@needs("gwas-ssf")
def test_ssf_passes_the_catalogs_validator(run, tmp_path):
    def validate(path):
        command = ["gwas-ssf", "validate", "--min-rows", "10", path]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    table, _ = exported(run, tmp_path / "good.tsv.gz", *SSF, "--approach", "Resid-Adj")
    done = validate("good.tsv.gz")
    assert done.returncode == 0 and "is valid" in done.stdout, done.stdout + done.stderr
    table.assign(p_value="0").to_csv(tmp_path / "bad.tsv", sep="\t", index=False)
    assert validate("bad.tsv").returncode


@needs("metal")
def test_metal_reads_the_strongest_hit_with_its_defaults(run, tmp_path):
    table, _ = exported(run, tmp_path / "study.gz", "--format", "metal", "--approach", "Resid-Adj")
    subprocess.run(["metal"], input=b"PROCESS study.gz\nANALYZE\nQUIT\n", cwd=tmp_path, check=True)
    found = pd.read_csv(tmp_path / "METAANALYSIS1.TBL", sep="\t", index_col="MarkerName")
    assert set(found.index) == set(table.MARKER) and found.Zscore["rs0"] > 37


@needs("plink2")
def test_dosages_bring_an_info_column(study):
    prefix = study.directory / "dosage"
    plink2("--bfile", study.prefix, "--export", "bgen-1.2", "ref-first", "--out", prefix)
    succeed(
        "scan", "--bgen", f"{prefix}.bgen", "--sample", f"{prefix}.sample", *study.tables, "--out", prefix
    )
    info = rows_of(prefix, "RN-Resid-Adj")["info"]
    assert info.max() > 1
    chosen = ["--approach", "RN-Resid-Adj"]
    assert list(
        exported(prefix, study.directory / "a", "--format", "ldsc", *chosen)[0].INFO.map(float)
    ) == list(info)
    ssf, _ = exported(prefix, study.directory / "b.tsv", *SSF, *chosen)
    assert list(ssf["info"].map(float)) == list(info.clip(upper=1))


def test_a_bgen_file_without_chromosomes(study):
    prefix, out = study.directory / "blank", study.directory / "e.txt"
    with pytest.importorskip("bgen").BgenWriter(f"{prefix}.bgen", 203, list(study.fam.IID)) as writer:
        for index in range(3):
            calls = np.eye(3)[np.nan_to_num(study.genotypes[:, index]).astype(int)]
            writer.add_variant("", f"my variant {index}", "", index + 1, ["A", "G"], calls)
    succeed("scan", "--bgen", f"{prefix}.bgen", *study.tables, "--pheno-name", "normal", "--out", prefix)
    table, _ = exported(prefix, out, "--format", "metal")
    assert table.MARKER.nunique() == 3
    assert {len(line.split()) for line in out.read_text().splitlines()} == {len(table.columns)}
    succeed("report", prefix)
    assert "my variant 0" in (prefix / "report.html").read_text()


@pytest.mark.parametrize("options", [["--mac", 1000], []])
@pytest.mark.parametrize("kind", ["ssf", "metal", "ldsc"])
def test_a_run_with_no_tested_rows_gives_a_header(study, kind, options):
    study.genotypes[:] = 0
    study.write().scan(*options)
    table, messages = exported(study.directory / "out", study.directory / "e.tsv", "--format", kind, *SSF[2:])
    assert table.empty and len(table.columns) > 5 and "Wrote 0 rows" in messages


def test_sets_export_as_tsv_only(study):
    wanted = study.run("sets", "--window", 1000, "--max-maf", 0.5, "--pheno-name", "normal")
    run, out = study.directory / "out", study.directory / "sets.tsv"
    assert "only --format tsv" in refusal("export", run, "--format", "metal", "--out", out)
    table, _ = exported(run, out, "--format", "tsv", "--approach", "Resid-Unadj")
    assert list(table) == list(wanted)
    assert list(table.skat_q.map(float)) == list(wanted.query("approach == 'Resid-Unadj'").skat_q)


def test_no_approach_is_guessed(study):
    study.scan("--pheno-name", "normal", "--approach", "Resid-Unadj")
    run = study.directory / "out"
    words = ["export", run, "--format", "tsv", "--out", study.directory / "e.tsv"]
    assert "the recommended approach, was not run" in refusal(*words)
    assert "choose --approach from Resid-Unadj" in refusal(*words, "--approach", "Resid-Adj")
    succeed(*words, "--approach", "Resid-Unadj")


def test_bad_requests_are_refused_in_one_line(run, tmp_path):
    words = ["export", run, "--out", tmp_path / "e.tsv", "--format"]
    assert "normal, skewed" in refusal(*words, "tsv", status=2)
    assert "no trait 'x'" in refusal(*words, "tsv", "--trait", "x")
    assert "--genome-build" in refusal(*words, "ssf", "--trait", "normal", status=2)
    assert "GRCh38" in refusal(*words, "ssf", "--genome-build", "hg20", status=2)
    assert "no finished run" in refusal("export", tmp_path, *words[2:], "tsv")
    for out in (tmp_path, tmp_path / "absent" / "e.tsv", run / "summary.tsv", run / "variants" / "e.tsv"):
        assert str(out) in refusal(
            "export", run, "--trait", "normal", "--format", "tsv", "--out", out, "--overwrite"
        )
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["e.tsv", "e.tsv-meta.yaml", "e.tsv-meta.json"])
def test_an_existing_file_needs_overwrite(run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    words = ["export", run, "--trait", "normal", *SSF, "--out", tmp_path / "e.tsv"]
    assert "--overwrite" in refusal(*words)
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_text() == "mine"
    succeed(*words, "--overwrite")
    assert (tmp_path / name).read_text() != "mine"


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_damaged_part_leaves_the_earlier_export(study, damage):
    study.scan("--chunk-size", 20, "--pheno-name", "normal", "--approach", "recommended")
    part, out = max((study.directory / "out" / "variants").iterdir()), study.directory / "e" / "e.tsv"
    damage(part)
    out.parent.mkdir()
    out.write_text("earlier")
    assert part.name in refusal(
        "export", study.directory / "out", "--format", "tsv", "--out", out, "--overwrite"
    )
    assert os.listdir(out.parent) == ["e.tsv"] and out.read_text() == "earlier"


def test_all_traits_get_safe_and_distinct_files_with_sidecars(study):
    names = [
        "log(TG)",
        "LDL[sex=F]",
        "a/b",
        "a_b",
        "HDL",
        "hdl",
        "../..",
        "身長",
        "x" * 300,
        "{trait}",
        "-rf",
    ]
    values = {name: study.pheno.skewed * (index + 1) for index, name in enumerate(names)}
    study.pheno = study.pheno[["FID", "IID"]].assign(**values)
    study.write().scan("--approach", "recommended")
    folder, run = study.directory / "upload", study.directory / "out"
    paths = gwas2stage.export(run, all_traits=True, format="tsv", out=folder / "{trait}" / "{trait}.tsv")
    assert [path.name for path in paths[:2]] == ["log_TG.tsv", "LDL_sex_F.tsv"]
    assert len({path.name.lower() for path in paths}) == len(os.listdir(folder)) == len(names)
    for path, (name, trait) in zip(paths, values.items(), strict=True):
        assert path.resolve().parent.parent == folder and path.name[0].isalnum()
        assert set(pd.read_csv(path, sep="\t").trait.str.removeprefix("'")) == {name}
        sidecar = json.loads(path.with_name(f"{path.name}-meta.json").read_text())
        assert (sidecar["trait"], sidecar["approach"], sidecar["n"]) == (name, "RN-Aligned-Adj", 203)
        assert sidecar["descriptives"]["mean"] == pytest.approx(trait.mean())
        assert 0.3 < sidecar["trait_units_per_beta"] / trait.std() < 1.5 and "age" in sidecar["covariates"]
        assert sidecar["rows"] + sum(sidecar["left_out"].values()) == 60
        assert str(study.directory) not in json.dumps(sidecar)


def test_all_traits_checks_every_file_before_it_writes_any(run, tmp_path):
    (tmp_path / "skewed.txt").write_text("mine")
    words = ["export", run, "--all-traits", "--format", "metal", "--out"]
    assert "skewed.txt exists" in refusal(*words, tmp_path / "{trait}.txt")
    assert "{trait} in --out" in refusal(*words, tmp_path / "one.txt", status=2)
    assert "cannot be written" in refusal(*words, tmp_path / "skewed.txt" / "{trait}")
    assert os.listdir(tmp_path) == ["skewed.txt"]
