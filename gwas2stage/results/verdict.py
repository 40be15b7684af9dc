"""What a run says of itself: which approach to use, what a model lacks, and which rows were cut."""

from gwas2stage.record import RunRecord, TraitRecord

_PAPER = "RN-Resid-Adj"


def advice(model: TraitRecord) -> str:
    """The headline for a trait, from its null model's record."""
    if (name := model.recommended) is None:
        assert model.structure
        matrix = "a relationship matrix (gwas2stage grm, then --grm), or more principal components"
        return (
            "No approach is recommended: relatedness or population structure that the model leaves out"
            f" inflates the tests about {model.structure.inflation:.1f} times."
            f" Add {matrix if model.polygenic else f'--polygenic, or else {matrix}'}."
        )
    return f"Use {name}." if name in model.approaches else f"{name} is recommended, but was not run."


def on_paper_approach(model: TraitRecord) -> str:
    """Whether the approach of Sofer et al. (2019) can be trusted too, in a sentence for a paper."""
    if model.reason:
        return f"{_PAPER} may be inflated for variants that follow the covariates: {model.reason}."
    if model.recommended in (None, _PAPER):
        return ""
    return (
        f"{_PAPER} can be trusted too: the mean, spread and shape of its scores show no dependence on the"
        " covariates."
    )


def cuts(record: RunRecord) -> list[str]:
    """Sentences on the tests for which the run has no rows."""
    near = record.cis_window is not None and f"variants within {record.cis_window:,} bp of each trait"
    if record.max_p is None:
        return [f"The run tested only the {near} (--cis)."] if near else []
    rows = f"the {near} (--cis), and other rows" if near else "the rows"
    return [f"The run kept only {rows} with p at or below {record.max_p:g} (--max-p).".replace("e-0", "e-")]


def verdict(model: TraitRecord) -> str:
    return f"{advice(model)} {on_paper_approach(model)}".strip()
