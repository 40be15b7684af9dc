"""One column of a table as numbers or as a category, refusing what could be misread."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Floats, Ints, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.progress import log
from gwas2stage.samples.cells import NUMBER, are_missing, where_matches
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.limits import MAX_MAGNITUDE
from gwas2stage.samples.text import shown

FEW_LEVELS = 30

_MISSING_CODES = (99, 999, 9999, 99999)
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

    def _accept_minus_nines(self, nines: Bools, values: Floats) -> None:
        """As missing, unless the column's other `values` make -9 a likely value too."""
        near = values[(np.abs(values + 9) <= 1) & (values != -9)]
        if self.minus_nine is None and len(near):
            choice = "choose --minus-nine missing or --minus-nine value"
            raise self.fault(int(nines.argmax()), f"-9, and also {near[0]:g}: {choice}")
        log.info(f"Column {self.name}: -9 is read as missing in {nines.sum():,} of {len(nines):,} rows")

    def _parsed(self, advice: str) -> Floats:
        if self.cells.type != pa.string():
            return to_numpy(self.cells)
        present = ~are_missing(self.cells)
        values = np.full(len(present), np.nan)
        try:
            values[present] = to_numpy(self.cells.filter(to_arrow(present)).cast(pa.float64()))
        except pa.ArrowInvalid:
            row = int(np.argmax(present & ~where_matches(self.cells, NUMBER)))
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
        self._warn_of_codes(values)
        nines = values == -9
        if self.minus_nine == "value" or not nines.any():
            return values
        self._accept_minus_nines(nines, values)
        return np.where(nines, np.nan, values)

    def _warn_of_codes(self, values: Floats) -> None:
        for extreme in (np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)):
            if (
                abs(extreme) in _MISSING_CODES
                and not (np.abs(values[values != extreme]) > abs(extreme) / 2).any()
            ):
                log.warning(
                    f"column {self.name}: {extreme:g} is read as a value: if it means missing, write NA"
                )

    def _levels(self) -> tuple[pa.Array, Ints]:
        """The sorted levels, and each row's level or -1."""
        encoded = self.cells.dictionary_encode()
        spellings, rows = encoded.dictionary, to_numpy(encoded.indices)
        # A column of whole numbers is saved with ".0" once it has a missing value.
        spellings = pc.replace_substring_regex(spellings, r"^(-?\d+)\.0*$", r"\1")
        if not pc.all(pc.string_is_ascii(spellings)).as_py():  # Levels that look the same are the same.
            spellings = texts(unicodedata.normalize("NFC", text) for text in spellings.to_pylist())
        spellings = pc.replace_substring_regex(spellings, r"\pZ+", " ")
        absent = are_missing(spellings)
        if self.minus_nine != "value":
            absent = absent | where_matches(spellings, "^-9$")
        levels = pc.unique(spellings.filter(to_arrow(~absent)))
        levels = levels.take(pc.sort_indices(levels))
        return levels, to_numpy(pc.index_in(spellings, levels), -1)[rows]

    def holds_words(self) -> bool:
        """Whether it is text, as opposed to numbers with some stray words among them."""
        if self.cells.type != pa.string():
            return False
        levels, codes = self._levels()
        numeric = where_matches(levels, _DRESSED_NUMBER) | where_matches(levels, r"(?i)^[-+]?inf(inity)?$")
        counts = np.bincount(codes[codes >= 0], minlength=len(levels))
        return bool(2 * counts[numeric].sum() < counts.sum() and 2 * numeric.sum() <= len(levels))

    def factor(self, declared: bool) -> Factor:
        """Code -1 is missing. Unless `declared`, levels that look like slips are refused."""
        levels, codes = self._levels()
        factor = Factor(self.name, tuple(levels.to_pylist()), codes)
        if (absent := codes < 0).any():
            self._note_absent(absent, levels)
        for row, cause in self._slips(factor, where_matches(levels, _PERHAPS_MISSING)):
            if not declared:
                raise self.fault(row, f"{cause}, or keep it as a level with --categorical {self.name}")
            log.warning(f"column {self.name} has {cause}, unless it is meant as a level")
            break
        return factor

    def _note_absent(self, absent: Bools, levels: pa.Array) -> None:
        cells, nines = self.cells.filter(to_arrow(absent)), absent.copy()
        nines[absent] = where_matches(cells, "^-9")
        if nines.any():
            numbers = levels.filter(to_arrow(where_matches(levels, NUMBER))).cast(pa.float64())
            self._accept_minus_nines(nines, to_numpy(numbers))
        if nones := where_matches(cells, "(?i)^none$").sum():
            log.warning(
                f"column {self.name}: 'none' is read as missing ({nones:,} rows): rename it if it is a level"
            )

    def _slips(self, factor: Factor, perhaps_missing: Bools) -> Iterator[tuple[int, str]]:
        """The row and description of each level that seems to be a mistake."""
        for code in np.flatnonzero(perhaps_missing):
            row = int(np.argmax(factor.codes == code))
            yield row, f"{self._cell(row)}: write NA if it is missing"
        seen: dict[str, int] = {}
        for index, level in enumerate(factor.levels):
            plain = "".join(unicodedata.normalize("NFKC", level).casefold().split())
            if (twin := seen.setdefault(plain, index)) != index:
                rare, usual = sorted((index, twin), key=lambda one: int((factor.codes == one).sum()))
                row = int(np.argmax(factor.codes == rare))
                yield row, f"{self._cell(row)} beside {shown(factor.levels[usual])}: respell it"

    def refuse_unlike_category(self, factor: Factor) -> None:
        """Names, IDs, dates and numbers with units are text too, but each level would cost a column."""
        count = len(factor.levels)
        start_as_numbers = sum(level.lstrip("-+<>")[:1].isdigit() for level in factor.levels)
        nearly_unique = count > 10 and 2 * count > (factor.codes >= 0).sum()
        if nearly_unique or (count > FEW_LEVELS and 2 * start_as_numbers > count):
            row = int(np.argmax(factor.codes >= 0))
            raise self.fault(
                row,
                f"{count:,} different texts such as {self._cell(row)}, like IDs, dates or units: "
                f"write plain numbers, leave it out with --covar-name, or give --categorical {self.name}",
            )
