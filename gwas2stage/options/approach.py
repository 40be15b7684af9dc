"""The options that say how a trait is normalised."""

from dataclasses import dataclass

from gwas2stage.approaches import APPROACHES, approach_name
from gwas2stage.options.declare import Options, choice, many, number, option, path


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
    # It is text, since a path among these options would count as an input.
    write_scores: str | None = option(
        "FILE", "Write each person's RN-Aligned-Adj scores as a table.", lambda value: str(path(value))
    )
