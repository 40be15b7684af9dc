"""Other species, the ploidy that files state, sex from a table, and Y in males alone."""

import sqlite3
import struct
import zlib
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gwas2stage
from gwas2stage.commands.export.formats import Ssf
from gwas2stage.commands.report.genome_axis import GenomeAxis
from gwas2stage.genome import Genome
from tests import naive
from tests.formats import load, write_bgen, write_vcf
from tests.runs import with_x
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

NA = np.nan
ONE = ["--pheno-name", "normal", "--approach", "Resid-Adj", "--threads", 1]
both_kernels = pytest.mark.parametrize("kernel", ["packed", "dosage"])


def run(study, *words, command="scan", out="out"):
    """The table and the messages."""
    said = succeed(command, *words, "--out", study.directory / out, "--overwrite").stderr
    return read_results(study.directory / out, "sets" if command == "sets" else "variants"), said


def truth(study, among=None):
    pheno = study.pheno if among is None else study.pheno.assign(normal=study.pheno.normal.where(among))
    return naive.scan(replace(study, pheno=pheno), "normal", "Resid-Adj")


def is_male(study):
    return (study.fam.sex == 1).to_numpy()


def with_y(study):
    """Variants 40 to 49 are on X, and the last ten on Y."""
    with_x(study).bim.loc[50:, "chromosome"] = "Y"
    study.genotypes[~is_male(study), 50:] = NA
    study.pheno["normal"] *= 1 + is_male(study)
    return study.write()


def cattle(study):
    study.bim["chromosome"] = [str(1 + index % 29) for index in range(60)]
    return study.write()


@pytest.mark.parametrize(
    ("chr_set", "expected"),
    [(None, "22 X Y XY MT 30 2L MT"), (29, "22 23 24 25 26 X 2L MT"), (19, "XY MT 24 25 26 30 2L MT")],
)
def test_numbers_past_the_autosomes_are_plinks(chr_set, expected):
    names = ["chr22", "023", "24", "25", "26", "30", "chr2l", "chrM"]
    assert list(map(Genome(chr_set).canonical, names)) == expected.split()


def test_cattle_chromosomes_are_autosomes_in_every_command(study, tmp_path):
    words = [*cattle(study).inputs, *ONE]
    found, _ = run(study, *words, "--chr-set", 29)
    naive.assert_accurate(found, truth(study))
    assert Genome(**read_record(tmp_path / "out")["genome"]) == Genome(29)

    succeed("fit", *words, "--chr-set", 29, "--out", tmp_path / "null.zip")
    saved = ["--bfile", study.prefix, "--null", tmp_path / "null.zip"]
    assert_same_results(run(study, *saved)[0], found)
    assert "--chr-set 29, and not 22" in refusal("scan", *saved, "--chr-set", 22, "--out", tmp_path / "no")

    sets, _ = run(
        study, *words, "--chr-set", 29, "--window", 10**6, "--max-maf", 0.5, command="sets", out="s"
    )
    assert sets.n_variants.sum() == 60
    said = succeed("grm", "--bfile", study.prefix, "--chr-set", 29, "--out", tmp_path / "k").stderr
    assert "60 of 60 autosomal" in said


@pytest.mark.parametrize("command", [["scan", "--chr", 23], ["sets", "--window", 100], ["fit"], ["grm"]])
def test_a_file_that_cannot_be_human_stops_and_asks(study, tmp_path, command):
    tables = study.tables * (command[0] != "grm")
    words = [*command, "--bfile", study.prefix, *tables, "--out", tmp_path / "out"]
    cattle(study)
    assert "chromosome 27" in refusal(*words)
    study.bim["chromosome"] = study.bim.chromosome.replace(["27", "28", "29"], "X")
    study.write()
    assert "both chromosome 23 and X" in (line := refusal(*words)) and "--chr-set" in line


