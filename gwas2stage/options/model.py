"""The options that say which null models are fitted."""

from dataclasses import dataclass
from pathlib import Path

from gwas2stage.approaches import APPROACHES, approach_name
from gwas2stage.errors import UsageError
from gwas2stage.options.declare import Options, accepting, choice, flag, flag_name, many, number, option, path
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


@dataclass(frozen=True, kw_only=True)
class PolygenicOptions(Options):
    title = "Polygenic score"
    polygenic: bool = flag("Test each chromosome with a polygenic score from the others.")
    model_bfile: tuple[Path, ...] = many("PREFIX", "Genotypes for the score. Default: those tested.", path)
    model_pfile: tuple[Path, ...] = many(
        "PREFIX", "The same, as a PLINK 2 fileset. Both can be repeated.", path
    )
    model_extract: Path | None = option("FILE", "Use only the variant IDs listed for the score.", path)
    pred: Path | None = option("FILE", "REGENIE's list of step 1 predictions, in place of our own fit.", path)

    def check(self) -> None:
        if self.model_bfile and self.model_pfile:
            raise UsageError("give the score's genotypes with one of --model-bfile and --model-pfile")
        if self.given() and not (self.polygenic or self.pred):
            raise UsageError(f"{flag_name(next(iter(self.given())))} goes with --polygenic")


NULL_GROUPS = (TableOptions, ApproachOptions, MixedOptions, SampleOptions, PolygenicOptions)
