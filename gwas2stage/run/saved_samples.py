"""Saved null models on genotypes that may have more samples, another order or no sex."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Ints
from gwas2stage.errors import InputError
from gwas2stage.genotypes.source import Block, DosageBlock, PackedBlock, Source
from gwas2stage.options.study import Region
from gwas2stage.progress import log
from gwas2stage.run.saved import SavedStudy
from gwas2stage.run.study import Study
from gwas2stage.samples.ids import UNKNOWN_SEX, SampleIds
from gwas2stage.samples.matching import match_samples
from gwas2stage.samples.text import shown


class _Arranged(Source):
    """A source whose samples are described anew and, with an `order`, are those alone."""

    def __init__(self, source: Source, samples: SampleIds, order: Ints | None) -> None:
        self._source, self._order = source, order
        self.samples = samples if order is None else samples.take(order)
        self.files, self.has_dosages, self.has_packed = source.files, source.has_dosages, source.has_packed

    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        return self._source.variants(regions)

    def split(self, parts: int) -> list[list[Region]] | None:
        return self._source.split(parts)

    def read(self, locators: Ints) -> Block:
        if not self.has_packed:
            return self.read_dosages(locators)
        block = self._source.read(locators)
        if self._order is None:
            return block
        from gwas2stage.kernels.layout import Rows
        from gwas2stage.kernels.sideways import gather

        assert isinstance(block, PackedBlock)
        rows = gather(Rows.of(block.rows), self._order, block.samples)
        return PackedBlock(np.ascontiguousarray(rows[:, : -(-len(self._order) // 4)]), len(self._order))

    def read_dosages(self, locators: Ints) -> DosageBlock:
        block = self._source.read_dosages(locators)
        return block if self._order is None else DosageBlock(block.values.take(self._order, axis=1))


def _find(saved: SampleIds, ids: SampleIds) -> Ints:
    positions = match_samples(saved, ids)
    if (absent := np.flatnonzero(positions < 0)).size:
        raise InputError(
            f"{ids.source} lacks {len(absent):,} of the {len(saved):,} samples of {saved.source}, such as"
            f" {shown(saved.individual[absent[0]].as_py())}: fit the models on these genotypes"
        )
    return positions


class MatchedStudy:
    """`source` is to be read in place of the genotypes."""

    def __init__(self, path: Path, source: Source) -> None:
        self._saved, ids = SavedStudy(path), source.samples
        positions, sex = _find(self._saved.ids, ids), ids.sex.copy()
        sex[positions] = np.where(sex[positions] == UNKNOWN_SEX, self._saved.ids.sex, sex[positions])
        self._other_sex = np.flatnonzero(sex[positions] != self._saved.ids.sex)
        in_order = (np.diff(positions) > 0).all()  # The kernels need that.
        self.source: Source = _Arranged(source, replace(ids, sex=sex), None if in_order else positions)
        self._positions = positions if in_order else np.arange(len(positions))

    @property
    def suits_x(self) -> bool:
        return self._saved.has_x and not self._other_sex.size

    def check_x(self) -> None:
        saved = self._saved
        if not saved.has_x:
            raise InputError(f"{saved.path} has no models for chromosome X: fit them with its genotypes")
        if self._other_sex.size:
            sample = shown(saved.ids.individual[self._other_sex[0]].as_py())
            raise InputError(
                f"{self.source.samples.source} gives sample {sample} another sex than {saved.path} was fitted"
                " with: for chromosome X, fit the models on these genotypes"
            )

    def load(self, has_x: bool) -> Study:
        if has_x:
            self.check_x()
        log.info(f"Null models from {self._saved.path}: {self._saved.origin['command']}")
        for line in self._saved.log:
            log.info(f"  {line}")
        return self._saved.load(self._positions)
