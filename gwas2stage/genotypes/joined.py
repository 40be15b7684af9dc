"""Sources that are made of others: one with its samples in another order, and several as one study."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, compress, pairwise

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Bytes, Ints, evenly_spaced, to_arrow, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.genome import Genome
from gwas2stage.genotypes.source import (
    Block,
    DosageBlock,
    PackedBlock,
    Source,
    Stretch,
    gather_flags,
    pack_flags,
    unpack_flags,
)
from gwas2stage.genotypes.sparse import SparseBlock
from gwas2stage.options.genotypes import Region
from gwas2stage.progress import log
from gwas2stage.samples.ids import UNKNOWN_SEX, SampleIds
from gwas2stage.samples.matching import match_samples
from gwas2stage.threads import lazy

_FILE_SHIFT = 52  # A joined locator holds the file's number above the file's own locator.
_NAMING_VARIANTS = 256  # They say which chromosomes a file holds.
# Missing calls shrink beta by about their share times `covariate_r2`, which is small on an autosome.
_MOST_LACKING = 0.2


def _picked(values: np.ndarray, order: Ints | None, absent: float) -> np.ndarray:
    """The values in `order` along their last axis, where -1 stands for an absent sample."""
    if order is None:
        return values
    picked = values.take(order, axis=-1)
    picked[..., np.flatnonzero(order < 0)] = absent
    return picked


def _rearranged(block: Block, order: Ints | None) -> Block:
    """The block with the samples at `order`. Those at -1 have missing calls."""
    if order is None:
        return block
    haploid = block.haploid
    if haploid is not None:
        haploid = pack_flags(_picked(unpack_flags(haploid, 8 * haploid.shape[1]), order, False))
    if not isinstance(block, PackedBlock):
        return DosageBlock(_picked(block.unpacked().values, order, np.nan), haploid)
    from gwas2stage.genotypes.packed.layout import Rows
    from gwas2stage.genotypes.packed.transpose import gather  # Most runs compile nothing for it.

    rows = gather(Rows.of(block.rows), np.maximum(order, 0), block.samples)[:, : -(-len(order) // 4)]
    found = PackedBlock(np.ascontiguousarray(rows), len(order))
    return replace(found.only(pack_flags(order[None] >= 0)) if order.min() < 0 else found, haploid=haploid)


def _joined_flags(blocks: Sequence[Block]) -> Bytes | None:
    edges = [0, *accumulate(map(len, blocks))]
    pieces = [(slice(*ends), block.haploid) for ends, block in zip(pairwise(edges), blocks, strict=True)]
    return gather_flags(pieces, edges[-1])


def _in_file(table: pa.Table, number: int) -> pa.Table:
    locators = to_arrow(to_numpy(table["locator"]) + (number << _FILE_SHIFT))
    return table.set_column(table.column_names.index("locator"), "locator", locators)


def _order(samples: SampleIds, own: SampleIds) -> Ints | None:
    """Where each of `samples` is among a file's `own`, or None if they are the same."""
    order = match_samples(samples, own)
    return None if np.array_equal(order, np.arange(len(own))) else order


def _with_others(samples: SampleIds, other: SampleIds) -> SampleIds:
    """The samples, and then those that only the other file has."""
    new = other.take(np.setdiff1d(np.arange(len(other)), match_samples(samples, other)))
    if not len(new):
        return samples

    def both(mine: pa.Array | None, theirs: pa.Array | None) -> pa.Array | None:
        return None if mine is None or theirs is None else pa.concat_arrays([mine, theirs])

    columns = both(samples.family, new.family), both(samples.individual, new.individual)
    return SampleIds(
        samples.source, *columns, np.append(samples.sex, new.sex), both(samples.phenotype, new.phenotype)
    )


