"""Whether a covariate is a number or a category."""

import re
import shlex
from collections.abc import Mapping
from itertools import islice

import numpy as np

from gwas2stage.arrays import Bools, Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.columns.cells import FEW_LEVELS, Column
from gwas2stage.samples.columns.roles import Roles
from gwas2stage.text.lines import shown

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABEL = re.compile(
    r"(study|site|assessment|recruit\w*|geno\w*|seq\w*|sub|field)?"
    r"(site|cent(re|er)|batch|study|cohort|plate|chip|array|platform|lab|clinic|hospital|region|country"
    r"|ethnicity|race|ancestry|population|sex|gender)(e?s)?(id|no|nr|num|number|code)?"
)
_QUANTITIES = {"age", "years", "months", "days", "time", "duration", "count", "size"}
_MOST_TRAITS = 200  # So many of a panel's traits are enough to show a batch effect.
_LEAST_SIZE = 3  # Of a level that counts.
_LEAST_F = 2.5  # Twins share their age and much of a trait, which alone can give an F of 2.
_LEAST_Z, _LEAST_STEP_Z = 4.5, 3


def read_covariate(column: Column, roles: Roles) -> Floats | Factor:
    if column.name in roles.categorical:
        return column.factor(declared=True)
    if column.name in roles.numeric:
        return column.numbers()
    if not column.holds_words():
        return column.numbers(f"correct it, write NA, or give --categorical {column.name}")
    factor = column.factor(declared=False)
    column.refuse_unlike_category(factor)
    return factor


def _named_like_label(name: str, levels: int) -> bool:
    """With many levels the whole name must say so, since lab_glucose is whole numbers too."""
    words = [word.lower() for word in _WORD.findall(name)]
    candidates = words if levels <= FEW_LEVELS else ["".join(words)]
    return any(map(_LABEL.fullmatch, candidates)) and _QUANTITIES.isdisjoint(words)


def _level_means(levels: Ints, values: Floats) -> tuple[Floats, Floats, int]:
    """The means, their variances, and those variances' degrees of freedom. Outliers are drawn in first."""
    ordered = np.sort(values[:: len(values) // 2000 + 1])
    values = np.clip(values, ordered[len(ordered) // 20], ordered[-1 - len(ordered) // 20]) - ordered.mean()
    sizes, sums, squares = (np.bincount(levels, weights) for weights in (None, values, values**2))
    sizes, sums, squares = (part[sizes >= _LEAST_SIZE] for part in (sizes, sums, squares))
    within, freedom = np.maximum(squares - sums**2 / sizes, 0), int(sizes.sum()) - len(sizes)
    pooled = within.sum() / max(freedom, 1) + 1e-9 * (values**2).mean()
    return sums / sizes, np.maximum(within / (sizes - 1), pooled) / sizes, freedom


def _misfit(means: Floats, variances: Floats, degree: int) -> float:
    """The F ratio of the means' scatter about a polynomial in their order."""
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(means)), degree)
    weights = variances**-0.5
    fitted = basis @ np.linalg.lstsq(basis * weights[:, None], means * weights, rcond=None)[0]
    return float(((means - fitted) ** 2 / variances).sum() / (len(means) - degree - 1))


def _means_jump_about(levels: Ints, values: Floats, least_z: float, least_steps: int) -> bool:
    """Whether the means rise and fall, beyond chance, and a smooth curve fits little better than none."""
    means, variances, freedom = _level_means(levels, values)
    if len(means) < 3 or not variances.all():
        return False
    steps = np.diff(means) / np.sqrt(variances[1:] + variances[:-1])
    if min((steps > _LEAST_STEP_Z).sum(), (steps < -_LEAST_STEP_Z).sum()) < least_steps:
        return False
    degree = min((len(means) - 1) // 2, 4 + len(means) // 10, 12)
    ratio = _misfit(means, variances, degree)
    # Paulson's normal approximation to the F distribution.
    above, below, root = 2 / 9 / (len(means) - degree - 1), 2 / 9 / freedom, ratio ** (1 / 3)
    z = ((1 - below) * root - (1 - above)) / np.sqrt(above + below * root**2)
    return bool(z > least_z and ratio > max(_LEAST_F, _misfit(means, variances, 0) / 3))


def trait_showing_groups(covariate: Floats, traits: Mapping[str, Floats], used: Bools) -> str | None:
    """The first trait whose mean jumps about from one value of the covariate to the next, if any does."""
    numbers, levels = np.unique(covariate[used], return_inverse=True)
    least_steps = 1 if numbers[0] > 0 else 2  # Labels seldom start at 0, and a count's effect may well turn.
    least_z = np.sqrt(
        _LEAST_Z**2 + 2 * np.log(len(traits) or 1)
    )  # Many traits are no likelier to raise an alarm.
    for name, trait in islice(traits.items(), 0, None, len(traits) // _MOST_TRAITS + 1):
        values = trait[used]
        present = ~np.isnan(values)
        if present.any() and _means_jump_about(levels[present], values[present], least_z, least_steps):
            return name
    return None


def refuse_numbered_labels(
    name: str, values: Floats, traits: Mapping[str, Floats], used: Bools, source: str, labels_groups: bool
) -> None:
    """Sites numbered 1 to 8 would be fitted as a trend, which adjusts for little."""
    own = values[used]
    if (own != np.round(own)).any() or (count := len(np.unique(own))) < 3:
        return
    if labels_groups or _named_like_label(name, count):
        evidence = ""
    elif trait := trait_showing_groups(values, traits, used):
        evidence = f", as the mean of {shown(trait)} jumps about from one to the next"
    else:
        return
    raise InputError(
        f"{source}: covariate {shown(name)} has {count:,} whole numbers that may be labels{evidence}: "
        f"give --categorical {shlex.quote(name)} or --numeric {shlex.quote(name)}"
    )