@needs("plink2")
def test_a_header_names_the_chromosome_set(study, tmp_path):
    prefix, words = tmp_path / "cow", [*study.tables, *ONE]
    plink2(
        "--bfile", study.prefix, "--cow", "--make-pgen", "--export", "vcf", "id-paste=iid", "--out", prefix
    )
    for option, path in (("--pfile", tmp_path / "cow.pvar"), ("--vcf", tmp_path / "cow.vcf")):
        path.write_text(path.read_text().replace("\n1\t", "\n24\t"))
        naive.assert_accurate(run(study, option, path, *words)[0], truth(study))
        assert "##chrSet" in refusal("scan", option, path, *words, "--chr-set", 22, "--out", tmp_path / "no")


def test_grm_takes_unknown_names_for_autosomes(study, tmp_path):
    numbered = gwas2stage.grm(bfile=study.prefix, out=tmp_path / "numbered", quiet=True)
    study.bim["chromosome"] = np.repeat(["2L", "chr7D", "scaffold_9", "4"], 15)
    named = gwas2stage.grm(bfile=study.write().prefix, out=tmp_path / "named", quiet=True)
    assert named.read_bytes() == numbered.read_bytes()


def test_exports_and_plots_follow_the_genome(study):
    study.bim["chromosome"] = np.repeat(["2L", "25", "26", "29", "0", "1"], 10)
    study.bim.loc[55:, "position"] = 0
    run(study, *study.write().inputs, *ONE, "--chr-set", 29)
    ssf, words = (
        study.directory / "a.tsv",
        ["--format", "ssf", "--genome-build", "hg38", "--approach", "Resid-Adj"],
    )
    succeed("export", study.directory / "out", *words, "--out", ssf)
    assert {line.split()[0] for line in ssf.read_text().splitlines()[1:]} == {"2L", "25", "26", "29", "1"}
    succeed("report", study.directory / "out")
    table = pq.read_table(study.directory / "out/variants")
    table = table.cast(pa.schema([(f.name, getattr(f.type, "value_type", f.type)) for f in table.schema]))
    assert Ssf(Genome(29)).convert(table)["chromosome"].unique().to_pylist() == ["2L", "25", "26", "29", "1"]
    axis = GenomeAxis([table], "base_pair_location", Genome(29))
    assert axis.labels == ["1", "25", "26", "29", "2L", "0"] and axis.lows[0] == study.bim.position[50]
    assert_array_equal(np.isnan(axis.locate(table)), np.arange(60) >= 55)


@pytest.mark.parametrize("form", ["GT", "GT packed", "0/.", "GT:DS", "HDS", "GP", "bgen"])
def test_stated_ploidy_is_followed_record_by_record(tmp_path, form):
    """One record is in PAR1, two are on X proper, and one is autosomal and haploid in half the samples."""
    study, rng = make_study(tmp_path, variants=4, missing=0), np.random.default_rng(1)
    male, places = is_male(study), [("X", 200_000), ("X", 3_000_000), ("X", 3_100_000), ("7", 5)]
    single = np.array([male & False, male, male, (rng.random(203) < 0.5) & (form != "0/.")])
    a, b = rng.binomial(1, 0.3, (2, 4, 203))
    b = np.where(single, a, b)
    study.genotypes, study.covar["sex"] = (a + b).T.astype(float), study.fam.sex
    if form == "bgen":
        chances = np.where(single[..., None], np.stack([1 - a, a, NA * a], -1), np.eye(3)[a + b])
        ploidies = [{"ploidy": (2 - row).astype(np.uint8)} for row in single]
        sites = [(*places[j], ["A", "G"], chances[j], ploidies[j]) for j in range(4)]
        words = ["--bgen", write_bgen(tmp_path / "a.bgen", list(study.fam.IID), sites)]
    else:
        keys, cell = {
            "0/.": ("GT", lambda a, b, one: f"{a}/{'.' if one else b}"),
            "GT:DS": ("GT:DS", lambda a, b, one: f"{a}:{a}" if one else f"{a}|{b}:{a + b}"),
            "HDS": ("HDS", lambda a, b, one: f"{a}" if one else f"{a},{b}"),
            "GP": ("GP", lambda a, b, one: ",".join(map(str, np.eye(2)[a] if one else np.eye(3)[a + b]))),
        }.get(form, ("GT", lambda a, b, one: f"{a}" if one else f"{a}|{b}"))
        records = [[*places[j], f"v{j}", "A", "G", keys, *map(cell, a[j], b[j], single[j])] for j in range(4)]
        words = ["--vcf", write_vcf(tmp_path / "a.vcf", study.fam.IID, records)]
        words += ["--kernel", "packed"] * form.endswith("packed")
    found, _ = run(study.write(), *words, *study.tables, *ONE)
    naive.assert_accurate(found, truth(study))
    effect, alleles = (a + b * ~single).sum(axis=1), (2 - single).sum(axis=1)
    assert_allclose(found.effect_allele_frequency, effect / alleles)
    assert_allclose(found.minor_allele_count, np.minimum(effect, alleles - effect))
    if found["info"].notna().any():
        binomial = effect / alleles * (1 - effect / alleles) * (2 + 2 * single.mean(axis=1))
        assert_allclose(found["info"], (a + b).var(axis=1) / binomial)
    if form in ("GT packed", "GT:DS"):  # Saved models put the samples in another order.
        backwards = replace(
            study, directory=tmp_path / "back", fam=study.fam[::-1], bim=study.bim.assign(chromosome="X")
        )
        succeed("fit", *backwards.write().inputs, *ONE, "--out", tmp_path / "null.zip")
        assert_same_results(run(study, *words, "--null", tmp_path / "null.zip")[0], found)


