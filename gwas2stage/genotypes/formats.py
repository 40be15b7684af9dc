"""The genotype options to one source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bytes, Ints, to_arrow, to_numpy
from gwas2stage.errors import InputError, UsageError
from gwas2stage.genome import Genome
from gwas2stage.genotypes.bed import BedSource
from gwas2stage.genotypes.source import Block, DosageBlock, PackedBlock, Source, gather_flags
from gwas2stage.options.genotypes import GenotypeOptions, Region
from gwas2stage.samples.ids import UNKNOWN_SEX, SampleIds

MAX_FILES = 2048
_FILE_SHIFT = 52  # A joined locator holds the file's number above the file's own locator.


def _shared_samples(sources: Sequence[Source]) -> SampleIds:
    first = sources[0].samples
    sex = first.sex
    for other in (source.samples for source in sources[1:]):
        if not other.individual.equals(first.individual) or (
            other.family != first.family and len(first.individual.unique()) < len(first)
        ):
            raise InputError(
                f"{other.source} and {first.source} do not list the same samples in the same order:"
                " run them separately, or align them with plink2 --keep and --indiv-sort"
            )
        known = other.sex != UNKNOWN_SEX
        if (differ := np.flatnonzero(known & (sex != UNKNOWN_SEX) & (sex != other.sex))).size:
            sample = first.individual[differ[0]].as_py()
            raise InputError(f"{other.source}: the sex of sample {sample!r} differs from an earlier file's")
        sex = np.where(known, other.sex, sex)
    return replace(first, sex=sex)


class _Joined(Source):
    """Files of the same samples, one after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.samples = _shared_samples(sources)
        self.files = [path for source in sources for path in source.files]
        self.has_dosages = any(source.has_dosages for source in sources)
        self.has_packed = all(source.has_packed for source in sources)
        if len({source.files[0].resolve() for source in sources}) < len(sources):
            raise InputError("the same genotype file is given twice")

    def use_genome(self, genome: Genome) -> None:
        for source in self._sources:
            source.use_genome(genome)
        self.genome, self.samples = genome, _shared_samples(self._sources)

    def indexed_chromosomes(self) -> list[str]:
        return [name for source in self._sources for name in source.indexed_chromosomes()]

    def sex_by_ploidy(self) -> Ints:
        found = (source.sex_by_ploidy() for source in self._sources)
        return next(filter(np.any, found), super().sex_by_ploidy())

    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        for number, source in enumerate(self._sources):
            for table in source.variants(regions):
                locators = to_arrow(to_numpy(table["locator"]) + (number << _FILE_SHIFT))
                yield table.set_column(table.column_names.index("locator"), "locator", locators)

    def split(self, parts: int) -> list[list[Region]] | None:
        sizes = [source.files[0].stat().st_size for source in self._sources]
        shares: list[list[Region]] = [[] for _ in range(parts)]
        seen: set[str] = set()
        for source, size, end in zip(self._sources, sizes, accumulate(sizes), strict=True):
            pieces = source.split(parts)
            names = {self.genome.canonical(region.chromosome) for piece in pieces or [] for region in piece}
            if pieces is None or names & seen:  # A region would reach into another file of its chromosome.
                return None
            seen |= names
            for index, piece in enumerate(pieces):
                shares[((end - size) * parts + size * index) // sum(sizes)] += piece
        return shares

    def _by_file(self, locators: Ints) -> Iterator[tuple[Source, Ints]]:
        for part in np.split(locators, np.flatnonzero(np.diff(locators >> _FILE_SHIFT)) + 1):
            yield self._sources[part[0] >> _FILE_SHIFT], part & (1 << _FILE_SHIFT) - 1

    def read(self, locators: Ints) -> Block:
        if not self.has_packed:
            return self.read_dosages(locators)
        blocks = [source.read(part) for source, part in self._by_file(locators)]
        rows = [block.rows for block in blocks if isinstance(block, PackedBlock)]
        if len(blocks) == 1:
            return blocks[0]
        return PackedBlock(np.concatenate(rows), len(self.samples), _joined_flags(blocks))

    def read_dosages(self, locators: Ints) -> DosageBlock:
        blocks = [source.read_dosages(part) for source, part in self._by_file(locators)]
        if len(blocks) == 1:
            return blocks[0]
        return DosageBlock(np.concatenate([block.values for block in blocks]), _joined_flags(blocks))


def _joined_flags(blocks: Sequence[Block]) -> Bytes | None:
    edges = [0, *accumulate(map(len, blocks))]
    pieces = [(slice(*ends), block.haploid) for ends, block in zip(pairwise(edges), blocks, strict=True)]
    return gather_flags(pieces, edges[-1])


def _genome(options: GenotypeOptions, sources: Sequence[Source]) -> Genome:
    chr_set, origin = options.chr_set, "--chr-set"
    for source in sources:
        if source.stated_chr_set and chr_set not in (None, source.stated_chr_set):
            raise InputError(
                f"the ##chrSet line of {source.files[0]} means --chr-set {source.stated_chr_set},"
                f" but {origin} gives {chr_set}"
            )
        if chr_set is None:
            chr_set, origin = source.stated_chr_set, str(source.files[0])
    genome = Genome(chr_set, options.split_par)
    if genome.split_par and not genome.is_human:
        raise UsageError(f"--split-par is for human genomes, and {origin} gives {genome.autosomes} autosomes")
    return genome


def _openers(options: GenotypeOptions, threads: int) -> list[Callable[[], Source]]:
    if options.pfile:
        from gwas2stage.genotypes.pgen.source import PgenSource

        return [partial(PgenSource, prefix) for prefix in options.pfile]
    if options.bgen:
        from gwas2stage.genotypes.bgen.source import BgenSource

        return [partial(BgenSource, path, options.sample, options.bgen_ref) for path in options.bgen]
    if options.vcf:
        from gwas2stage.genotypes.vcf.source import VcfSource

        return [partial(VcfSource, path, threads) for path in options.vcf]
    return [partial(BedSource, prefix) for prefix in options.bfile]


@contextmanager
def open_genotypes(options: GenotypeOptions, threads: int = 1) -> Iterator[Source]:
    openers = _openers(options, threads)
    if len(openers) > MAX_FILES:
        raise InputError(f"{len(openers):,} genotype files are past the limit of {MAX_FILES:,}")
    with ExitStack() as stack:
        sources = [stack.enter_context(closing(opener())) for opener in openers]
        source = sources[0] if len(sources) == 1 else _Joined(sources)
        source.use_genome(_genome(options, sources))
        yield source
