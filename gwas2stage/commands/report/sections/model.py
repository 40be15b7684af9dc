"""What run.json says: the null models and their residuals, the samples and the command."""

import re
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtr

from gwas2stage.approaches import APPROACHES
from gwas2stage.commands.report.drawing import Drawing
from gwas2stage.commands.report.markup import NOTHING, Html, approach_label, join, note, number, table, tag
from gwas2stage.plotting import INK
from gwas2stage.progress import counted
from gwas2stage.record import Estimate, FitRecord, RunRecord, TraitRecord

_MOST_TERMS = 60
_OUTCOMES = {
    "residual": "Residuals",
    "ranked residual": "Rank-normalised residuals",
    "ranked trait": "Rank-normalised trait",
    "aligned rank": "Normal scores made independent of the covariates in mean, spread and shape",
}


def residuals(model: TraitRecord) -> Drawing:
    limit = model.residuals.bin_limit

    def draw(figure: Figure) -> None:
        titles = {"raw": "Residuals", "ranked": "After rank-normalisation"}
        for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
            shape = getattr(model.residuals, key)
            edges = np.linspace(-limit, limit, len(shape.histogram) + 1)
            axes.stairs(shape.histogram, edges, fill=True, color="#A9B4BF")
            centres, half = np.linspace(-limit, limit, 200), limit / len(shape.histogram)
            axes.plot(centres, model.n * (ndtr(centres + half) - ndtr(centres - half)), color=INK, lw=1)
            moments = f"skewness {shape.skewness:z.2f}\nexcess kurtosis {shape.excess_kurtosis:z.2f}"
            axes.text(0.02, 0.97, moments, transform=axes.transAxes, va="top")
            axes.set(title=title, xlabel="Standard deviations from the mean", xlim=(-limit, limit))
        figure.axes[0].set_ylabel("Samples")

    caption = (
        "The trait's residuals on the covariates, with the normal curve."
        f" The outermost bars also hold everything beyond {limit:g} standard deviations."
    )
    return Drawing("residuals", caption, 2.8, draw)


def _estimate(item: Estimate) -> str:
    error = item.standard_error
    return f"{item.estimate:.4g} ({'on the boundary' if error is None else f'SE {error:.2g}'})"


def _variances(fit: FitRecord) -> str:
    if fit.variance_components is None:
        return f"residual {fit.residual_variance:.4g}"
    return "; ".join(f"{item.term} {_estimate(item)}" for item in fit.variance_components)


def _unit(fit: FitRecord) -> Html:
    if not (factor := fit.trait_units_per_beta):
        return join(fit.beta_unit)
    return join(fit.beta_unit, tag("small", f"Times {factor:.3g} for the trait's units near its median"))


def _fits(model: TraitRecord) -> Iterator[Html]:
    effects = model.stage_1.fixed_effects
    rows = [
        [item.term, number(item.estimate, ".4g"), number(item.standard_error, ".3g")]
        for item in effects[:_MOST_TERMS]
    ]
    if rows:
        yield table(["Stage 1 term", "Estimate", "Standard error"], rows)
    else:
        yield note("The covariates' effects are withheld, because they would give one person's value.")
    if len(effects) > _MOST_TERMS:
        yield note(f"run.json has the other {counted(len(effects) - _MOST_TERMS, 'term')}.")
    if model.dropped_covariates:
        yield note(f"Dropped as constant or collinear: {', '.join(model.dropped_covariates)}.")
    fits = [[approach_label(name), _unit(fit), _variances(fit)] for name, fit in model.approaches.items()]
    yield table(
        ["Fit", "Unit of beta", "Variances"], [["Stage 1", NOTHING, _variances(model.stage_1)], *fits], 3
    )


def null_model(record: RunRecord, trait: str) -> Html:
    model = record.null_models[trait]
    parts = list(_fits(model))
    if on_x := record.chromosome_x_null_models.get(trait):
        parts += [
            tag("p", f"Chromosome X is adjusted for sex too, in {counted(on_x.n, 'sample')}:"),
            *_fits(on_x),
        ]
    if on_y := record.chromosome_y_null_models.get(trait):
        parts += [tag("p", f"Chromosome Y is tested in {counted(on_y.n, 'male')}:"), *_fits(on_y)]
    kind = "Mixed model" if model.stage_1.variance_components else "Least squares"
    columns = counted(len(model.covariates), "covariate column")
    return tag("details", tag("summary", f"{kind}: {counted(model.n, 'sample')}, {columns}"), *parts)


def samples(record: RunRecord, traits: list[str]) -> Html:
    accounting = record.samples
    left = accounting.files[0].samples - sum(item.samples for item in accounting.dropped)
    rows: list[list[str]] = [
        *([join("In ", tag("code", item.path)), f"{item.samples:,}"] for item in accounting.files),
        *([f"Dropped: {item.reason}", f"\N{MINUS SIGN}{item.samples:,}"] for item in accounting.dropped),
        [tag("b", "Left"), tag("b", f"{left:,}")],
    ]
    sizes = [record.null_models[trait].n for trait in traits]
    span = " to ".join(dict.fromkeys(f"{size:,}" for size in (min(sizes), max(sizes))))
    if min(sizes) < left:
        rows.append([f"With a value of {traits[0] if len(traits) == 1 else 'each trait'}", span])
    covariates = "; ".join(f"{name} ({kind})" for name, kind in accounting.covariates.items())
    parts = [table(["", "Samples"], rows), note(f"Covariates: {covariates or 'none'}.")]
    if skipped := list(record.skipped_traits.items()):
        title = tag("summary", f"Left out: {counted(len(skipped), 'trait')}")
        parts.append(tag("details", title, table(["Trait", "Cause"], skipped, 2)))
    return join(*parts)


def approaches(record: RunRecord, traits: list[str]) -> Html:
    used = {name for trait in traits for name in record.null_models[trait].approaches}
    rows = [
        [approach_label(name), _OUTCOMES[row.outcome], "Covariates" if row.adjusted else "Intercept only"]
        for name, row in APPROACHES.items()
        if name in used
    ]
    return join(
        tag("p", "Stage 1 fits the trait to the covariates. Stage 2 tests each genotype against an outcome:"),
        table(["Approach", "Outcome", "Beside the genotype"], rows, 3),
        note(
            "The recommendation is the same for every trait, and never comes from the hits."
            " See Sofer and others (2019) and Demissie and Cupples (2011), both in Genetic Epidemiology."
        ),
    )


def _setting(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name} ({_setting(item)})" if item else name for name, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def command(record: RunRecord) -> Html:
    settings = {name: value for name, value in record.conventions.items() if value not in (None, [])}
    rows = [[name.replace("_", " "), _setting(value)] for name, value in settings.items()]
    rows += [[f"warning: {name}", f"{count:,}"] for name, count in record.warnings.items()]
    rows.append(["versions", ", ".join(f"{name} {version}" for name, version in record.versions.items())])
    # So that a line does not break at the hyphens of an option.
    words = [tag("span", word) for word in re.split(r"(?<= )(?=--)", record.command)]
    return join(tag("pre", *words), table(["Setting", "Value"], rows, 2))
