"""What `export` and `report` give away of rows with few minor alleles, and what the terminal says of sets."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from gwas2stage.commands.report.sections.adjustment import adjustment, pair_points
from gwas2stage.commands.report.sections.calibration import qq
from gwas2stage.commands.report.sections.leads import choose_leads, peaks
from gwas2stage.commands.report.sections.manhattan import manhattan
from tests.commands.report.page import Page, digests
from tests.support import make_study, read_results, read_summary, succeed

pytestmark = pytest.mark.filterwarnings("error")
PAIR = ["--pheno-name", "normal", "--approach", "Resid-Adj,Resid-Unadj", "--threads", 1]
COUNTS = [1, 4, 5, 1]  # Of the first variants. The last one's minor allele is the other allele.
HIDDEN = ["v0", "v1", "v3"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A scan, and windows of one variant each. The singletons' carrier has an extreme value."""
    study = make_study(tmp_path_factory.mktemp("sharing"), 300, 30, missing=0, frequencies=(0.2, 0.5))
    study.genotypes[:, :4] = np.arange(300)[:, None] < COUNTS
    study.genotypes[:, 3] = 2 - study.genotypes[:, 3]
    study.bim["position"] = 1_000_000 * np.arange(1, 31)
    study.pheno.loc[0, "normal"] += 30
    study.write().scan(*PAIR, "--chunk-size", 2, out="variants")
    study.run("sets", *PAIR, "--window", 1, "--max-maf", 0.5, out="sets")
    return study.directory


@pytest.mark.parametrize(
    ("table", "kind"), [*(("variants", kind) for kind in ("tsv", "metal", "ldsc", "ssf")), ("sets", "tsv")]
)
@pytest.mark.parametrize(
    ("options", "left_out"), [([], [0, 1, 3]), (["--mac", 2], [0, 3]), (["--mac", 0], [])]
)
def test_export_leaves_out_rows_with_few_minor_alleles(runs, tmp_path, table, kind, options, left_out):
    words = [
        "--format",
        kind,
        "--genome-build",
        "hg38",
        "--approach",
        "Resid-Adj",
        "--out",
        tmp_path / "e.tsv",
    ]
    messages = succeed("export", runs / table, *words, *options).stderr
    wanted = read_results(runs / table, table).query("approach == 'Resid-Adj'").drop(left_out)
    column = "burden_p_value" if table == "sets" else "p_value"
    found = pd.read_csv(tmp_path / "e.tsv", sep="\t")[{"metal": "PVALUE", "ldsc": "P"}.get(kind, column)]
    np.testing.assert_allclose(found, wanted[column], rtol=1e-9)
    assert (f"minor alleles are left out ({len(left_out)} in all)" in messages) == bool(left_out)


def heights(drawing):
    drawing.draw(figure := Figure())
    return np.concatenate([line.get_ydata() for axes in figure.axes for line in axes.lines])


@pytest.mark.parametrize("table", ["variants", "sets"])
def test_no_point_of_a_figure_is_a_hidden_row_and_the_counts_hold_them_all(runs, table):
    rows = read_results(runs / table, table)
    for shared, whole in zip(*(digests(runs / table, "normal", mac) for mac in (5, 0)), strict=True):
        column = whole.family.column
        secret = rows[column][rows.minor_allele_count < 5].to_numpy()

        def revealed(item, column=column, secret=secret):
            drawn = [
                heights(drawing)
                for drawing in (
                    *manhattan(item, peaks(item, choose_leads(item))),
                    next(adjustment(item)),
                    qq(item),
                )
            ]
            drawn.append([lead[column] for lead in choose_leads(item)])
            return [bool(np.isclose(np.c_[values], secret, rtol=3e-4).any()) for values in drawn]

        assert revealed(whole) == [True] * 4 and revealed(shared) == [False] * 4
        assert (shared.hidden, whole.hidden) == (3, 0)
        for name, item in shared.overall.items():
            other = whole.overall[name]
            assert (item.tested, item.lambda_gc, item.in_tail) == (30, other.lambda_gc, other.in_tail)
            assert len(shared.hits_under(name)) == len(whole.hits_under(name)) >= 3
        if table == "variants":
            r2 = pair_points(shared, "Resid-Adj", "Resid-Unadj")[1][0]
            assert r2.size and not np.isin(r2, rows.covariate_r2[rows.minor_allele_count < 5]).any()


def test_the_page_names_no_hidden_row_and_says_how_many(runs, monkeypatch):
    heights = []

    def record(axes, which, highest, **_):
        heights.extend(np.concatenate([[highest], *(line.get_ydata() for line in axes.lines)]))

    for module in ("manhattan", "adjustment"):
        monkeypatch.setattr(f"gwas2stage.commands.report.sections.{module}.p_axis", record)
    assert "(3 in all the traits)" in succeed("report", runs / "variants").stderr
    page, rows = Page(runs / "variants"), read_results(runs / "variants")
    assert "v2" in page.pieces and not set(HIDDEN) & set(page.pieces)
    assert "fewer than 5 minor alleles (3 in all, with 3 hits among them)" in page.text
    assert max(heights) == rows.neg_log_10_p_value[~rows.id.isin(HIDDEN)].max()


def test_a_report_with_no_row_to_show(runs):
    succeed("report", runs / "sets", "--mac", 1000)
    assert "(30 in all" in Page(runs / "sets").text
    kinds = {path.stem.split("-")[-1] for path in (runs / "sets" / "figures").iterdir()}
    assert kinds == {"inflation", "residuals"}


def test_the_terminal_shows_the_hits_of_every_set_test(tmp_path):
    study = make_study(tmp_path, 600, 100, missing=0, frequencies=(0.01, 0.02))
    study.pheno["normal"] += 0.09 * study.genotypes.sum(axis=1)
    words = [*study.write().inputs, *PAIR, "--window", 100_000, "--max-maf", 0.5, "--out", tmp_path / "out"]
    lines = [
        line.split() for line in succeed("sets", *words).stderr.splitlines() if line.startswith("normal ")
    ]
    summary = read_summary(tmp_path / "out")
    assert list(summary.n_hits[:2]) == [0, 1]
    assert [(line[2], int(line[6])) for line in lines] == list(zip(summary.test, summary.n_hits, strict=True))
