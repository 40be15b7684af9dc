"""The options of `sets`."""

from dataclasses import dataclass
from pathlib import Path

from gwas2stage.errors import UsageError
from gwas2stage.options.declare import Options, choice, many, number, option, path
from gwas2stage.options.run import STUDY_GROUPS, CommonOptions, RunOptions, TestOptions


@dataclass(frozen=True, kw_only=True)
class SetOptions(Options):
    title = "Sets"
    window: tuple[int, ...] = many("BP", "Sizes of non-overlapping windows.", number(1, 1e10, whole=True))
    set_file: Path | None = option("FILE", "Named sets: BED intervals, or lists of variant IDs.", path)
    max_maf: float = option("F", "Greatest minor allele frequency in a set.", number(0, 0.5), 0.01)
    weights: str = option("beta|flat", "Beta(1, 25) or equal weights.", choice("beta", "flat"), "beta")

    def check(self) -> None:
        if not self.window and not self.set_file:
            raise UsageError("give the sets with --window or --set-file")


GROUPS = (*STUDY_GROUPS, SetOptions, TestOptions, RunOptions, CommonOptions)
