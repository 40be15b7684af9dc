"""Dosages as lists of carriers. Most imputed variants are rare, so later work follows their few carriers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Floats, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I16, I32, I64, Emitter, Value, at, bit_count, emitted
from gwas2stage.genotypes.coding import Singles
from gwas2stage.genotypes.packed.layout import aligned_empty
from gwas2stage.genotypes.source import DosageBlock
from gwas2stage.threads import lazy

_GROUP = 64  # Samples that are compared at once.
# For each byte, the places of its set bits come first.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)
_VOTERS = 16  # So many samples choose a variant's common genotype.


@dataclass(frozen=True)
class Lists:
    """Variant v's carriers are `samples[starts[v]:ends[v]]`, in order. Everyone else has `common[v]`."""

    starts: Ints
    ends: Ints
    samples: Ints  # int32
    steps: Singles  # The carriers' dosages times `steps_per_allele`, and NaN where they are missing.
    common: Floats  # 0, 1 or 2
    steps_per_allele: int


class SparseBlock(DosageBlock):
    """Its `values` are built only on demand. Since they may be changed, they then replace its lists."""

    def __init__(self, lists: Lists, samples: int, haploid: Bytes | None = None) -> None:
        self._lists, self._samples, self.haploid = lists, samples, haploid

    def __len__(self) -> int:
        return len(self._lists.common)

    @property
    def lists(self) -> Lists | None:
        return None if "values" in vars(self) else self._lists

    @staticmethod
    def joined(parts: Sequence[Lists], samples: int, haploid: Bytes | None) -> "SparseBlock":
        """One block with the variants of several, which have the same steps per allele."""
        sizes = [int(part.ends.max(initial=0)) for part in parts]
        pieces = [
            (part.starts + before, part.ends + before, part.samples[:size], part.steps[:size], part.common)
            for part, size, before in zip(parts, sizes, accumulate(sizes, initial=0), strict=False)
        ]
        starts, ends, people, steps, common = map(np.concatenate, zip(*pieces, strict=True))
        return SparseBlock(
            Lists(starts, ends, people, steps, common, parts[0].steps_per_allele), samples, haploid
        )

    @lazy
    def values(self) -> Floats:
        lists, values = self._lists, np.empty((len(self), self._samples))
        _expand(
            lists.starts, lists.ends, lists.samples, lists.steps, lists.common, lists.steps_per_allele, values
        )
        return values


@kernel()
def _expand(
    starts: Ints, ends: Ints, samples: Ints, steps: Singles, common: Floats, unit: int, out: Floats
) -> None:
    for variant in range(len(out)):
        for sample in range(out.shape[1]):
            out[variant, sample] = common[variant]
        for entry in range(starts[variant], ends[variant]):
            out[variant, np.uint32(samples[entry])] = np.float64(steps[np.uint64(entry)]) / unit


def _differing(kind: ir.IntType, e: Emitter, address: Value, common: Value) -> Value:
    """A bit for each of a group of words that differs from the common one."""
    words = e.read(ir.VectorType(kind, _GROUP), address)
    return e.bitcast(e.icmp_unsigned("!=", words, e.spread(e.trunc(common, kind), _GROUP)), I64)


_differing_halves = emitted(lambda e, address, common: _differing(I16, e, address, common))
_differing_words = emitted(lambda e, address, common: _differing(I32, e, address, common))


@emitted
def _write_eight(e: Emitter, places: Value, first: Value, out: Value) -> None:
    e.write(e.add(e.read(ir.VectorType(I32, 8), places), e.spread(e.trunc(first, I32), 8)), out)


@inline
def list_differing(words: Ints, candidates: Ints, samples: Ints) -> tuple[int, int]:
    """List the words, of 2 or 4 bytes, that differ from the commonest of the three candidates.

    It returns that candidate's index, and the count.
    """
    best, most, count = 0, -1, 0
    for index in range(3):
        votes = 0
        for voter in range(_VOTERS):
            votes += words[voter * len(words) // _VOTERS] == candidates[index]
        best, most = (index, votes) if votes > most else (best, most)
    common, whole = np.int64(candidates[best]), len(words) // _GROUP * _GROUP
    for first in range(0, whole, _GROUP):
        address = at(words, first)
        flags = (
            _differing_halves(address, common) if words.itemsize == 2 else _differing_words(address, common)
        )
        if flags:
            # Eight places are written whatever their count, since a branch on it could not be foreseen.
            for bit in range(0, _GROUP, 8):
                _write_eight(at(_SET_BITS, flags >> bit & 255), first + bit, at(samples, count))
                count += bit_count(flags >> bit & 255)
    for last in range(whole, len(words)):
        samples[count] = last
        count += words[last] != common
    return best, count


@kernel()
def _list_steps(words: Ints, genotypes: Ints, samples: Ints, found: Ints, result: Ints) -> None:
    result[0], result[1] = _, count = list_differing(words, genotypes, samples)
    for entry in range(count):
        found[entry] = words[np.uint32(samples[entry])]


class Lister:
    """A lister builds a block one variant at a time, in any order, while each is still in the cache."""

    def __init__(self, variants: int, samples: int, steps_per_allele: int) -> None:
        # Only the pages that are used take memory.
        people, steps = (aligned_empty((variants * samples,), kind) for kind in (np.int32, np.float32))
        starts, ends = np.zeros((2, variants), np.int64)
        self._lists = Lists(starts, ends, people, steps, np.zeros(variants), steps_per_allele)
        self._genotypes = (np.arange(3, dtype=np.float32) * steps_per_allele).view(np.uint32)
        self._samples, self._result = samples, np.empty(2, np.int64)
        self._end = 0

    def room(self) -> tuple[Ints, Singles]:
        """Where the next variant's carriers and their steps are to be written, before it is kept."""
        return self._lists.samples[self._end :], self._lists.steps[self._end :]

    def keep(self, variant: int, common: int, carriers: int) -> None:
        lists, start, self._end = self._lists, self._end, self._end + carriers
        lists.starts[variant], lists.ends[variant], lists.common[variant] = start, self._end, common

    def add(self, variant: int, steps: Singles) -> None:
        """List a variant by every sample's steps."""
        samples, found = self.room()
        _list_steps(steps.view(np.uint32), self._genotypes, samples, found.view(np.uint32), self._result)
        self.keep(variant, *self._result.tolist())

    def all_carriers(self) -> tuple[Ints, Singles]:
        """The samples and the steps of every variant so far."""
        return self._lists.samples[: self._end], self._lists.steps[: self._end]

    def block(self, haploid: Bytes | None = None) -> SparseBlock:
        return SparseBlock(self._lists, self._samples, haploid)
