"""The options of `sets`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gwas2stage.approaches import PLAIN_SET_TESTS, SET_TESTS
from gwas2stage.errors import UsageError
from gwas2stage.options.declare import Options, accepting, choice, many, number, option, path
from gwas2stage.options.run import STUDY_GROUPS, CommonOptions, RunOptions, TestOptions

SINGLETON = "singleton"
_MASK_COLLAPSE_MAC = 10  # As in REGENIE and SAIGE.
_MAX_CUT_OFFS = 20


@accepting("float | str")
def _cut_off(value: Any) -> str:
    """The text is kept as it is given, since it labels the rows."""
    if str(value).lower() == SINGLETON:
        return SINGLETON
    try:
        number(0, 0.5)(value)
    except ValueError as error:
        raise ValueError(f"{error}, or {SINGLETON}") from None
    return str(value)


@dataclass(frozen=True, kw_only=True)
class SetOptions(Options):
    """These say which variants each set holds, and how it is tested."""

    title = "Sets"
    window: tuple[int, ...] = many("BP", "Sizes of non-overlapping windows.", number(1, 1e10, whole=True))
    set_file: Path | None = option("FILE", "Named sets: BED intervals, or lists of variant IDs.", path)
    anno_file: Path | None = option("FILE", "REGENIE's annotation file, or SAIGE's group file.", path)
    mask_def: Path | None = option("FILE", "Masks: a name and its annotations on each line.", path)
    max_maf: tuple[str, ...] = many(
        "LIST", "Greatest minor allele frequencies in a set, or singleton.", _cut_off, ("0.01",)
    )
    weights: str = option("beta|flat", "Beta(1, 25) or equal weights.", choice("beta", "flat"), "beta")
    weights_col: int | None = option(
        "N", "Take the weights from this column of --anno-file.", number(4, whole=True)
    )
    collapse_mac: float | None = option(
        "N", "Pool variants with at most N minor alleles. Default: 10 with masks, else 0.", number(0)
    )
    set_tests: tuple[str, ...] = many(
        "LIST", f"Of {', '.join(SET_TESTS)}. Default: all with masks, else the first two.", choice(*SET_TESTS)
    )

    def check(self) -> None:
        if not self.window and not self.set_file and not self.anno_file:
            raise UsageError("give the sets with --window, --set-file or --anno-file")
        if self.has_masks and self.window:
            raise UsageError("annotations belong to named sets: give --window in a run of its own")
        if self.weights_col and (not self.anno_file or self.weights == "flat"):
            raise UsageError("--weights-col goes with --anno-file, and not with --weights flat")
        if len(self.max_maf) > _MAX_CUT_OFFS:
            raise UsageError(f"--max-maf takes at most {_MAX_CUT_OFFS} cut-offs")

    @property
    def has_masks(self) -> bool:
        return bool(self.anno_file or self.mask_def)

    @property
    def by_gene(self) -> bool:
        """Whether a set has several rows, which are combined into one p-value."""
        return self.has_masks or len(self.max_maf) > 1

    @property
    def tests(self) -> list[str]:
        chosen = self.set_tests or (SET_TESTS if self.has_masks else PLAIN_SET_TESTS)
        return [name for name in SET_TESTS if name in chosen]

    @property
    def ultra_rare_count(self) -> float:
        return _MASK_COLLAPSE_MAC * self.has_masks if self.collapse_mac is None else self.collapse_mac


GROUPS = (*STUDY_GROUPS, SetOptions, TestOptions, RunOptions, CommonOptions)