@pytest.mark.parametrize("indexed", ["", "01", "2"])
def test_shards_keep_bgen_variants_however_the_index_spells_their_chromosome(study, tmp_path, indexed):
    calls = np.eye(3)[np.nan_to_num(study.genotypes).astype(int)]
    names = ["1" * (indexed == "01")] * 4 + ["7"] * 4
    sites = [(name, 100 + j, ["A", "G"], calls[:, j], {}) for j, name in enumerate(names)]
    words = ["--bgen", write_bgen(tmp_path / "a.bgen", list(study.fam.IID), sites), *study.tables, *ONE]
    with closing(sqlite3.connect(tmp_path / "a.bgen.bgi")) as index, index:
        index.execute("UPDATE Variant SET chromosome = ? WHERE position < 104", [indexed])
    for shard in ("1/2", "2/2"):
        succeed("scan", *words, "--shard", shard, "--out", tmp_path / "out")
    succeed("merge", tmp_path / "out")
    assert list(read_results(tmp_path / "out").id) == [f"v{j}" for j in range(8)]


def test_a_stray_half_call_makes_nobody_male(tmp_path):
    cells = ["0/. 0/1 0/0", "0/1 0/1 1/1", "0/0 ./1 0/0"]
    records = [f"X {3_000_000 + index} v A G GT {row}" for index, row in enumerate(cells)]
    _, values, samples = load(vcf=write_vcf(tmp_path / "a.vcf", "abc", records))
    assert not samples.sex.any() and np.isnan(values).sum() == 2


def test_a_haploid_species_counts_every_call_once(study):
    study.genotypes = 2.0 * (study.genotypes > 0)
    study.bim["chromosome"] = np.repeat(["chrIX", "chrX"], 30)
    found, _ = run(study, *study.write().inputs, *ONE, "--chr-set", -16)
    naive.assert_accurate(found, truth(study))
    carriers = study.genotypes.sum(axis=0) / 2
    assert_allclose(found.minor_allele_count, np.minimum(carriers, 203 - carriers))


def test_hds_and_gp_are_dosages_where_there_is_no_ds(tmp_path):
    records = [
        "1 1 hds A G GT:HDS 0|0:0.25,0.125 1|0:0.75,0 1|1:.",
        "1 2 gp A G GT:GP 0/0:0.5,0.25,0.25 0/1:0,0.25,0.25 0/1:0,0,0",
        "1 3 all A G GT:GP:HDS:DS 0/0:1,0,0:0,0:0.5 0/0:1,0,0:0,0:1.5 0/0:1,0,0:0,0:0",
        "1 4 phred A G GT:GP 0/0:0,30,60 0/1:30,0,30 1/1:60,30,0",
        "1 5 several A C,T GP 0,0.5,0,0,0.5,0 0,0,0,0,0,1 .",
    ]
    expected = [[0.375, 0.75, 2], [0.75, 1.5, 1], [0.5, 1.5, 0], [0, 1, 2], [1, 0, NA], [0.5, 2, NA]]
    assert_array_equal(load(vcf=write_vcf(tmp_path / "a.vcf", "abc", records))[1], expected)


