"""Files that hold every entry of a relationship matrix. Only the lower triangle is read."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gwas2stage.arrays import Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.samples.cohort import Relatedness
from gwas2stage.samples.ids import SampleIds
from gwas2stage.samples.relatedness.memory import is_dense, refuse_too_large
from gwas2stage.text.lines import Line, TextFile, shown, unpacked_name

_BAND = 256
LARGEST_ENTRY = 1e6


def filled_lines(file: TextFile) -> Iterator[Line]:
    return (line for line in file.lines() if not line[1].isspace())


def parse_numbers(file: TextFile, lines: list[Line], widths: tuple[int, ...]) -> Floats:
    """(lines, width), for one of the `widths`."""
    with suppress(ValueError):
        numbers = np.loadtxt([text for _, text in lines], ndmin=2, comments=None, quotechar='"')
        if numbers.shape[1] in widths:
            return numbers
    if len(lines) > 1:
        return np.concatenate([parse_numbers(file, [line], widths) for line in lines])
    number, text = lines[0]
    wanted = " or ".join(f"{width:,}" for width in dict.fromkeys(widths))
    raise file.fault(number, f"{shown(text.strip())} is not {wanted} numbers apart by spaces or tabs")


class DenseFile:
    """A file that holds every entry is read only once the samples are known."""

    def __init__(self, path: Path, ids: SampleIds, rows: Ints) -> None:
        """`rows`: each genotype sample's place among the file's `ids`, or -1."""
        self._path, self._ids, self._rows, self.covers = path, ids, rows, rows >= 0

    def _misfit(self, what: str) -> InputError:
        return InputError(
            f"{self._path}: its {what} does not suit the {len(self._ids):,} samples of {self._ids.source}: "
            "it is cut short, or belongs to another list"
        )

    def _binary_rows(self) -> Iterator[NDArray[Any]]:
        count, size = len(self._ids), self._path.stat().st_size
        layouts: list[tuple[np.dtype[Any], bool]] = [(np.dtype("<f4"), False)]
        if self._path.name.endswith(".rel.bin"):
            layouts += [(np.dtype("<f8"), False), (np.dtype("<f4"), True), (np.dtype("<f8"), True)]
        for kind, is_square in layouts:
            if size == kind.itemsize * (count**2 if is_square else count * (count + 1) // 2):
                with self._path.open("rb") as stream:
                    for row in range(count):
                        yield np.frombuffer(
                            stream.read(kind.itemsize * (count if is_square else row + 1)), kind
                        )
                return
        raise self._misfit(f"size of {size:,} bytes")

    def _text_rows(self) -> Iterator[Floats]:
        """PLINK writes a row on a line. GCTA has a line for each entry: row, column, variants and value."""
        file, count = TextFile(self._path), len(self._ids)
        by_entry, lines = unpacked_name(self._path).endswith(".grm"), filled_lines(file)
        for row in range(1, count + 1):
            wanted = row if by_entry else 1
            if len(batch := list(islice(lines, wanted))) < wanted:
                raise self._misfit("number of lines")
            numbers = parse_numbers(file, batch, (4,) if by_entry else (row, count))
            if by_entry and (astray := (numbers[:, 0] != row) | (numbers[:, 1] != np.arange(row) + 1)).any():
                column = int(astray.argmax())
                raise file.fault(
                    batch[column][0], f"the entry of samples {row} and {column + 1} should be here"
                )
            yield numbers[:, 3] if by_entry else numbers[0]
        if next(lines, None):
            raise self._misfit("number of lines")

    def _lower_triangle(self, wanted: Ints) -> NDArray[np.float32]:
        """On ascending rows of the file."""
        lower, place = np.zeros((len(wanted), len(wanted)), np.float32), 0
        for row, values in enumerate(
            self._binary_rows() if self._path.suffix == ".bin" else self._text_rows()
        ):
            if place < len(wanted) and wanted[place] == row:
                chosen = values[wanted[: place + 1]]
                if (bad := ~(abs(chosen) <= LARGEST_ENTRY)).any():
                    first, second = (self._ids.individual[i].as_py() for i in (row, wanted[bad.argmax()]))
                    raise InputError(
                        f"{self._path}: the entry of {shown(first)} and {shown(second)} is {chosen[bad][0]}: "
                        "--remove the samples that have too few genotypes"
                    )
                lower[place, : place + 1] = chosen
                place += 1
        return lower

    def on(self, samples: Ints) -> Relatedness:
        refuse_too_large(str(self._path), len(samples))
        wanted, order = np.unique(self._rows[samples], return_inverse=True)
        matrix = self._lower_triangle(wanted)
        for start in range(0, len(matrix), _BAND):
            band = slice(start, start + _BAND)
            matrix[band, start:] += np.tril(matrix[start:, band], -1).T
        if (np.diff(order) < 0).any():
            matrix = matrix[np.ix_(order, order)]
        dense = is_dense(len(matrix), int(np.count_nonzero(matrix)))
        return Relatedness(str(self._path), matrix if dense else sparse.csr_array(matrix, dtype=float))
