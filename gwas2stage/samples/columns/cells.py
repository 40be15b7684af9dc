"""One column of a table as numbers or as a category, refusing what could be misread."""

import re
import shlex
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwas2stage.arrays import Bools, Floats, Ints, texts, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.progress import log
from gwas2stage.samples.cohort import Factor
from gwas2stage.samples.columns.missing_codes import (
    MissingCodes,
    could_be_code,
    is_spelt_as_code,
    suspected_codes,
)
from gwas2stage.text.cells import NUMBER, are_missing, where_matches
from gwas2stage.text.lines import shown

FEW_LEVELS = 30
MAX_MAGNITUDE = 1e100  # Sums of squares of larger numbers could overflow.

_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]{0,20},\d+([eE][-+]?\d+)?")
# Numbers as a spreadsheet dresses them: 1,5 and 1 234, 12% and $5, <5, 170 cm, (3.5).
_DRESSED_NUMBER = (
    r"^['(<>=~≤≥\p{Sc}\pZ]*[-+−]?\p{Sc}?[.,]?\d[\d.,'’\pZ]*([eE][-+]?\d+)?([%)\p{Sc}-]|\pZ\pL[\pL/\d]*)?$"  # noqa: RUF001
)
_PERHAPS_MISSING = r"(?i)^(#[A-Z/0]+[!?]|#N/?A|#NV|<NA>|NULL|\\N|n\.a\.?|[-?–—]+)$"  # noqa: RUF001


def _as_numbers(levels: pa.Array) -> Floats:
    """NaN for a word, and one more NaN at the end, for the code -1."""
    numbers, numeric = np.full(len(levels) + 1, np.nan), where_matches(levels, NUMBER)
    numbers[:-1][numeric] = to_numpy(levels.filter(to_arrow(numeric)).cast(pa.float64()))
    return numbers


