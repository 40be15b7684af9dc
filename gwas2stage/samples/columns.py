"""One column of a table as numbers or as a category, refusing what could be misread."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Floats, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.progress import log
from gwas2stage.samples.cells import NUMBER, are_missing, matching
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.limits import MAX_MAGNITUDE
from gwas2stage.samples.text import shown

FEW_LEVELS = 30

_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]{0,20},\d+([eE][-+]?\d+)?")
# Numbers as a spreadsheet dresses them: 1,5 and 1 234, 12% and $5, <5, 170 cm, (3.5).
_DRESSED_NUMBER = (
    r"^['(<>=~≤≥\p{Sc}\pZ]*[-+−]?\p{Sc}?[.,]?\d[\d.,'’\pZ]*([eE][-+]?\d+)?([%)\p{Sc}-]|\pZ\pL[\pL/\d]*)?$"  # noqa: RUF001
)
_PERHAPS_MISSING = r"(?i)^(#[A-Z/0]+[!?]|#N/?A|#NV|<NA>|NULL|\\N|n\.a\.?|[-?–—]+)$"  # noqa: RUF001


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.Array  # Trimmed text, or float64.
    where: Callable[[int], str]
    minus_nine: str | None

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.where(int(row))}: column {shown(self.name)} has {cause}")

    def _cell(self, row: int) -> str:
        cell = self.cells[int(row)].as_py()
        return shown(cell) if isinstance(cell, str) else f"{cell:g}"

    def _note_minus_nines(self, count: int) -> None:
        if count:
            log.info(f"Column {self.name}: -9 is read as missing, {count:,} times")

    def _parsed(self, advice: str) -> Floats:
        if self.cells.type != pa.string():
            return to_numpy(self.cells)
        present = ~are_missing(self.cells)
        values = np.full(len(present), np.nan)
        try:
            values[present] = to_numpy(self.cells.filter(to_arrow(present)).cast(pa.float64()))
        except pa.ArrowInvalid:
            row = int(np.argmax(present & ~matching(self.cells, NUMBER)))
            if _DECIMAL_COMMA.fullmatch(self.cells[row].as_py()):
                advice = "use a decimal point, with no decimal comma or thousands separator"
            raise self.fault(row, f"{self._cell(row)}, which is not a number: {advice}") from None
        return values

    def numbers(self, advice: str = "correct it or write NA") -> Floats:
        """NaN where missing. `advice` ends the message about a word among the numbers."""
        values = self._parsed(advice)
        if (huge := np.abs(values) > MAX_MAGNITUDE).any():
            row = int(huge.argmax())
            raise self.fault(
                row, f"{self._cell(row)}, which is infinite or too large: correct it or write NA"
            )
        nines = values == -9
        if self.minus_nine == "value" or not nines.any():
            return values
        if self.minus_nine is None and (near := (np.abs(values + 9) <= 1) & ~nines).any():
            raise self.fault(
                int(nines.argmax()),
                f"-9, and also {values[near.argmax()]:g}: choose --minus-nine missing or --minus-nine value",
            )
        self._note_minus_nines(int(nines.sum()))
        return np.where(nines, np.nan, values)

    def _levels(self) -> tuple[pa.Array, np.ndarray]:
        """The sorted levels, and each row's level or -1."""
        encoded = self.cells.dictionary_encode()
        spellings, rows = encoded.dictionary, to_numpy(encoded.indices)
        # A column of whole numbers is saved with ".0" once it has a missing value.
        spellings = pc.replace_substring_regex(spellings, r"^(-?\d+)\.0*$", r"\1")
        absent = are_missing(spellings)
        if self.minus_nine != "value":
            absent = absent | matching(spellings, "^-9$")
        levels = pc.unique(spellings.filter(to_arrow(~absent)))
        levels = levels.take(pc.sort_indices(levels))
        return levels, to_numpy(pc.index_in(spellings, levels), -1)[rows]

    def holds_words(self) -> bool:
        """Whether it is text, as opposed to numbers with some stray words among them."""
        if self.cells.type != pa.string():
            return False
        levels, codes = self._levels()
        numeric = matching(levels, _DRESSED_NUMBER) | matching(levels, r"(?i)^[-+]?inf(inity)?$")
        counts = np.bincount(codes[codes >= 0], minlength=len(levels))
        return bool(2 * counts[numeric].sum() < counts.sum() and 2 * numeric.sum() <= len(levels))

    def factor(self, declared: bool) -> Factor:
        """Code -1 is missing. Unless `declared`, levels that look like slips are refused."""
        levels, codes = self._levels()
        factor = Factor(self.name, tuple(levels.to_pylist()), codes)
        absent = self.cells.filter(to_arrow(codes < 0))
        self._note_minus_nines(int(matching(absent, "^-9").sum()))
        if nones := matching(absent, "(?i)^none$").sum():
            log.warning(
                f"column {self.name}: 'none' is read as missing, {nones:,} times; rename it if it is a level"
            )
        if not declared:
            self._refuse_slips(factor, matching(levels, _PERHAPS_MISSING))
        return factor

    def _refuse_slips(self, factor: Factor, perhaps_missing: Bools) -> None:
        keep = f"or keep it as a level with --categorical {self.name}"
        if perhaps_missing.any():
            row = int(np.argmax(factor.codes == perhaps_missing.argmax()))
            raise self.fault(row, f"{self._cell(row)}: write NA if it is missing, {keep}")
        seen: dict[str, int] = {}
        for code, level in enumerate(factor.levels):
            plain = "".join(unicodedata.normalize("NFKC", level).casefold().split())
            if (twin := seen.setdefault(plain, code)) != code:
                rare, usual = sorted((code, twin), key=lambda one: int((factor.codes == one).sum()))
                row = int(np.argmax(factor.codes == rare))
                raise self.fault(
                    row, f"{self._cell(row)} beside {shown(factor.levels[usual])}: respell it, {keep}"
                )

    def refuse_unlike_category(self, factor: Factor) -> None:
        """Names, IDs, dates and numbers with units are text too, but each level would cost a column."""
        count = len(factor.levels)
        start_as_numbers = sum(level.lstrip("-+<>")[:1].isdigit() for level in factor.levels)
        nearly_unique = count > 10 and 2 * count > (factor.codes >= 0).sum()
        if nearly_unique or (count > FEW_LEVELS and 2 * start_as_numbers > count):
            row = int(np.argmax(factor.codes >= 0))
            raise self.fault(
                row,
                f"{count:,} different texts such as {self._cell(row)}, so it looks like IDs, dates or numbers "
                f"with units: write plain numbers, leave it out with --covar-name, or give --categorical {self.name}",
            )
