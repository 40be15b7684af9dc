"""The parts of the report that only some runs have: loci, strata, interactions, genes and panels."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import gwas2stage
from gwas2stage import Results
from gwas2stage.commands.report.sections.calibration import qq
from gwas2stage.record import StructureTest
from gwas2stage.results.verdict import advice
from tests.commands.report.page import Page, digests, estimate, figures, reported
from tests.support import ROOT, SIXTH, make_study, needs, refusal, succeed

pytestmark = pytest.mark.filterwarnings("error")
ONE = ["--pheno-name", "normal", "--approach", "recommended", "--threads", 1]


def assert_shown(text, beta, error):
    np.testing.assert_allclose(estimate(text), [beta, error], rtol=0, atol=0.05 * error)


def test_loci_have_a_table_and_plots_and_only_the_strongest_are_in_the_page(tmp_path, monkeypatch):
    study = make_study(tmp_path, 700, 60, missing=0, frequencies=(0.3, 0.6))
    study.bim["position"] += 30_000_000 * (np.arange(60) // 20)
    study.pheno["normal"] += study.genotypes[:, [5, 12, 30, 50]] @ [1.3, 1, 1, 0.8]
    study.write().scan(*ONE)
    (tmp_path / "genes.bed").write_text("1\t1000\t9000\t<b>$_{$\t0\t+\n1\t30004000\t30005000\tTWO\t0\t-\n")
    out = tmp_path / "out"
    succeed("loci", out, "--genes", tmp_path / "genes.bed", "--threads", 1)
    monkeypatch.setattr("gwas2stage.commands.report.command._LOCI_IN_SECTION", 1)
    page, signals = reported(out, "--regional-plots", 2), Results(out).loci()
    assert set(signals.id) == {"v5", "v12", "v30", "v50"} and "3 loci with 4 independent signals" in page.text
    for row, signal in zip(page.table("Signal"), signals.itertuples(), strict=True):
        assert (row[1][0], row[5][0]) == (signal.id, signal.nearest_gene)
        assert_shown(row[6][0], signal.beta, signal.standard_error)
        assert_shown(row[8][0], signal.conditional_beta, signal.conditional_standard_error)
    kinds = [text.split(": ")[-1] for text in page.values("alt")]
    assert kinds == ["manhattan", "locus-001", "qq", "residuals"]
    assert page.values("href") == ["figures/01-normal-locus-002.png"] and len(figures(out)) == 5
    assert "Only the 2 strongest loci are drawn" in page.text


def test_strata_are_compared_at_the_leads(tmp_path):
    study = make_study(tmp_path, 800, 30, missing=0, frequencies=(0.3, 0.6))
    study.bim["position"] = 2_000_000 * np.arange(1, 31)
    study.covar["smoker"] = np.arange(800) % 2
    study.pheno["normal"] += study.genotypes[:, 3] + study.genotypes[:, 7] * (2 * study.covar.smoker - 1)
    table = study.write().scan(*ONE, "--stratify", "smoker").set_index(["id", "trait"])
    rows = reported(tmp_path / "out", "--trait", "normal").table("p of a difference")
    assert [row[0][0] for row in rows[:2]] == ["v3", "v7"]  # The second is a hit in the strata alone.
    for row in rows:
        strata = table.loc[row[0][0]].loc[["normal[smoker=0]", "normal[smoker=1]"]]
        for cell, beta, error in zip(row[2:4], strata.beta, strata.standard_error, strict=True):
            assert_shown(cell[0], beta, error)
        z = np.diff(strata.beta)[0] / np.hypot(*strata.standard_error)
        assert float(row[4][0]) == pytest.approx(2 * stats.norm.sf(abs(z)), rel=0.05, abs=0)


def test_interactions_are_reported_and_exported(tmp_path, undrawn):
    study = make_study(tmp_path, 800, 30, missing=0, frequencies=(0.3, 0.6))
    study.pheno["normal"] += study.genotypes[:, 7] * (study.covar.age - 55) / 15
    table, out = (
        study.write().scan(*ONE, "--interaction", "age", "--approach", "Resid-Unadj"),
        tmp_path / "out",
    )
    table = table[table.approach == SIXTH].set_index("id")
    page, wanted = reported(out), table.loc["v7"]
    assert "01-normal-interaction-manhattan.png" in figures(out) and "product with age" in page.text
    name, *_, (p_value, effect) = page.tables[1][0]
    assert name[0] == "v7" and float(p_value) == pytest.approx(wanted.interaction_p_value, rel=0.05, abs=0)
    assert_shown(effect, wanted.interaction_beta, wanted.interaction_standard_error)
    metal = pd.read_csv(gwas2stage.export(out, format="metal", out=tmp_path / "e.txt"), sep="\t")
    np.testing.assert_allclose(
        metal[["INT_EFFECT", "JOINT_PVALUE"]], table[["interaction_beta", "joint_p_value"]]
    )


def test_a_lone_homozygote_is_hidden_under_a_recessive_model(study, undrawn):
    study.genotypes[:, 0] = np.r_[2, np.arange(202) % 2]
    study.pheno.loc[0, "normal"] += 50
    study.write().scan("--pheno-name", "normal", "--approach", "Resid-Adj", "--genetic-model", "recessive")
    out = study.directory / "out"
    assert "v0" in reported(out, "--mac", 0).pieces and "v0" not in reported(out).pieces
    text = gwas2stage.export(out, format="tsv", approach="Resid-Adj", out=study.directory / "e").read_text()
    assert "\tv0\t" not in text


@pytest.fixture(scope="module")
def gene_run(tmp_path_factory):
    """Gene 0 has a signal in five variants. Gene 1 has one in a singleton, whose carrier is an outlier."""
    study = make_study(tmp_path_factory.mktemp("genes"), 600, 120, missing=0, frequencies=(0.008, 0.015))
    folder = study.directory
    study.genotypes[:, [4, 6]] = np.arange(600)[:, None] == [1, 0]
    study.pheno["normal"] += 2 * study.genotypes[:, :5].sum(axis=1) + 12 * study.genotypes[:, 6]
    lines = [f"v{j} gene{j // 6} {'LoF' if j % 6 == 0 or j == 4 else 'missense'}\n" for j in range(120)]
    (folder / "anno.txt").write_text("".join(lines))
    (folder / "masks.txt").write_text("M1 LoF\n<i>M2 LoF,missense\n")
    files = ["--anno-file", folder / "anno.txt", "--mask-def", folder / "masks.txt", "--max-maf", 0.1]
    study.write().run("sets", *files, "--pheno-name", "normal", "--approach", "Resid-Adj", "--threads", 1)
    return folder / "out"


def test_genes_are_reported_with_their_masks_and_variants(gene_run):
    page, results = reported(gene_run), Results(gene_run)
    assert list(results.genes().query("significant").set) == ["gene0", "gene1"]
    assert {"01-normal-manhattan.png", "01-normal-masks-qq.png"} <= set(figures(gene_run))
    assert "gene0" in page.pieces and not {"gene1", "v4", "v6"} & set(page.pieces)
    variants = results.text_table("gene_variants.tsv").set_index("id")
    rows = page.table("Gene's p without it")
    assert {row[0][0] for row in rows} == {
        "v0",
        "v1",
        "v2",
        "v3",
        "v5",
    } and "Not shown: 1 variant" in page.text
    for row in rows:
        wanted = variants.loc[row[0][0]]
        assert_shown(row[5][0], wanted.beta, wanted.standard_error)
        assert float(row[7][0]) == pytest.approx(wanted.p_value_without, rel=0.05, abs=0)
    summary = results.summary().query("test != 'gene'")
    lambdas = [float(cell[0]) for row in page.table("Mask") for cell in row[3:]]
    np.testing.assert_allclose(lambdas, summary.lambda_gc, atol=6e-4)


def test_gene_exports_hold_nothing_that_rests_on_a_singleton(gene_run, tmp_path):
    def exported(kind, **options):
        out = tmp_path / f"{kind}{len(options)}"
        return pd.read_csv(
            gwas2stage.export(gene_run, format=kind, approach="Resid-Adj", out=out, **options), sep="\t"
        )

    assert set(exported("genes", mac=0).set) - set(exported("genes").set) == {"gene1"}
    assert "gene_p_value" in exported("tsv", mac=0) and "gene_p_value" not in exported("tsv")
    shared, whole = exported("gene-variants"), exported("gene-variants", mac=0)
    assert {"v4", "v6"} <= set(whole.id) - set(shared.id) and whole.p_value_without.notna().all()
    assert shared.p_value_without.isna().groupby(shared.set).mean().to_dict() == {"gene0": 0, "gene1": 1}
    assert "genes.tsv is part" in refusal(
        "export", gene_run, "--format", "genes", "--approach", "Resid-Adj", "--out", gene_run / "genes.tsv"
    )


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Trait k has a cis variant, whose effect rises with k. Only one trait gets a section."""
    study = make_study(tmp_path_factory.mktemp("panel"), 400, 200, missing=0, frequencies=(0.3, 0.6))
    study.bim["position"], rng = 1_000_000 * np.arange(1, 201), np.random.default_rng(1)
    traits = {
        f"t{k}": rng.normal(size=400) + study.genotypes[:, 8 * k] * (k / 24) ** 2 * 2 for k in range(25)
    }
    study.pheno = study.pheno[["FID", "IID"]].assign(**traits)
    places = pd.DataFrame(
        {"trait": list(traits), "chromosome": 1, "position": study.bim.position[::8].to_numpy()}
    )
    places.to_csv(study.directory / "places.tsv", sep="\t", index=False)
    study.write().scan(*ONE[2:], out="whole")
    study.scan(*ONE[2:], "--cis", study.directory / "places.tsv", "--max-p", 1e-3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gwas2stage.commands.report.command.PANEL_SECTIONS", 1)
        return study.directory / "out", reported(study.directory / "out")


def test_a_panel_opens_on_an_overview(panel):
    out, page = panel
    results, rows = Results(out), page.table("Cis lead")
    strongest = results.hits().trait[0]
    assert [text.split(": ")[-1] for text in page.values("alt")[:3]] == [
        "calibration",
        "positions",
        "manhattan",
    ]
    assert [name.split("-")[1] for name in page.values("id")] == [strongest] == rows[0][0] and len(rows) == 25
    summary, cis = (
        results.summary().query("test == 'wald'").set_index("trait"),
        results.cis().set_index("trait"),
    )
    for (trait,), *_, (inflation,), (hits,), (lead,), _, (q_value,) in rows:
        assert (inflation, int(hits)) == (f"{summary.lambda_gc[trait]:.3f}", summary.n_hits[trait])
        assert lead == cis.id[trait] and float(q_value) == pytest.approx(cis.q_value[trait], rel=0.05, abs=0)


def test_a_cut_run_has_the_qq_plots_of_every_test_and_says_what_was_cut(panel, tmp_path):
    def points(directory):
        qq(digests(directory, "t3")[0]).draw(figure := Figure())
        return figure.axes[0].lines[-1].get_xydata()

    out, page = panel
    assert len(Results(out).table("t3")) < 10 and len(points(out)) > 100
    np.testing.assert_allclose(points(out), points(out.parent / "whole"), atol=2e-3)
    assert len(digests(out, "t24")[0].hits) == (Results(out).hits().trait == "t24").sum() > 0
    sentence = "other rows with p at or below 0.001 (--max-p)"
    messages = succeed("export", out, "--trait", "t3", "--format", "ldsc", "--out", tmp_path / "e").stderr
    assert sentence in page.text and sentence in messages
    assert sentence in json.loads((tmp_path / "e-meta.json").read_text())["notes"][0]


@needs("chromium")
def test_a_click_sorts_the_overview_in_a_browser(panel, tmp_path):
    """The page is loaded in a frame with its own policy, and a page around it clicks."""
    out, _ = panel
    shutil.copy(out / "report.html", tmp_path / "framed.html")
    click = "[...frames[0].document.querySelectorAll('th button')].at(-2).click()"
    copy = "document.body.replaceChildren(frames[0].document.querySelector('table'))"
    (tmp_path / "outer.html").write_text(f'<iframe src="framed.html" onload="{click}; {copy}"></iframe>')
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    done = subprocess.run([*command, (tmp_path / "outer.html").as_uri()], capture_output=True, timeout=60)
    (tmp_path / "report.html").write_bytes(done.stdout)
    wanted = Results(out).cis().sort_values("trait_neg_log_10_p_value", ascending=False)
    found = [float(row[-2][0]) for row in Page(tmp_path).table("Cis lead")]
    np.testing.assert_allclose(found, wanted.trait_p_value, rtol=0.05)


def test_the_polygenic_gain_is_stated_and_the_score_is_not_advised_twice(tmp_path, undrawn):
    examples, out = ROOT / "examples", tmp_path / "out"
    tables = ["--pheno", examples / "pheno.tsv", "--covar", examples / "covar.tsv", "--pheno-name", "ldl"]
    succeed("scan", "--bfile", examples / "cohort", *tables, *ONE[2:], "--polygenic", "--out", out)
    model, text = Results(out).run.null_models["ldl"], reported(out).text
    score = model.polygenic
    assert f"is {score.heritability:.2f}." in text and f"sample size by {score.gain:.2f}" in text
    inflated = replace(model, recommended=None, structure=StructureTest(100, 3.0, 3.0))
    assert "Add a relationship matrix" in advice(inflated) and "--polygenic" not in advice(inflated)
    assert "Add --polygenic, or else a relationship matrix" in advice(replace(inflated, polygenic=None))
