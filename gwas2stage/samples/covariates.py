"""Whether a covariate is a number or a category."""

import re

import numpy as np

from gwas2stage.arrays import Floats
from gwas2stage.errors import InputError
from gwas2stage.options.study import ModelOptions
from gwas2stage.progress import log
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.columns import FEW_LEVELS, Column
from gwas2stage.samples.text import shown

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABEL = re.compile(
    r"(study|site|assessment|recruit\w*|geno\w*|seq\w*|sub|field)?"
    r"(site|cent(re|er)|batch|study|cohort|plate|chip|array|platform|lab|clinic|hospital|region|country"
    r"|ethnicity|race|ancestry|population|sex|gender)(e?s)?(id|no|nr|num|number|code)?"
)
_QUANTITIES = {"age", "years", "months", "days", "time", "duration", "count", "size"}


def read_covariate(column: Column, model: ModelOptions) -> Floats | Factor:
    if column.name in model.categorical:
        return column.factor(declared=True)
    if column.name in model.numeric:
        return column.numbers()
    if not column.holds_words():
        return column.numbers(f"correct it, write NA, or give --categorical {column.name}")
    factor = column.factor(declared=False)
    column.refuse_unlike_category(factor)
    return factor


def _named_like_label(name: str) -> bool:
    words = {word.lower() for word in _WORD.findall(name)}
    return any(map(_LABEL.fullmatch, words)) and not words & _QUANTITIES


def refuse_numbered_labels(name: str, values: Floats, source: str, labels_groups: bool) -> None:
    """Sites numbered 1 to 8 would be fitted as a trend, which adjusts for little."""
    if not (labels_groups or _named_like_label(name)) or (values != np.round(values)).any():
        return
    count, choice = len(np.unique(values)), f"--categorical {name} or --numeric {name}"
    if 3 <= count <= FEW_LEVELS:
        raise InputError(
            f"{source}: covariate {shown(name)} has {count} whole numbers that may be labels: give {choice}"
        )
    if count > FEW_LEVELS:
        log.warning(
            f"covariate {name} is read as a number, though its {count:,} values may be labels: give {choice}"
        )
