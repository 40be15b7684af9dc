"""`report`: the page that the command writes, and the files around it."""

import base64
import hashlib
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import gwas2stage
from gwas2stage.results.report_files import remove_report
from tests.commands.report.page import Page, estimate, figures, reported
from tests.support import ROOT, make_study, read_record, read_results, read_summary, refusal, succeed

pytestmark = pytest.mark.filterwarnings("error")
ONE = ["--pheno-name", "normal", "--approach", "RN-Resid-Adj"]
KINDS = ["adjustment", "inflation", "manhattan", "qq", "residuals", "shrinkage"]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    out, examples = tmp_path_factory.mktemp("example"), ROOT / "examples"
    tables = {"pheno": examples / "pheno.tsv", "covar": examples / "covar.tsv"}
    gwas2stage.scan(bfile=examples / "cohort", **tables, out=out, chunk_size=500, quiet=True)
    assert gwas2stage.report(out, trait="ferritin,teeth", quiet=True) == out / "report.html"
    return out, Page(out)


@pytest.fixture(scope="module")
def small_report(tmp_path_factory):
    study = make_study(tmp_path_factory.mktemp("small"))
    study.scan(*ONE)
    succeed("report", study.directory / "out")
    return study.directory / "out"


@pytest.fixture
def small(small_report, tmp_path):
    return shutil.copytree(small_report, tmp_path / "copy")


def test_the_page_needs_nothing_else(example):
    out, page = example
    assert figures(out) == [f"{trait}-{kind}.png" for trait in ("02-ferritin", "03-teeth") for kind in KINDS]
    assert {f"#{name}" for name in page.values("id")} == set(page.values("href"))
    assert "link" not in {tag for tag, _ in page.elements} and "url(" not in page.text
    (script,) = re.findall(r"(?s)<script>(.*?)</script>", (out / "report.html").read_text())
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    assert policy in page.values("content")
    assert len(page.values("src")) == len(figures(out))
    for source in page.values("src"):
        image = Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,"))))
        assert image.width >= 1000 and image.convert("L").getextrema()[0] < 100


def test_the_tables_agree_with_the_run(example):
    out, page = example
    overview, leads, calibration = page.tables[:3]
    summary = read_summary(out).query("trait == 'ferritin' and test == 'wald'")
    assert [row[0] for row in overview] == [["ferritin"], ["teeth"]]
    assert [cell[0] for cell in overview[0][5:11]] == [f"{value:.3f}" for value in summary.lambda_gc]
    for row, wanted in zip(calibration, summary.itertuples(), strict=True):
        lambdas = [
            wanted.lambda_gc,
            wanted.lambda_gc_common,
            wanted.lambda_gc_low_frequency,
            wanted.lambda_gc_rare,
        ]
        np.testing.assert_allclose([float(cell[0]) for cell in row[1:5]], lambdas, rtol=0, atol=6e-4)
        assert (row[0], row[-2]) == ([wanted.approach], [str(wanted.n_hits)])
    table = read_results(out).query("trait == 'ferritin'")
    assert leads[0][0][0] == table.id[table.query("approach == 'RN-Aligned-Adj'").p_value.idxmin()]
    for row in leads:
        wanted = table[table.id == row[0][0]]
        np.testing.assert_allclose([float(cell[0]) for cell in row[5:]], wanted.p_value, rtol=0.05)
        errors = np.array([estimate(cell[1]) for cell in row[5:]]) - wanted[["beta", "standard_error"]]
        assert (errors.abs().max(axis=1) <= 0.05 * wanted.standard_error).all()


def test_the_sentences_come_from_the_numbers(example):
    out, page = example
    found = read_results(out).query("trait == 'ferritin' and p_value < 5e-8").id.value_counts()
    inflated = (
        read_summary(out).query("trait == 'ferritin' and approach == 'RN-Resid-Unadj'").lambda_gc.iloc[0]
    )
    assert (
        f"Of {len(found)} hits under any approach, {(found < 6).sum()} appear under only some." in page.text
    )
    assert f"RN-Resid-Unadj (λ = {inflated:.2f}) is inflated." in page.text
    assert "strongly skewed to the right" in page.text and "strongly skewed to the left" in page.text
    record = read_record(out)
    teeth = record["null_models"]["teeth"]
    assert f"Use {teeth['recommended']}." in page.text and teeth["reason"] in page.text
    assert record["command"] in page.text
    assert not re.search(r"\bP\d{4}\b", page.text)  # The samples' IDs.


def test_names_stay_text(study, request):
    names = ["<img/src=x>$\\nope{$_", "_../../a b,c", "_A/b?C" + "x" * 300, "_a_b_c" + "x" * 300, "身長"]
    for index, name in enumerate(names):
        study.pheno[name] = study.pheno.normal + index
    study.pheno = study.pheno.drop(columns=["normal", "skewed"])
    study.covar = study.covar.rename(columns={"age": "<script>&amp;"})
    study.bim["id"] = "<video>" + study.bim.id
    study.bim.loc[30:, "chromosome"] = "$^{<audio>$"
    study.write().scan(*ONE[2:])
    out = study.directory / "out"
    reported(out, "--trait", names[0], "--trait", names[-1])  # Matplotlib would take these for mathematics.
    request.getfixturevalue("undrawn")
    page = reported(out)
    tags = [tag for tag, _ in page.elements]
    assert tags.count("script") == 1 and not {"video", "audio"} & set(tags) and "x" not in page.values("src")
    assert all(name in page.text for name in [*names, "<script>&amp;", "<video>v"])
    assert len({name.lower() for name in figures(out)}) == 4 * len(names)
    assert all(re.fullmatch(r"\d[\w-]{,70}\.png", name, re.ASCII) for name in figures(out))
    assert reported(out, "--trait", names[1]).values("id") == ["02-a_b_c"]
    assert len(figures(out)) == 4


