"""Each sample's sex from a table, and the samples whose sources of sex disagree."""

from collections.abc import Iterator, Mapping

import numpy as np

from gwas2stage.arrays import Bools, Ints
from gwas2stage.errors import InputError
from gwas2stage.options.tables import TableOptions
from gwas2stage.progress import log
from gwas2stage.samples.cohort import Cohort
from gwas2stage.samples.columns.roles import holder, open_tables
from gwas2stage.samples.ids import FEMALE, MALE, UNKNOWN_SEX, SampleIds, sex_codes
from gwas2stage.text.cells import are_missing, where_matches
from gwas2stage.text.lines import shown

_UNKNOWN = r"(?i)^((0|-\d+)(\.0)?|u|unknown)$"
_SEX_NAMES = ("sex", "gender")
# Swapped samples and aneuploidy leave a few people at odds. More than this is a fault of coding.
_MOST_DOUBTED_SHARE = 0.2


def read_sex(ids: SampleIds, model: TableOptions) -> dict[str, Ints]:
    """The sex of each of `ids` by --sex, under the name of its source. It is empty without that option."""
    if not model.sex:
        return {}
    table = holder(model.sex, open_tables(ids, model)[::-1], ", for --sex")
    table.load([model.sex], [])
    column = table.column(model.sex)
    sex, advice = sex_codes(column.cells), "write M and F, or 1 for male and 2 for female"
    if (
        odd := (sex == UNKNOWN_SEX) & ~are_missing(column.cells) & ~where_matches(column.cells, _UNKNOWN)
    ).any():
        row = int(odd.argmax())
        raise column.fault(row, f"{shown(column.cells[row].as_py())}, which is no sex: {advice}")
    if not (sex == FEMALE).any() and (zeros := where_matches(column.cells, r"^0(\.0)?$")).any():
        raise column.fault(int(zeros.argmax()), f"0 and no 2, so 0 may be either sex: {advice}")
    return {f"column {shown(model.sex)} of {table.table.path}": table.aligned(sex, UNKNOWN_SEX)}


def agreed_sex(sources: Mapping[str, Ints]) -> Ints:
    """The sex that all the sources which know one give. It is unknown where they differ."""
    male, female = (np.any([sex == code for sex in sources.values()], axis=0) for code in (MALE, FEMALE))
    return np.select([male & ~female, female & ~male], [MALE, FEMALE], UNKNOWN_SEX)


def _two_valued_covariates(cohort: Cohort) -> Iterator[tuple[str, Ints]]:
    """Each covariate that is called sex, coded as if its first value meant male."""
    for covariates, trait in {cohort.covariates[t]: t for t in reversed(cohort.traits)}.items():
        columns = covariates.numeric | {factor.name: factor.codes for factor in covariates.factors}
        for name, values in columns.items():
            if name.lower() in _SEX_NAMES and len(np.unique(values)) == 2:
                yield name, np.where(values == values[0], MALE, FEMALE) * cohort.eligible[trait]


def doubted_sex(cohort: Cohort, sources: Mapping[str, Ints]) -> Bools:
    """Which of the cohort's samples have both sexes, by `sources` or by a covariate that is called sex."""
    own = {name: sex[cohort.samples] for name, sex in sources.items() if sex[cohort.samples].any()}
    if not own:
        return np.zeros(len(cohort.samples), bool)
    sex = agreed_sex(own)
    for name, coded in _two_valued_covariates(cohort):  # Its coding is whichever agrees better.
        readings = coded, np.array([UNKNOWN_SEX, FEMALE, MALE])[coded]
        own[f"covariate {shown(name)}"] = max(readings, key=lambda reading: int((reading == sex).sum()))
    known = np.array(list(own.values())) != UNKNOWN_SEX
    doubted = known.any(axis=0) & (agreed_sex(own) == UNKNOWN_SEX)
    if count := int(doubted.sum()):
        row = int(doubted.argmax())
        male, female = (next(name for name in own if own[name][row] == code) for code in (MALE, FEMALE))
        fault = (
            f"the sex of {count:,} samples is in doubt, such as {shown(cohort.ids.individual[row].as_py())},"
            f" who is male by {male} and female by {female}"
        )
        if count > _MOST_DOUBTED_SHARE * (known.sum(axis=0) > 1).sum():
            raise InputError(f"{fault}: correct one of them, or leave out X and Y with --chr")
        log.warning(f"{fault}: they are left out of the tests of X and Y")
    return doubted