class Joined(Source):
    """Filesets follow one another as one study. Its samples are those of the filesets that have autosomes.

    A sample that a fileset lacks has missing calls there.
    """

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.files = [path for source in sources for path in source.files]
        self.has_dosages = any(source.has_dosages for source in sources)
        self.has_packed = all(source.has_packed for source in sources)
        self.record_count = sum(source.record_count or 0 for source in sources) or None
        self._sizes = [source.files[0].stat().st_size for source in sources]
        self._orders: list[Ints | None] = []
        if len({source.files[0].resolve() for source in sources}) < len(sources):
            raise InputError("the same genotype file is given twice")

    @lazy
    def _spellings(self) -> list[set[str]]:
        """Of each fileset's chromosomes."""
        spreads = (source.spread(_NAMING_VARIANTS) for source in self._sources)
        return [set(spread["chromosome"].unique().to_pylist()) for spread in spreads]

    def _all_samples(self) -> SampleIds:
        lists = [source.samples for source in self._sources]
        if all(len(ids) == len(lists[0]) and (match_samples(lists[0], ids) >= 0).all() for ids in lists):
            return lists[0]
        autosomal = (any(map(self.genome.is_autosome, names)) for names in self._spellings)
        chosen = list(compress(lists, autosomal)) or lists
        return reduce(_with_others, chosen)

    def use_genome(self, genome: Genome) -> None:
        self.genome = genome
        for source in self._sources:
            source.use_genome(genome)
        samples = self._all_samples()
        self._orders, sex = [_order(samples, source.samples) for source in self._sources], samples.sex
        for source, order in zip(self._sources, self._orders, strict=True):
            own = _picked(source.samples.sex, order, UNKNOWN_SEX)
            if (differ := np.flatnonzero((own != UNKNOWN_SEX) & (sex != UNKNOWN_SEX) & (sex != own))).size:
                sample = samples.individual[differ[0]].as_py()
                raise InputError(
                    f"{source.samples.source}: the sex of sample {sample!r} differs from another file's"
                )
            sex = np.where(own != UNKNOWN_SEX, own, sex)
            if order is not None and (shared := int((order >= 0).sum())) < max(
                len(order), len(source.samples)
            ):
                log.info(
                    f"{source.samples.source} lacks {len(order) - shared:,} of the study's samples, and has"
                    f" {len(source.samples) - shared:,} that are left out for having no autosomes"
                )
        self.samples = replace(samples, sex=sex)
        self.has_lists = all(source.has_lists for source in self._sources) and all(
            order is None for order in self._orders
        )

    def _absent(self, number: int) -> Bools:
        order = self._orders[number]
        return np.zeros(len(self.samples), bool) if order is None else order < 0

    def lacking(self, chromosome: str) -> Bools:
        absent = list(map(self._absent, range(len(self._sources))))
        if np.any(absent):
            absent = list(
                compress(absent, (chromosome in map(self.genome.canonical, n) for n in self._spellings))
            )
        return np.all(absent, axis=0) if absent else super().lacking(chromosome)

    def refuse_lacking(self, samples: Ints) -> None:
        for number, source in enumerate(self._sources):
            absent = self._absent(number)[samples]
            if absent.mean() > _MOST_LACKING and any(map(self.genome.is_autosome, self._spellings[number])):
                raise InputError(
                    f"{source.samples.source} lacks {absent.sum():,} of the {len(absent):,} analysed"
                    " samples, too many to count as missing calls: scan it alone, or --keep its samples"
                )

    def indexed_chromosomes(self) -> list[str]:
        return [name for source in self._sources for name in source.indexed_chromosomes()]

    def sex_by_ploidy(self) -> Ints:
        pairs = zip(self._sources, self._orders, strict=True)
        found = (_picked(source.sex_by_ploidy(), order, UNKNOWN_SEX) for source, order in pairs)
        return next(filter(np.any, found), super().sex_by_ploidy())

    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        for number, source in enumerate(self._sources):
            yield from (_in_file(table, number) for table in source.variants(regions))

    def numbered(self, numbers: Ints) -> Iterator[pa.Table]:
        edges = [0, *accumulate(source.record_count or 0 for source in self._sources)]
        for number, (source, ends) in enumerate(zip(self._sources, pairwise(edges), strict=True)):
            if len(own := numbers[slice(*np.searchsorted(numbers, ends))] - ends[0]):
                yield from (_in_file(table, number) for table in source.numbered(own))

    def spread(self, count: int) -> pa.Table:
        if self.record_count:
            return super().spread(count)
        shares = (-(-count * size // sum(self._sizes)) for size in self._sizes)
        spreads = (source.spread(share) for source, share in zip(self._sources, shares, strict=True))
        found = pa.concat_tables(_in_file(table, number) for number, table in enumerate(spreads))
        return found.take(to_arrow(evenly_spaced(len(found), count)))

    def split(self, parts: int) -> list[list[Region]] | None:
        shares: list[list[Region]] = [[] for _ in range(parts)]
        seen: set[str] = set()
        for source, size, end in zip(self._sources, self._sizes, accumulate(self._sizes), strict=True):
            pieces = source.split(parts)
            names = {self.genome.canonical(region.chromosome) for piece in pieces or [] for region in piece}
            if pieces is None or names & seen:  # A region would reach into another file of its chromosome.
                return None
            seen |= names
            for index, piece in enumerate(pieces):
                shares[((end - size) * parts + size * index) // sum(self._sizes)] += piece
        return shares

    def claim(self, regions: Sequence[Region]) -> None:
        for source in self._sources:
            source.claim(regions)

    def coverage(self) -> list[Stretch]:
        # Files in different folders may have one name.
        return super().coverage() + [
            stretch._replace(of=f"genotype file {number}")
            for number, source in enumerate(self._sources, 1)
            for stretch in source.coverage()
        ]

    def _blocks(self, locators: Ints) -> list[Block]:
        blocks = []
        for part in np.split(locators, np.flatnonzero(np.diff(locators >> _FILE_SHIFT)) + 1):
            number, own = part[0] >> _FILE_SHIFT, part & (1 << _FILE_SHIFT) - 1
            blocks.append(_rearranged(self._sources[number].read(own), self._orders[number]))
        return blocks

    def read(self, locators: Ints) -> Block:
        blocks = self._blocks(locators)
        if len(blocks) == 1:
            return (
                blocks[0]
                if self.has_packed or not isinstance(blocks[0], PackedBlock)
                else blocks[0].unpacked()
            )
        if self.has_packed:
            rows = [block.rows for block in blocks if isinstance(block, PackedBlock)]
            return PackedBlock(np.concatenate(rows), len(self.samples), _joined_flags(blocks))
        if self.has_lists:
            lists = [block.lists for block in blocks if isinstance(block, SparseBlock) and block.lists]
            return SparseBlock.joined(lists, len(self.samples), _joined_flags(blocks))
        return DosageBlock(
            np.concatenate([block.unpacked().values for block in blocks]), _joined_flags(blocks)
        )


class Arranged(Source):
    """A source's samples are described anew and, with an `order`, are those alone."""

    def __init__(self, source: Source, samples: SampleIds, order: Ints | None) -> None:
        self._source, self._order = source, order
        self.samples = samples if order is None else samples.take(order)
        self.files, self.has_dosages, self.has_packed = source.files, source.has_dosages, source.has_packed
        self.genome, self.record_count = source.genome, source.record_count
        self.has_lists = source.has_lists and order is None

    def indexed_chromosomes(self) -> list[str]:
        return self._source.indexed_chromosomes()

    def sex_by_ploidy(self) -> Ints:
        return _picked(self._source.sex_by_ploidy(), self._order, UNKNOWN_SEX)

    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        return self._source.variants(regions)

    def numbered(self, numbers: Ints) -> Iterator[pa.Table]:
        return self._source.numbered(numbers)

    def spread(self, count: int) -> pa.Table:
        return self._source.spread(count)

    def split(self, parts: int) -> list[list[Region]] | None:
        return self._source.split(parts)

    def claim(self, regions: Sequence[Region]) -> None:
        self._source.claim(regions)

    def cover(self, stretch: Stretch) -> None:
        self._source.cover(stretch)

    def read(self, locators: Ints) -> Block:
        return _rearranged(self._source.read(locators), self._order)
