"""Choosing the variants of a polygenic score, and holding their calls in memory or in a temporary file."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gwas2stage.arrays import Bytes, Floats, Ints, evenly_spaced, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genotypes.coding import bed_rows
from gwas2stage.genotypes.packed.layout import (
    MISSING,
    NO_COPY,
    ONE_COPY,
    TWO_COPIES,
    Rows,
    aligned_empty,
    aligned_zeros,
    padded,
)
from gwas2stage.genotypes.packed.transpose import gather
from gwas2stage.genotypes.selection import VariantSelection
from gwas2stage.genotypes.source import PackedBlock, Source
from gwas2stage.models.polygenic.variants import ModelCalls
from gwas2stage.products.packed.panels import Counter
from gwas2stage.products.packed.residuals import BLOCK_VARIANTS, PEOPLE_MULTIPLE
from gwas2stage.progress import Progress, log
from gwas2stage.resources import allowed_memory, format_bytes
from gwas2stage.threads import shared_map

MAX_MODEL_VARIANTS = 500_000
LEAST_CALL_RATE, LEAST_INFO = 0.9, 0.8
_MOST_CHROMOSOMES = 40  # Beyond it, small contigs are left out together.
_MOST_HELD_BYTES = 2**30
_TRIAL_VARIANTS = 2048
_READ_CALLS = 2**23


@dataclass(frozen=True)
class Candidates:
    """The autosomal variants that a score may use."""

    locators: Ints  # Ascending within each of the `chromosomes`.
    chromosomes: Ints  # Ascending.
    numbers: dict[str, int]  # The chromosome of each canonical name.

    @classmethod
    def of(cls, source: Source, selection: VariantSelection) -> "Candidates":
        by_name: dict[str, list[Ints]] = {}
        for table in selection.variants(source):
            names, codes = source.genome.classify(table)
            for code, name in enumerate(names):
                if source.genome.is_autosome(name):
                    by_name.setdefault(name, []).append(to_numpy(table["locator"])[codes == code])
        groups: list[list[Ints]] = [[] for _ in range(min(len(by_name), _MOST_CHROMOSOMES))]
        numbers = {}
        sizes = np.zeros(len(groups), np.int64)
        for name in sorted(by_name, key=lambda name: (-sum(map(len, by_name[name])), name)):
            numbers[name] = emptiest = int(sizes.argmin())
            groups[emptiest] += by_name[name]
            sizes[emptiest] += sum(map(len, by_name[name]))
        locators = [np.empty(0, np.int64), *(np.sort(np.concatenate(group)) for group in groups)]
        return cls(np.concatenate(locators), np.repeat(np.arange(len(sizes)), sizes), numbers)

    def thinned(self, count: int) -> "Candidates":
        kept = evenly_spaced(len(self.locators), count)
        return Candidates(self.locators[kept], self.chromosomes[kept], self.numbers)


class _Usable(NamedTuple):
    """Those of some candidates that are common and well called."""

    places: Ints
    rows: Bytes
    means: Floats
    variances: Floats


def _usable(source: Source, samples: Ints, counter: Counter, locators: Ints, least_maf: float) -> _Usable:
    """Dosages are rounded, and a missing call becomes the count that is nearest to the mean."""
    ascending = np.argsort(locators)
    block, people = source.read(locators[ascending]), padded(len(samples), PEOPLE_MULTIPLE)
    if isinstance(block, PackedBlock):
        rows = gather(Rows.of(block.rows), np.resize(samples, people), block.samples)
        certain = np.ones(len(block), bool)
    else:
        dosages, counts = block.values.take(samples, axis=1), np.zeros((len(block), people), np.int8)
        counts[:, : len(samples)] = np.nan_to_num(whole := np.rint(dosages), nan=-1)
        # Rounding keeps most of what a well-imputed variant knows.
        blur = np.nansum(np.square(dosages - whole), axis=1) / len(samples)
        rows, certain = bed_rows(counts), blur <= (1 - LEAST_INFO) * counts[:, : len(samples)].var(axis=1)
    found = counter.moments(PackedBlock(rows, people))
    kept = certain & (found.observed >= LEAST_CALL_RATE * len(samples))
    kept &= np.abs(found.mean - 1) <= 1 - 2 * least_maf + 1e-12
    nearest = np.rint(found.mean)
    means = (found.allele_sum + found.missing * nearest) / len(samples)
    variances = (found.sums[2] + found.missing * nearest**2) / len(samples) - means**2
    kept &= variances > least_maf
    words = rows.view(np.uint64)
    if len(gaps := np.flatnonzero(kept & (found.missing > 0))):
        flips = np.array([NO_COPY, ONE_COPY, TWO_COPIES], np.uint64)[nearest[gaps].astype(int)] ^ MISSING
        words[gaps] ^= (words[gaps] & ~(words[gaps] >> 1) & 0x5555555555555555) * flips[:, None]
    chosen = np.flatnonzero(kept)[np.argsort(ascending[kept])]
    return _Usable(ascending[chosen], rows[chosen], means[chosen] - 1, variances[chosen])


class _Store:
    """Packed rows, which are appended once and then read many times."""

    def __init__(self, width: int, most: int, file: IO[bytes] | None) -> None:
        self._file, self._width, self.count = file, width, 0
        # Rows past a block's last are multiplied too, by zero.
        self._held = aligned_zeros((BLOCK_VARIANTS + (0 if file else most), width), np.uint8)

    def append(self, rows: Bytes) -> None:
        if self._file:
            self._file.write(rows.data)
            self._file.flush()
        else:
            self._held[self.count : self.count + len(rows)] = rows
        self.count += len(rows)

    def block(self, variants: Ints) -> Bytes:
        runs = np.split(variants, np.flatnonzero(np.diff(variants) > 1) + 1)
        if not self._file and len(runs) == 1:
            return self._held[variants[0] : variants[0] + BLOCK_VARIANTS]
        rows, done = aligned_empty((BLOCK_VARIANTS, self._width), np.uint8), 0
        for run in runs:
            target, done = rows[done : done + len(run)], done + len(run)
            if not self._file:
                target[:] = self._held[run]
            elif os.preadv(self._file.fileno(), [target.data], int(run[0]) * self._width) < target.nbytes:
                raise InputError("the temporary file of the score's genotypes was cut short")
        return rows


@dataclass(frozen=True)
class CallReader:
    """It reads the calls of `samples`, in that order, at the variants that a score can use."""

    source: Source
    samples: Ints
    least_maf: float
    threads: int
    pool: ThreadPoolExecutor

    @property
    def _width(self) -> int:
        return padded(len(self.samples), PEOPLE_MULTIPLE) // 4

    def _read(self, locators: Ints) -> Iterator[tuple[range, _Usable]]:
        counter = Counter(np.arange(len(self.samples)), 4 * self._width)
        step = max(_READ_CALLS // len(self.source.samples), 64)
        spans = [range(first, min(first + step, len(locators))) for first in range(0, len(locators), step)]

        def read(span: range) -> _Usable:
            return _usable(self.source, self.samples, counter, locators[span], self.least_maf)

        with shared_map(self.threads) as in_order:
            yield from zip(spans, in_order(read, spans), strict=True)

    def _thinned(self, candidates: Candidates, most: int) -> Candidates:
        """So many, evenly spaced, that a little under `most` will prove usable."""
        if len(candidates.locators) <= most:
            return candidates
        trial = candidates.thinned(_TRIAL_VARIANTS).locators
        usable = sum(len(found.places) for _, found in self._read(trial))
        return candidates.thinned(int(most * len(trial) / (usable + 3 * usable**0.5 + 1)))

    def calls(
        self, candidates: Candidates, most: int, scratch: Path, stack: ExitStack, quiet: bool
    ) -> tuple[ModelCalls, dict[str, int]]:
        """The calls at `most` variants or fewer, and the chromosome among them of each canonical name.

        Calls that do not fit in memory go to a file in `scratch` that has no name, and ends with the `stack`.
        """
        candidates, file = self._thinned(candidates, most), None
        most = min(len(candidates.locators), most)
        if (size := most * self._width) > min(_MOST_HELD_BYTES, allowed_memory() / 4):
            scratch.mkdir(parents=True, exist_ok=True)
            log.info(f"The score's genotypes are streamed from up to {format_bytes(size)} in {scratch}")
            file = stack.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        store, kept = _Store(self._width, most, file), [(np.empty(0, np.int64), np.empty(0), np.empty(0))]
        with Progress(len(candidates.locators), "variants read for the score", quiet) as progress:
            for span, found in self._read(candidates.locators):
                own = slice(most - store.count)
                chromosomes: Any = candidates.chromosomes[span.start + found.places[own]]
                kept.append((chromosomes, found.means[own].astype(float), found.variances[own].astype(float)))
                store.append(found.rows[own])
                progress.advance(len(span))
        chromosomes, means, variances = map(np.concatenate, zip(*kept, strict=True))
        used, chromosomes = np.unique(chromosomes, return_inverse=True)
        places = dict(zip(used.tolist(), range(len(used)), strict=True))
        numbers = {name: places[number] for name, number in candidates.numbers.items() if number in places}
        calls = ModelCalls(
            len(self.samples), chromosomes, means, variances, store.block, self.threads, self.pool.map
        )
        return calls, numbers
