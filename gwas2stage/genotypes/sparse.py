"""Dosages as lists of carriers. Most imputed variants are rare, so later work follows their few carriers."""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Floats, Ints
from gwas2stage.compiled.jit import kernel
from gwas2stage.compiled.vectors import I8, I64, Emitter, Value, at, emitted, lowest_bit
from gwas2stage.genotypes.coding import Singles
from gwas2stage.genotypes.packed.layout import aligned_empty
from gwas2stage.genotypes.source import DosageBlock
from gwas2stage.lazy import lazy

_COMPARED_BYTES = 64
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


@emitted
def _differing(e: Emitter, address: Value, pattern: Value) -> Value:
    """A bit for each of the bytes at the address that differs from a repeated word."""
    kind = ir.VectorType(I8, _COMPARED_BYTES)
    repeated = e.bitcast(e.spread(pattern, _COMPARED_BYTES // 8), kind)
    return e.bitcast(e.icmp_unsigned("!=", e.read(kind, address), repeated), I64)


@kernel()
def _list_differing(words: Ints, candidates: Ints, samples: Ints, found: Ints, result: Ints) -> None:
    """List the words, of 2 or 4 bytes, that differ from the commonest of the three candidates.

    `result` receives that candidate's index, and the count. The words are zero-extended in `found`.
    """
    best, most, width, count = 0, -1, words.itemsize, 0
    for index in range(3):
        votes = 0
        for voter in range(_VOTERS):
            votes += words[voter * len(words) // _VOTERS] == candidates[index]
        best, most = (index, votes) if votes > most else (best, most)
    common, group = np.int64(candidates[best]), _COMPARED_BYTES // width
    pattern = common * (0x0001000100010001 if width == 2 else 0x0000000100000001)
    whole = len(words) // group * group
    for first in range(0, whole, group):
        flags = _differing(at(words, first), pattern)
        flags |= flags >> 1
        flags = flags & 0x5555555555555555 if width == 2 else (flags | flags >> 2) & 0x1111111111111111
        while flags:
            sample, place = np.uint64(first + (lowest_bit(flags) >> width // 2)), np.uint64(count)
            samples[place], found[place] = sample, words[sample]
            flags, count = flags & flags - 1, count + 1
    for last in range(whole, len(words)):
        if words[last] != common:
            samples[count], found[count], count = last, words[last], count + 1
    result[0], result[1] = best, count


class Lister:
    """A lister builds a block one variant at a time, in any order, while each is still in the cache."""

    def __init__(self, variants: int, samples: int, steps_per_allele: int) -> None:
        # Only the pages that are used take memory.
        people, steps = (aligned_empty((variants * samples,), kind) for kind in (np.int32, np.float32))
        starts, ends = np.zeros((2, variants), np.int64)
        self._lists = Lists(starts, ends, people, steps, np.zeros(variants), steps_per_allele)
        self._genotypes = np.arange(3, dtype=np.float32) * steps_per_allele
        self._samples, self._result = samples, np.empty(2, np.int64)
        self._end = 0

    def add_words(self, variant: int, words: Ints, genotypes: Ints) -> Singles:
        """List a variant by the file's own words, of which `genotypes` are those for 0, 1 and 2 alleles.

        It gives the carriers' steps. These still hold the words, for the caller to decode.
        """
        lists, start = self._lists, self._end
        _list_differing(
            words, genotypes, lists.samples[start:], lists.steps[start:].view(np.uint32), self._result
        )
        lists.common[variant], count = self._result.tolist()
        lists.starts[variant], lists.ends[variant] = start, (end := start + count)
        self._end = end
        return lists.steps[start:end]

    def add(self, variant: int, steps: Singles) -> None:
        """List a variant by every sample's steps."""
        self.add_words(variant, steps.view(np.uint32), self._genotypes.view(np.uint32))

    def all_steps(self) -> Singles:
        """Those of every carrier so far."""
        return self._lists.steps[: self._end]

    def withdraw(self, variant: int) -> None:
        """Forget the variant that was added last."""
        self._end = int(self._lists.starts[variant])

    def block(self, haploid: Bytes | None = None) -> SparseBlock:
        return SparseBlock(self._lists, self._samples, haploid)
