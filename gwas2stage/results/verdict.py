"""What a run says of each trait: which approach to use, or what the model lacks."""

from gwas2stage.record import TraitRecord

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


def verdict(model: TraitRecord) -> str:
    return f"{advice(model)} {on_paper_approach(model)}".strip()
