"""The options that say which null models are fitted."""

from dataclasses import dataclass
from pathlib import Path

from gwas2stage.approaches import APPROACHES, approach_name
from gwas2stage.options.declare import Options, accepting, choice, many, number, option, path
from gwas2stage.options.tables import SampleOptions, TableOptions


@accepting("str | PathLike[str]")
def _output(value: object) -> str:
    """A path as text, since a `Path` among these options would count as an input."""
    return str(path(value))


@dataclass(frozen=True, kw_only=True)
class ApproachOptions(Options):
    title = "Approach"
    approach: tuple[str, ...] = many(
        "NAMES", f"recommended, or any of {', '.join(APPROACHES)}. Default: all six.", approach_name
    )
    rank_offset: float = option("C", "The c of (rank - c) / (n - 2c + 1).", number(0, 0.5), 0.5)
    rank_within: str | None = option("COLUMN", "Rank within each level of this column.")
    rescale: str = option(
        "none|residual-sd", "Scale of the normal scores.", choice("none", "residual-sd"), "none"
    )
    write_scores: str | None = option(
        "FILE", "Write each person's RN-Aligned-Adj scores as a table.", _output
    )


@dataclass(frozen=True, kw_only=True)
class MixedOptions(Options):
    title = "Mixed model"
    grm: tuple[Path, ...] = many("PATH", "Relationship matrix: GCTA, .rel or a pair list. Repeatable.", path)
    random_effect: tuple[str, ...] = many("COLUMN", "Grouping effect, such as household. Repeatable.")
    variance_group: str | None = option("COLUMN", "Give each level its own residual variance.")


NULL_GROUPS = (TableOptions, ApproachOptions, MixedOptions, SampleOptions)
