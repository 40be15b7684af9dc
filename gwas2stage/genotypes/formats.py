"""The genotype options to one source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from gwas2stage.errors import InputError, UsageError
from gwas2stage.genome import Genome
from gwas2stage.genotypes.bed import BedSource
from gwas2stage.genotypes.joined import Joined
from gwas2stage.genotypes.source import Source
from gwas2stage.options.genotypes import GenotypeOptions

MAX_FILES = 2048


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
        source = sources[0] if len(sources) == 1 else Joined(sources)
        source.use_genome(_genome(options, sources))
        yield source
