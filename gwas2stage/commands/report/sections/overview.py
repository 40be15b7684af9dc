"""The opening of a report on several traits: a sortable table and, for a panel, figures across the traits."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from gwas2stage.approaches import APPROACHES
from gwas2stage.commands.report.digest import Calibration, focus_of
from gwas2stage.commands.report.drawing import BAND_COLOUR, GUIDE, Drawing, Points, legend, marks
from gwas2stage.commands.report.families import TITLES, Family, window_label
from gwas2stage.commands.report.genome_axis import GenomeAxis, spanning
from gwas2stage.commands.report.markup import (
    NOTHING,
    Html,
    column_label,
    join,
    note,
    number,
    p_text,
    table,
    tag,
)
from gwas2stage.commands.report.sections.calibration import lambda_cell
from gwas2stage.plotting import APPROACH_COLOURS, INK
from gwas2stage.progress import counted
from gwas2stage.results.finished import Results, shareable
from gwas2stage.results.schema import CIS, VARIANTS
from gwas2stage.threads import lazy

_MOST_ROWS, _MOST_MISCALIBRATED = 2500, 250  # A browser sorts so many at once.
_SMALLEST_FLOAT = 5e-324
_CIS_BP = 1_000_000


class Overview:
    """The overview reads only the run's small tables, so that its cost does not grow with the variants."""

    def __init__(
        self, results: Results, traits: Sequence[str], families: Sequence[Family], mac: float
    ) -> None:
        self._results, self._families, self._mac = results, families, mac
        self._models = {trait: results.run.null_models[trait] for trait in traits}
        self._focus = {trait: focus_of(model) for trait, model in self._models.items()}
        summary = results.summary()
        self._summary = summary[
            summary["trait"].isin(traits) & summary["test"].isin([item.test for item in families])
        ]
        self._approaches = [name for name in APPROACHES if (self._summary["approach"] == name).any()]

    def _of_focus(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["approach"] == rows["trait"].map(self._focus)]

    def _shown(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = self._of_focus(rows)
        return rows[shareable(pa.Table.from_pandas(rows[self._families[0].counts]), self._mac)]

    @lazy
    def _hits(self) -> pd.DataFrame:
        """The hits that may be shown, strongest first."""
        return self._shown(self._results.hits())

    @property
    def by_evidence(self) -> list[str]:
        """The traits, from the one with the strongest hit."""
        return list(dict.fromkeys([*self._hits["trait"], *self._models]))

    @property
    def tested(self) -> int:
        """The most rows that any trait has."""
        return int(self._summary.groupby(["trait", "approach", "test"])["n_tested"].sum().max())

    def _listed(self) -> set[str]:
        """The traits of the table: the worst calibrated, and then those with the strongest hits."""
        own = self._of_focus(self._summary)
        worst = own.loc[
            np.log(own["lambda_gc"].clip(1e-9)).abs().nlargest(_MOST_MISCALIBRATED).index, "trait"
        ]
        return set(list(dict.fromkeys([*worst, *self.by_evidence]))[:_MOST_ROWS])

    def _optional_columns(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        """The title, and the cells by trait, of each column that only some runs have."""
        if scores := {trait: model.polygenic for trait, model in self._models.items() if model.polygenic}:
            yield "h²", {trait: number(score.heritability, ".2f") for trait, score in scores.items()}
            yield (
                "Gain",
                {trait: number(score.gain if score.used else 1, ".2f") for trait, score in scores.items()},
            )
        if CIS in self._results.run.files:
            leads = self._shown(self._results.text_table(CIS)).set_index("trait")
            yield "Cis lead", leads["id"].to_dict()
            yield "Trait p", leads["trait_neg_log_10_p_value"].map(p_text).to_dict()
            yield "q", (-np.log10(leads["q_value"].clip(_SMALLEST_FLOAT))).map(p_text).to_dict()

    def table(self, anchors: Mapping[str, str]) -> Html:
        """`anchors` has the traits with sections of their own."""
        listed, optional = self._listed(), dict(self._optional_columns())
        tests: dict[tuple[str, str], dict[str, dict[str, float]]] = {}
        for row in self._summary[self._summary["trait"].isin(listed)].to_dict("records"):
            words = [TITLES.get(row["test"], row["test"])] * (len(self._families) > 1)
            words += [window_label(row["window"])] if len(self._results.run.windows or []) > 1 else []
            tests.setdefault((row["trait"], ", ".join(["", *words])), {})[row["approach"]] = row
        rows = []
        order = {trait: place for place, trait in enumerate(dict.fromkeys([*anchors, *self.by_evidence]))}
        for (trait, test), found in sorted(tests.items(), key=lambda item: order[item[0][0]]):
            model, own = self._models[trait], found[self._focus[trait]]
            advice = model.recommended or "None"
            advice += " (not run)" * (model.recommended not in (None, *model.approaches))
            lambdas = {
                name: Calibration(int(row["n_tested"]), row["lambda_gc"]) for name, row in found.items()
            }
            rows.append(
                [
                    join(tag("a", trait, href=f"#{anchors[trait]}") if trait in anchors else trait, test),
                    tag("span", advice, class_="approach"),
                    f"{model.n:,}",
                    number(model.residuals.raw.skewness, ".2f"),
                    f"{model.residuals.largest_tie_share:.1%}",
                    *(lambda_cell(lambdas.get(name)) for name in self._approaches),
                    f"{own['n_hits']:,.0f}" if self._focus[trait] == model.recommended else NOTHING,
                    *(cells.get(trait, NOTHING) for cells in optional.values()),
                ]
            )
        header = [
            "Trait",
            "Recommended",
            "Samples",
            "Skew",
            "Tied",
            *map(column_label, self._approaches),
            "Hits",
            *optional,
        ]
        groups = [("", 5), ("Genomic inflation, λ", len(self._approaches)), ("", 1 + len(optional))]
        explanation = (
            "Click a heading to sort. Skew is that of the residuals, Tied is the share of samples with the"
            " commonest value, and Hits are those of the recommended approach."
            " ▲ and ▼ mark a λ that is both beyond chance and 5% from 1."
        )
        if "Gain" in optional:
            explanation += " h² is the heritability, and Gain that in effective sample size."
        if len(listed) < len(self._models):
            explanation += (
                f" Of {counted(len(self._models), 'trait')}, these are the {_MOST_MISCALIBRATED} whose λ is"
                " farthest from 1 and those with the strongest hits. summary.tsv has them all."
            )
        return join(table(header, rows, 2, groups, sortable=True), note(explanation))

    def calibration(self) -> Iterator[Drawing]:
        rows = self._summary[self._summary["test"] == self._families[0].test].dropna(subset="lambda_gc")
        skews = {trait: model.residuals.raw.skewness for trait, model in self._models.items()}

        def draw(figure: Figure) -> None:
            ranked, by_skew = figure.subplots(1, 2, sharey=True)
            for name in self._approaches:
                own = rows[rows["approach"] == name]
                shares = 100 * (np.arange(len(own)) + 0.5) / len(own)
                ranked.plot(shares, np.sort(own["lambda_gc"]), color=APPROACH_COLOURS[name], lw=1.5)
                by_skew.plot(own["trait"].map(skews), own["lambda_gc"], alpha=0.6, **marks(name, 3))
            for axes in (ranked, by_skew):
                axes.axhspan(
                    *Calibration(int(rows["n_tested"].median()), None).lambda_range, color=BAND_COLOUR
                )
                axes.axhline(1, **GUIDE)
            ranked.set(xlabel="Percentile among the traits", ylabel="Genomic inflation, λ", xlim=(0, 100))
            by_skew.set(xlabel="Skewness of the trait's residuals")
            legend(figure, self._approaches, None)

        caption = (
            "Calibration across the traits. Grey is what chance allows for the median number of independent"
            " tests. A λ that follows the skewness is a fault of the approach."
        )
        if self._results.run.cis_window is not None and self._results.run.max_p is None:
            caption += " Only cis variants were tested, so true signals and their LD scatter λ widely."
        if len(rows):
            yield Drawing("calibration", caption, 3.4, draw)

    def positions(self) -> Iterator[Drawing]:
        """Each hit's position against its trait's, or against its trait's number if none is known."""
        record, hits, position = self._results.run, self._hits, self._families[0].position
        known = {trait: model.position for trait, model in self._models.items() if model.position}
        places = [(item.chromosome, item.start) for item in known.values()]
        schema = pa.schema({"chromosome": pa.string(), position: pa.int64()})
        of_traits = pa.Table.from_pandas(pd.DataFrame(places, columns=schema.names), schema)
        of_hits = pa.Table.from_pandas(hits[schema.names], schema)
        genome = GenomeAxis(
            chain([of_hits, of_traits], spanning(self._results, position)), position, record.genome
        )
        heights = genome.locate(of_traits) if known else np.arange(len(self._models)) + 1.0
        top = genome.length if known else len(self._models) + 1

        def draw(figure: Figure) -> None:
            axes, x = figure.subplots(), genome.locate(of_hits)
            y = hits["trait"].map(dict(zip(known or self._models, heights, strict=True))).to_numpy(float)
            near = (np.abs(x - y) <= (record.cis_window or _CIS_BP)) & (
                genome.contigs_at(x) == genome.contigs_at(y)
            )
            kinds = {"trans": (~near, INK), "cis": (near, "#D55E00")} if known else {"": (x == x, INK)}
            for label, (rows, colour) in kinds.items():
                points = Points()
                points.add(x[rows], y[rows], x[rows] / genome.length, y[rows] / top)
                size = 3 if len(hits) < 3000 else 1.6
                axes.plot(
                    *points.coordinates(),
                    "o",
                    color=colour,
                    ms=size,
                    mew=0,
                    label=f"{label} ({rows.sum():,})",
                )
            genome.label(axes, "x", 0.72, grid=True)
            axes.set(xlabel=f"{axes.get_xlabel()} of the {self._families[0].unit}")
            if known:
                genome.label(axes, "y", 0.72, grid=True)
                axes.set(ylabel=f"{axes.get_ylabel()} of the trait")
                figure.legend(loc="outside upper right", ncols=2, markerscale=2)
            else:
                axes.set(ylabel="Trait's number in the run", ylim=(0, top))

        caption = f"The hits of every trait ({self._families[0].significance})."
        caption += (
            " Cis hits lie on the diagonal."
            if known
            else " With --cis, traits are placed by position." * (record.table == VARIANTS)
        )
        if len(hits) and genome.labels:
            yield Drawing(
                "positions",
                f"{caption} A column is a locus that affects many traits.",
                6.8 if known else 5,
                draw,
                7.2,
            )
