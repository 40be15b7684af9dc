"""A relationship matrix in GCTA's dense or sparse files."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gwas2stage.arrays import Floats, Ints
from gwas2stage.errors import InputError
from gwas2stage.files import refuse_existing, replacing
from gwas2stage.samples.ids import SampleIds


@dataclass(frozen=True)
class GrmFiles:
    prefix: Path
    cutoff: float | None  # None for the dense form.

    def _file(self, ending: str) -> Path:
        return Path(f"{self.prefix}.grm.{ending}")

    @property
    def paths(self) -> list[Path]:
        """The matrix comes first, so that it is the last to appear."""
        return [
            self._file(ending) for ending in (("bin", "id", "N.bin") if self.cutoff is None else ("sp", "id"))
        ]

    def check_replaceable(self, overwrite: bool) -> None:
        if (other := self._file("sp" if self.cutoff is None else "bin")).exists():
            raise InputError(
                f"{other} would lose its list of samples, {self._file('id')}: choose another --out"
            )
        for path in self.paths:
            refuse_existing(path, overwrite)

    def write(self, ids: SampleIds, rows: Iterable[tuple[Floats, Ints]]) -> int:
        """From the lower triangle's rows and their numbers of variants. Gives the number of pairs written."""
        pairs = 0
        self.paths[0].parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            temporaries = [stack.enter_context(replacing(path)) for path in self.paths]
            matrix, listing, *counted = (stack.enter_context(path.open("wb")) for path in temporaries)
            families = ["0"] * len(ids) if ids.family is None else ids.family.to_pylist()
            names = zip(families, ids.individual.to_pylist(), strict=True)
            listing.writelines(f"{family}\t{individual}\n".encode() for family, individual in names)
            for row, (values, counts) in enumerate(rows):
                if self.cutoff is None:
                    matrix.write(values.astype("<f4").tobytes())
                    counted[0].write(counts.astype("<f4").tobytes())
                    pairs += row
                else:
                    kept = [*np.flatnonzero(values[:row] >= self.cutoff).tolist(), row]
                    matrix.writelines(f"{row}\t{column}\t{values[column]:.8g}\n".encode() for column in kept)
                    pairs += len(kept) - 1
        return pairs