def test_sets_are_reported_by_window_size(tmp_path):
    study = make_study(tmp_path, variants=200)
    study.bim.loc[100:, "chromosome"] = "2"
    study.covar["family"] = np.arange(len(study.covar)) // 3
    (tmp_path / "sets.txt").write_text("near v0\nnear v1\napart v2\napart v150\n")
    sets = ["--window", "500,2000", "--set-file", tmp_path / "sets.txt", "--max-maf", 0.5]
    study.write().run("sets", *sets, "--pheno-name", "skewed", "--random-effect", "family", "--permute", 1)
    page, summary = reported(tmp_path / "out"), read_summary(tmp_path / "out")
    assert all(text in page.text for text in ("Named sets", "500 bp", "2 kb", "Mixed model", "were permuted"))
    for table, test in ((page.tables[2], "skat"), (page.tables[3], "burden")):
        for row in table:
            wanted = summary[(summary.test == test) & (summary.approach == row[0][0])]
            np.testing.assert_allclose(
                [float(cell[0]) for cell in row[2:5]], wanted.lambda_gc, rtol=0, atol=6e-4
            )
            assert row[-2] == [str(wanted.n_hits.sum())]
        assert f"01-skewed-{test}-qq.png" in figures(tmp_path / "out")


@pytest.mark.parametrize("options", [[], ["--mac", 1000]])
def test_a_run_with_nothing_tested(study, options, undrawn):
    study.genotypes[:] = 0
    study.write().scan(*ONE[:2], *options)
    assert "No variant could be tested" in reported(study.directory / "out").text


def test_one_variant_whose_p_value_underflows(tmp_path):
    study = make_study(tmp_path, samples=500, variants=1, missing=0)
    study.pheno["normal"] += 100 * study.genotypes[:, 0]
    table = study.write().scan(*ONE[:2], "--approach", "Resid-Adj,Resid-Unadj")
    page = reported(tmp_path / "out")
    mantissa, exponent = page.tables[0][0][5][0].split("e")
    assert table.p_value[0] == 0 and "is recommended, but was not run" in page.text
    assert np.log10(float(mantissa)) + int(exponent) == pytest.approx(-table.neg_log_10_p_value[0], abs=0.03)


def test_saved_models_shards_and_chromosome_x(study, undrawn):
    study.bim.loc[40:, "chromosome"] = "X"
    males = (study.fam.sex == 1).to_numpy()
    study.genotypes[males, 40:] = 2 * (study.genotypes[males, 40:] > 0)
    study.covar.loc[:4, "age"] = np.nan
    saved, out = study.write().directory / "null.npz", study.directory / "out"
    succeed("fit", *study.inputs, *ONE, "--out", saved)
    for shard in ("1/2", "2/2"):
        succeed("scan", "--bfile", study.prefix, "--null", saved, "--shard", shard, "--out", out)
    assert "merge" in refusal("report", out)
    succeed("merge", out)
    page = reported(out)
    assert "Chromosome X is adjusted for sex too, in 198 samples" in page.text and "60 variants" in page.text
    assert [row[1] for row in page.tables[-3][-2:]] == [["\N{MINUS SIGN}5"], ["198"]]


def test_a_level_of_one_person_gives_away_no_value(study, undrawn):
    study.covar.loc[7, "clinic"] = "island"
    study.write().scan("--covar-name", "clinic")
    fits = read_record(study.directory / "out")["null_models"]["normal"]
    assert not any(fit["fixed_effects"] for fit in (fits["stage_1"], *fits["approaches"].values()))
    assert "effects are withheld" in reported(study.directory / "out").text


def test_a_report_can_be_repeated(small):
    before = (small / "report.html").read_bytes()
    succeed("report", small)
    assert (small / "report.html").read_bytes() == before


def test_a_run_without_tallies_gives_the_same_page(small):
    before, record = (small / "report.html").read_bytes(), read_record(small)
    del record["files"]  # As release 0.2.0 wrote it.
    (small / "run.json").write_text(json.dumps(record | {"format_version": 1}))
    (small / "tallies.arrow").unlink()
    succeed("report", small)
    assert (small / "report.html").read_bytes() == before


@pytest.mark.parametrize("name", ["report.html", "figures/01-normal-qq.png", "figures"])
def test_a_users_file_is_never_replaced(small, name, undrawn):
    remove_report(small)
    (small / name).parent.mkdir(exist_ok=True)
    (small / name).write_text("mine")
    before = sorted(small.rglob("*"))
    assert str(small / name) in refusal("report", small)
    remove_report(small)
    assert (small / name).read_text() == "mine" and sorted(small.rglob("*")) == before


def test_removal_spares_a_renamed_copy(small):
    shutil.copy(small / "figures" / "01-normal-qq.png", small / "figures" / "figure-2.png")
    remove_report(small)
    assert figures(small) == ["figure-2.png"] and not (small / "report.html").exists()


def test_bad_requests_are_refused_in_one_line(small, tmp_path, undrawn):
    assert "no finished run" in refusal("report", tmp_path / "absent")
    assert "no trait 'x': choose from normal" in refusal("report", small, "--trait", "x")
    part = next((small / "variants").iterdir())
    os.truncate(part, 100)
    assert part.name in refusal("report", small)


def test_a_report_goes_with_the_run_that_it_describes(small, study):
    succeed("scan", *study.inputs, "--out", small, "--overwrite")
    assert not (small / "report.html").exists() and not (small / "figures").exists()