@dataclass(frozen=True)
class Column:
    """The cells of one column, with what is needed to read them and to name the line of a fault."""

    name: str
    cells: pa.Array  # Trimmed text, or float64.
    where: Callable[[int], str]
    minus_nine: str | None
    codes: MissingCodes = MissingCodes()

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.where(int(row))}: column {shown(self.name)} has {cause}")

    def cell(self, row: int) -> str:
        cell = self.cells[int(row)].as_py()
        return shown(cell) if isinstance(cell, str) else f"{cell:g}"

    def _coded(self, values: Floats) -> Bools:
        """Where a number means missing: a declared one, or -9 unless the other values put that in doubt."""
        codes = list(self.codes.numbers)
        nine = self.minus_nine or ("value" if self.codes.complete else None)
        if -9 not in codes and nine != "value" and (nines := values == -9).any():
            near = values[(np.abs(values + 9) <= 1) & ~nines & ~np.isin(values, codes)]
            if nine is None and len(near):
                choice = "choose --minus-nine missing or --minus-nine value"
                raise self.fault(int(nines.argmax()), f"-9, and also {near[0]:g}: {choice}")
            codes.append(-9)
        coded = np.isin(values, codes)
        for code, count in zip(*np.unique(values[coded], return_counts=True), strict=True):
            log.info(
                f"Column {self.name}: {code:.15g} is read as missing in {count:,} of {len(values):,} rows"
            )
        return coded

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
            raise self.fault(row, f"{self.cell(row)}, which is not a number: {advice}") from None
        return values

    def numbers(self, advice: str = "correct it or write NA") -> Floats:
        """NaN where missing. `advice` ends the message about a word among the numbers."""
        values = self._parsed(advice)
        ends = float(np.fmin.reduce(values, initial=np.inf)), float(np.fmax.reduce(values, initial=-np.inf))
        if not (self.codes.numbers or any(map(could_be_code, ends)) or (ends[0] < -9 and -9 in values)):
            return values  # Most measurements need none of the checks below.
        if (huge := np.abs(values) > MAX_MAGNITUDE).any():
            row = int(huge.argmax())
            raise self.fault(row, f"{self.cell(row)}, which is infinite or too large: correct it or write NA")
        if (coded := self._coded(values)).any():
            codes, values = np.unique(values[coded]), np.where(coded, np.nan, values)
            self._warn_of_codes_among(values, codes)
        if not self.codes.complete:
            self._question_codes(values)
        elif self.minus_nine is None and (values == -9).any():
            log.warning(f"column {self.name}: -9 is read as a value: if not, give --minus-nine missing")
        return values

    def _warn_of_codes_among(self, values: Floats, codes: Floats) -> None:
        for code in codes:
            if code in self.codes.numbers and (values < code).any() and (values > code).any():
                log.warning(
                    f"column {self.name}: {code:.15g} is read as missing, though it lies among the values: "
                    f"--missing-code COLUMN={code:.15g} would apply it to one column"
                )

    def _question_codes(self, values: Floats) -> None:
        if suspects := [code for code in suspected_codes(values) if code != -9]:
            found, codes = np.isin(values, suspects), ",".join(f"{code:.15g}" for code in suspects)
            low, high = np.nanmin(values[~found]), np.nanmax(values[~found])
            keep = "none" if "," in self.name else shlex.quote(f"{self.name}=none")
            raise self.fault(
                int(found.argmax()),
                f"{codes} in {found.sum():,} rows, apart from its other values ({low:g} to {high:g}): "
                f"give --missing-code {codes} if that means missing, or else --missing-code {keep}",
            )
        for end in (np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)):
            if is_spelt_as_code(end) and not (np.abs(values[values != end]) > abs(end) / 2).any():
                log.warning(
                    f"column {self.name}: {end:g} is read as a value: if not, give --missing-code {end:g}"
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
        levels = pc.unique(spellings.filter(to_arrow(~absent)))
        levels = levels.take(pc.sort_indices(levels))
        return levels, to_numpy(pc.index_in(spellings, levels), -1)[rows]

    def holds_words(self) -> bool:
        """Whether it is text, as opposed to numbers with some stray words among them."""
        if self.cells.type != pa.string():
            return False
        levels, codes = self._levels()
        numeric = where_matches(levels, _DRESSED_NUMBER) | where_matches(levels, r"(?i)^[-+]?inf(inity)?$")
        telling = ~np.isin(_as_numbers(levels)[:-1], [-9, *self.codes.numbers])
        counts, numeric = np.bincount(codes[codes >= 0], minlength=len(levels))[telling], numeric[telling]
        return bool(2 * counts[numeric].sum() < counts.sum() and 2 * numeric.sum() <= len(numeric))

    def factor(self, declared: bool) -> Factor:
        """Code -1 is missing. Unless `declared`, levels that look like slips are refused."""
        levels, codes = self._levels()
        if nones := where_matches(self.cells.filter(to_arrow(codes < 0)), "(?i)^none$").sum():
            log.warning(
                f"column {self.name}: 'none' is read as missing ({nones:,} rows): rename it if it is a level"
            )
        codes = np.where(self._coded(_as_numbers(levels)[codes]), -1, codes)
        used = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] > 0
        levels, codes = levels.filter(to_arrow(used)), np.append(used.cumsum() - 1, -1)[codes]
        factor = Factor(self.name, tuple(levels.to_pylist()), codes)
        for row, cause in self._slips(factor, where_matches(levels, _PERHAPS_MISSING)):
            if not declared:
                raise self.fault(row, f"{cause}, or keep it as a level with --categorical {self.name}")
            log.warning(f"column {self.name} has {cause}, unless it is meant as a level")
            break
        return factor

    def _slips(self, factor: Factor, perhaps_missing: Bools) -> Iterator[tuple[int, str]]:
        """The row and description of each level that seems to be a mistake."""
        for code in np.flatnonzero(perhaps_missing):
            row = int(np.argmax(factor.codes == code))
            yield row, f"{self.cell(row)}: write NA if it is missing"
        seen: dict[str, int] = {}
        for index, level in enumerate(factor.levels):
            plain = "".join(unicodedata.normalize("NFKC", level).casefold().split())
            if (twin := seen.setdefault(plain, index)) != index:
                rare, common = sorted((index, twin), key=lambda one: int((factor.codes == one).sum()))
                row = int(np.argmax(factor.codes == rare))
                yield row, f"{self.cell(row)} beside {shown(factor.levels[common])}: respell it"

    def refuse_unlike_category(self, factor: Factor) -> None:
        """Names, IDs, dates and numbers with units are text too, but each level would cost a column."""
        count = len(factor.levels)
        start_as_numbers = sum(level.lstrip("-+<>")[:1].isdigit() for level in factor.levels)
        nearly_unique = count > 10 and 2 * count > (factor.codes >= 0).sum()
        if nearly_unique or (count > FEW_LEVELS and 2 * start_as_numbers > count):
            row = int(np.argmax(factor.codes >= 0))
            raise self.fault(
                row,
                f"{count:,} different texts such as {self.cell(row)}, like IDs, dates or units: "
                f"write plain numbers, leave it out with --covar-name, or give --categorical {self.name}",
            )
