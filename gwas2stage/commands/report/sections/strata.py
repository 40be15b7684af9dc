"""The effects of a trait's lead variants in each of its strata."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from scipy.special import chdtrc

from gwas2stage.arrays import Floats
from gwas2stage.commands.report.digest import Digest
from gwas2stage.commands.report.drawing import GUIDE, OTHER_MARKS, Drawing, Gallery
from gwas2stage.commands.report.markup import Html, cell, estimate, join, note, p_text, short, table, tag
from gwas2stage.commands.report.sections.leads import choose_leads, rows_at

_FAMILY_WISE_ERROR, _SMALLEST_P = 0.05, 1e-300


def heterogeneity(betas: Floats, errors: Floats) -> float:
    """The -log10 p of Cochran's Q = sum of ((beta - pooled) / error)², over the strata that have a beta."""
    known = ~np.isnan(betas)
    if known.sum() < 2:
        return np.nan
    betas, weights = betas[known], errors[known] ** -2.0
    q = weights @ (betas - np.average(betas, weights=weights)) ** 2
    return float(-np.log10(max(chdtrc(len(betas) - 1, q), _SMALLEST_P)))


def strata_effects(
    whole: Digest, strata: Mapping[str, Digest], signals: pa.Table | None, gallery: Gallery
) -> Iterator[Html]:
    """`strata` has the digest of each stratum, by its label."""
    leads, focus = choose_leads(whole, signals, list(strata.values())), whole.focus
    if not leads:
        return
    found = [rows_at(item, leads, focus) for item in strata.values()]
    betas, errors, p_values = (  # Each is (leads, strata).
        np.array([[rows.get(lead["key"], {}).get(name) for rows in found] for lead in leads], float)
        for name in ("beta", "standard_error", "neg_log_10_p_value")
    )
    differences = np.array(list(map(heterogeneity, betas, errors)))

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        offsets = (np.arange(len(strata)) - (len(strata) - 1) / 2) * 0.6 / len(strata)
        for index, (label, style) in enumerate(zip(strata, OTHER_MARKS, strict=False)):
            y, reach = np.arange(len(leads)) + offsets[index], 1.96 * errors[:, index]
            axes.errorbar(betas[:, index], y, xerr=reach, ms=4, lw=1, label=short(label, 24), **style)
        axes.axvline(0, **GUIDE)
        axes.set_yticks(range(len(leads)), [short(lead["id"], 24) for lead in leads])
        axes.set(ylim=(len(leads) - 0.5, -0.5), xlabel=f"Beta, in {whole.model.approaches[focus].beta_unit}")
        figure.legend(loc="outside right upper")

    if len(strata) <= len(OTHER_MARKS):
        caption = f"Each stratum's effect under {focus}, with its 95% interval."
        yield gallery.show(Drawing("strata", caption, 1.2 + len(leads) * (0.1 + 0.09 * len(strata)), draw, 7))
    rows = [
        [
            join(lead["id"], tag("small", f"{lead['chromosome']}:{lead['base_pair_location']}")),
            short(lead["effect_allele"], 8),
            *(
                join(estimate(beta, error), tag("small", p_text(p)))
                for beta, error, p in zip(*own, strict=True)
            ),
            cell(
                p_text(difference), kind="hit" * int(difference > np.log10(len(leads) / _FAMILY_WISE_ERROR))
            ),
        ]
        for lead, difference, *own in zip(leads, differences, betas, errors, p_values, strict=True)
    ]
    titles = [join(label, tag("small", f"n = {item.model.n:,}")) for label, item in strata.items()]
    groups = [("", 2), ("Beta (SE), above p", len(strata)), ("", 1)]
    yield table(["Variant", "Effect allele", *titles, "p of a difference"], rows, 2, groups)
    yield note(
        "The leads are those of everyone together, and then those that only a stratum finds, whose difference"
        " is overstated by that choice. The difference is tested by Cochran's Q, which takes the strata to be"
        " independent, and is shaded if it passes Bonferroni at 5% over these leads. In normal scores, each"
        " stratum's beta is on the scale of its own spread."
    )
