"""Whether a covariate is a number or a category."""

import re
import shlex
from collections.abc import Mapping

import numpy as np

from gwas2stage.arrays import Bools, Floats
from gwas2stage.errors import InputError
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.columns.cells import FEW_LEVELS, Column
from gwas2stage.samples.columns.numbered_groups import trait_showing_groups
from gwas2stage.samples.columns.roles import Roles
from gwas2stage.text.lines import shown

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABEL = re.compile(
    r"(study|site|assessment|recruit\w*|geno\w*|seq\w*|sub|field)?"
    r"(site|cent(re|er)|batch|study|cohort|plate|chip|array|platform|lab|clinic|hospital|region|country"
    r"|ethnicity|race|ancestry|population|sex|gender)(e?s)?(id|no|nr|num|number|code)?"
)
_QUANTITIES = {"age", "years", "months", "days", "time", "duration", "count", "size"}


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