def test_bgen_1_1_probabilities_are_scaled_to_sum_to_one(tmp_path):
    chances = np.array([[0.25, 0.25, 0], [0, 0.125, 0.375], [0, 0, 0], [0, 0, 1]])
    body = zlib.compress((chances * 32768).astype("<u2").tobytes())
    site = struct.pack("<IH1sH1sH1sII1sI1sI", 4, 1, b"v", 1, b"v", 1, b"1", 9, 1, b"A", 1, b"G", len(body))
    (tmp_path / "a.bgen").write_bytes(struct.pack("<IIII4sI", 20, 20, 1, 4, b"bgen", 5) + site + body)
    (tmp_path / "a.sample").write_text("ID_1 ID_2 missing\n0 0 0\n" + "".join(f"{s} {s} 0\n" for s in "abcd"))
    files = {"bgen": tmp_path / "a.bgen", "sample": tmp_path / "a.sample"}
    assert_allclose(load(**files)[1], [[0.5, 1.75, NA, 2]], atol=1e-6)
    assert_allclose(load(**files, bgen_ref="last")[1], [[1.5, 0.25, NA, 0]], atol=1e-6)


@pytest.mark.parametrize(
    "command", [["scan"], ["sets", "--window", 10**6, "--max-maf", 0.5]], ids=["scan", "sets"]
)
def test_split_par_equals_a_file_that_is_split(study, command):
    diploid = study.genotypes.copy()
    with_x(study).genotypes[:, [40, 59]] = diploid[:, [40, 59]]
    study.bim.loc[40:, "position"] = [2_781_479, *range(3_000_001, 3_000_018), 155_701_382, 156_000_001]
    words = [*command[1:], *study.write().inputs, *ONE]
    found, _ = run(study, *words, "--split-par", "hg38", command=command[0])
    study.bim.loc[[40, 59], "chromosome"] = "XY"
    expected, _ = run(study.write(), *words, command=command[0])
    if command[0] == "sets":
        found, expected = (table.sort_values("start").drop(columns="set") for table in (found, expected))
    assert_same_results(found.drop(columns="chromosome"), expected.drop(columns="chromosome"))


@both_kernels
def test_y_is_tested_in_males_alone(study, tmp_path, kernel):
    words, male = [*with_y(study).inputs, *ONE], is_male(study)
    found, _ = run(study, *words, "--kernel", kernel)
    naive.assert_accurate(found[50:], truth(study, male)[50:])
    assert list(found.n) == [203] * 50 + [male.sum()] * 10

    succeed("fit", *words, "--out", tmp_path / "null.zip")
    saved = ["--bfile", study.prefix, "--null", tmp_path / "null.zip", "--kernel", kernel]
    assert_same_results(run(study, *saved)[0], found)
    for shard in ("1/2", "2/2"):
        succeed("scan", *words, "--kernel", kernel, "--shard", shard, "--out", tmp_path / "shards")
    succeed("merge", tmp_path / "shards")
    assert_same_results(read_results(tmp_path / "shards"), found)
    assert read_record(tmp_path / "shards")["chromosome_y_null_models"]["normal"]["n"] == male.sum()

    words += ["--window", 10**6, "--max-maf", 0.5, "--kernel", kernel]
    sets, _ = run(study, *words, command="sets", out="s")
    study.fam[["FID", "IID"]][male].to_csv(tmp_path / "males", sep=" ", index=False, header=False)
    alone, _ = run(study, *words, "--keep", tmp_path / "males", "--chr", "Y", command="sets", out="s")
    assert_same_results(sets[2:], alone)


