"""What the report gathers from a stream, against the whole table in memory."""

import numpy as np
import pytest
from scipy import stats

from gwas2stage.commands.report.digest import Calibration
from gwas2stage.commands.report.drawing import CELLS, Points
from gwas2stage.commands.report.genome_axis import GenomeAxis
from gwas2stage.commands.report.markup import p_text
from gwas2stage.commands.report.sections.adjustment import pair_points
from gwas2stage.commands.report.sections.calibration import qq_band, qq_points
from gwas2stage.commands.report.sections.leads import choose_leads
from gwas2stage.commands.report.sections.manhattan import manhattan_points
from gwas2stage.genome import HUMAN
from gwas2stage.stats.inflation import BINS, bins_of
from tests.commands.report.page import digests
from tests.support import make_study


def calibration_of(chi_squares, tail=3):
    bins = bins_of(-stats.chi2.logsf(chi_squares, 1) / np.log(10))
    return Calibration.of(np.bincount(bins, minlength=BINS), tail)


def test_qq_points_are_order_statistics():
    values = np.append(np.random.default_rng(0).chisquare(1, 20_000), 900)
    found, p = calibration_of(values), np.sort(stats.chi2.sf(values, 1))
    qq = qq_points(found, np.ones(BINS, bool))
    assert (found.tested, found.in_tail) == (20_001, (p < 1e-3).sum())
    ranks = np.round(10 ** -qq[0] * (len(p) + 1 / 3) + 1 / 3).astype(int)
    assert list(ranks[:20]) == list(range(1, 21)) and ranks[-1] == len(p)
    np.testing.assert_allclose(qq[1], -np.log10(p[ranks - 1]), rtol=3e-4, atol=1e-4)


def test_the_qq_band_covers_95_percent():
    draws = -np.log10(np.sort(np.random.default_rng(0).random((4000, 50))))
    _, low, high = qq_band(50)
    np.testing.assert_allclose(((low < draws) & (draws < high)).mean(axis=0), 0.95, atol=0.015)


@pytest.mark.parametrize(("factor", "verdict"), [(1, 0), (1.02, 0), (1.2, 1), (0.8, -1)])
def test_verdicts_follow_inflation(factor, verdict):
    found = calibration_of(np.random.default_rng(0).chisquare(1, 100_000) * factor)
    assert (found.lambda_verdict, found.tail_verdict) == (verdict, verdict)


def test_a_heavy_tail_is_seen_behind_a_good_median():
    values = np.random.default_rng(0).chisquare(1, 100_000)
    values[:1000] *= 8
    found = calibration_of(values)
    assert (found.lambda_verdict, found.tail_verdict) == (0, 1)


def test_chance_alone_rarely_gets_a_verdict():
    found = [calibration_of(row, tail=2) for row in np.random.default_rng(0).chisquare(1, (200, 300))]
    assert sum(bool(item.lambda_verdict or item.tail_verdict) for item in found) <= 4


def test_thinning_keeps_one_real_point_of_every_cell():
    x, y = np.random.default_rng(0).random((2, 50_000)) ** 20
    points = Points()
    for rows in np.array_split(np.arange(len(x)), 5):
        points.add(x[rows], y[rows], x[rows], y[rows])
    kept = points.coordinates()
    assert set(zip(*kept, strict=True)) <= set(zip(x, y, strict=True))
    cells = np.unique((np.array([x, y]) * CELLS).astype(int), axis=1)
    assert cells.shape == kept.shape and (np.unique((kept * CELLS).astype(int), axis=1) == cells).all()


@pytest.mark.parametrize(
    ("strength", "text"),
    [(0, "1.0"), (1.30103, "0.050"), (7.0001, "1.0e-7"), (8, "1.0e-8"), (400.5, "3.2e-401")],
)
def test_p_values_as_text(strength, text):
    assert p_text(strength) == text


def test_leads_and_places_with_unsorted_rows_on_many_contigs(tmp_path):
    study, rng = (
        make_study(tmp_path, samples=600, variants=400, frequencies=(0.3, 0.6)),
        np.random.default_rng(2),
    )
    study.bim["chromosome"] = [
        "chr10",
        "2",
        "2",
        "2",
        "10",
        *(f"contig{index % 300}" for index in range(395)),
    ]
    study.bim["position"] = [7_000_000, 900_000, 5_000_000, 500_000, 7_400_000, *rng.integers(1, 10**6, 395)]
    effects = [3, 2.6, 2.2, 1.8, 1.8]
    study.pheno["normal"] = np.nan_to_num(study.genotypes[:, :5]) @ effects + rng.normal(size=600)
    table = study.write().scan("--pheno-name", "normal", "--chunk-size", 3 * 13)
    (found,) = digests(tmp_path / "out", "normal")
    own = table[table.approach == found.focus]
    assert set(own.id[own.p_value < 5e-8]) == {"v0", "v1", "v2", "v3", "v4"}
    leads = [lead["id"] for lead in choose_leads(found) if lead["neg_log_10_p_value"] > 7.3]
    assert leads == list(own[own.id.isin(["v0", "v1", "v2"])].sort_values("p_value").id)

    tables = list(found.shown_rows(found.focus, "chromosome", "base_pair_location"))
    genome = GenomeAxis(tables, "base_pair_location", HUMAN)
    assert genome.labels[:3] == ["2", "10", "contig0"] and len(genome.labels) == 302
    places, heights = manhattan_points(found, genome, tables)
    contigs = genome.contigs_at(places)
    rows = own.set_index("neg_log_10_p_value").loc[heights]
    assert len(rows) > 390 and [genome.labels[i] for i in contigs] == list(
        rows.chromosome.replace("chr10", "10")
    )
    np.testing.assert_allclose(
        places - genome.starts[contigs] + genome.lows[contigs], rows.base_pair_location
    )

    r2, ratios = pair_points(found, "Resid-Adj", "Resid-Unadj")[1]
    assert len(r2) > 10
    np.testing.assert_allclose(ratios, 1 - r2, rtol=1e-5)