def test_y_without_enough_males_or_any_known_sex(study, tmp_path):
    with_y(study).pheno.loc[np.flatnonzero(is_male(study))[2:], "normal"] = NA
    found, said = run(study, *study.write().inputs, *ONE)
    assert set(found.status[50:]) == {"too_few_males"} and found.beta[50:].isna().all()
    assert "Y is not tested for normal" in said and found.beta[:40].notna().all()
    study.fam["sex"] = 0
    assert "--sex" in refusal("scan", *study.write().inputs, "--out", tmp_path / "no")


def test_sex_from_a_table_equals_sex_from_the_genotypes(study, tmp_path):
    words = [*with_y(study).inputs, *ONE]
    expected, _ = run(study, *words)
    study.pheno["reported"], study.pheno["binary"] = np.where(is_male(study), "Male", "f"), 2 - study.fam.sex
    study.fam["sex"] = 0
    assert_same_results(run(study.write(), *words, "--sex", "reported")[0], expected)
    succeed("fit", *words, "--sex", "reported", "--out", tmp_path / "null.zip")
    assert_same_results(run(study, "--bfile", study.prefix, "--null", tmp_path / "null.zip")[0], expected)
    for column, cause in (
        ("binary", "0 may be either sex"),
        ("clinic", "which is no sex"),
        ("no", "no column"),
    ):
        assert cause in refusal("scan", *words, "--sex", column, "--out", tmp_path / "no")
    _, said = run(study, *words, "--chr", "X")
    assert "--sex" in said and "not adjusted for sex" not in said


@pytest.mark.parametrize("option", [[], ["--sex", "sex"]], ids=["covariate", "named"])
def test_people_whose_sources_of_sex_disagree_are_left_out_of_x_and_y(study, tmp_path, option):
    words, agree = [*with_y(study).inputs, *ONE, *option], np.arange(203) >= 6
    study.covar["sex"] = np.where(agree, study.fam.sex, 3 - study.fam.sex)
    found, said = run(study.write(), *words)
    assert "sex of 6 samples is in doubt, such as 's0'" in said
    naive.assert_accurate(found[:40], truth(study)[:40])
    naive.assert_accurate(found[40:50], truth(study, agree)[40:50])
    assert set(found.n[50:]) == {(agree & is_male(study)).sum()}
    succeed("fit", *words, "--out", tmp_path / "null.zip")
    assert_same_results(run(study, "--bfile", study.prefix, "--null", tmp_path / "null.zip")[0], found)
    study.covar["sex"] = 1 + np.arange(203) % 2
    study.write()
    assert "correct one of them" in refusal("scan", *words, "--out", tmp_path / "no")


def test_lists_that_match_nothing_are_pointed_out(study, tmp_path):
    words, listed = [*study.inputs, *ONE], tmp_path / "list"
    for command in ("scan", "fit"):
        assert "genotypes are on" in refusal(command, *words, "--chr", "2-22", "--out", tmp_path / "no")
    assert "--chr names" not in run(study, *words, "--chr", "1-22,X")[1]
    assert "do not have: " in run(study, *words, "--chr", "1,2..5")[1]
    listed.write_text("\n")
    assert "list" in refusal("scan", *words, "--condition-list", listed, "--out", tmp_path / "no")
    listed.write_text("v1 v2 v2 rs7 rs8")
    assert run(study, *words, "--extract", listed)[1].count("2 of the 4 --extract IDs were not found") == 1


def test_every_window_has_a_row_or_is_counted(tmp_path):
    study = make_study(tmp_path, variants=3, missing=0)
    study.genotypes[:] = 0
    study.genotypes[:100, 0] = study.genotypes[0, 1] = study.genotypes[1, 2] = 1
    study.pheno.loc[1, "skewed"] = NA
    found, said = run(
        study, *study.write().inputs, "--window", 100, "--approach", "Resid-Adj", command="sets"
    )
    assert found.trait.value_counts().to_dict() == {"normal": 2, "skewed": 1}
    assert "1 sets or windows have no variant" in said and "1 sets or windows have no row for some" in said
