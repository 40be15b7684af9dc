"""`grm`: the genetic relationship matrix, in as many passes over the genotypes as the memory demands."""

import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gwas2stage.arrays import Floats, Ints, to_numpy
from gwas2stage.commands.grm.options import GRM_GROUPS, GrmOptions
from gwas2stage.commands.grm.sums import BYTES_PER_PAIR, PANEL_ROWS, Band, standardise
from gwas2stage.errors import InputError
from gwas2stage.files import refuse_existing, replacing
from gwas2stage.genotypes.formats import open_genotypes
from gwas2stage.genotypes.selection import VariantSelection
from gwas2stage.genotypes.source import Source
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.options.genotypes import GenotypeOptions, QualityOptions, VariantOptions
from gwas2stage.options.run import CommonOptions
from gwas2stage.options.tables import SampleOptions
from gwas2stage.progress import Progress, log, messages
from gwas2stage.resources import allowed_cpus, allowed_memory, format_bytes, thread_limit
from gwas2stage.samples.ids import SampleIds
from gwas2stage.samples.lists import select_samples
from gwas2stage.samples.matching import refuse_duplicates
from gwas2stage.text.lines import shown
from gwas2stage.text.tables import listing

_BLOCK_CALLS, _BLOCK_VARIANTS = 2**24, 1024
_MOST_BAND_BYTES = 4e9


@dataclass(frozen=True)
class GrmFiles:
    """These are GCTA's files PREFIX.grm.*, which appear whole or not at all."""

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


def _autosomal_locators(source: Source, selection: VariantSelection, not_chr: Sequence[str]) -> Ints:
    genome, left_out = source.genome, source.genome.expand(not_chr)
    parts, seen, others = [np.empty(0, np.int64)], set[str](), 0
    for table in selection.variants(source):
        names, codes = genome.classify(table)
        used = np.array([genome.is_autosome(name) and name not in left_out for name in names])
        parts.append(to_numpy(table["locator"])[used[codes]])
        seen.update(names)
        others += int((~used[codes]).sum())
    if left_out and not left_out & seen:
        log.warning("--not-chr leaves out nothing: no variant is on those chromosomes")
    if unused := sorted(name for name in seen if name in left_out or not genome.is_autosome(name)):
        log.info(f"Left out {others:,} variants, on chromosomes {listing(unused)}")
    if not len(locators := np.concatenate(parts)):
        raise InputError("no variant on an autosome passes the filters")
    return locators


def _band_edges(count: int) -> list[int]:
    """Bands of the lower triangle with about equal areas, each of which fits in memory."""
    room = min(allowed_memory() / 3, _MOST_BAND_BYTES)
    bands = math.ceil(BYTES_PER_PAIR * count * (count + PANEL_ROWS) / 2 / room)
    return sorted({round(count * math.sqrt(band / bands)) for band in range(bands + 1)})


def _rows(
    source: Source, samples: Ints, locators: Ints, filters: QualityOptions, quiet: bool
) -> Iterator[tuple[Floats, Ints]]:
    edges = _band_edges(len(samples))
    size = min(max(_BLOCK_CALLS // len(source.samples), 16), _BLOCK_VARIANTS)
    passes = len(edges) - 1
    with Progress(
        passes * len(locators), f"variants in {passes} passes" if passes > 1 else "variants", quiet
    ) as bar:
        for first, end in pairwise(edges):
            band = Band(first, end)
            for start in range(0, len(locators), size):
                block = source.read_dosages(locators[start : start + size])
                band.add(standardise(block, samples, filters))
                bar.advance(len(block))
            if not band.variants:
                raise InputError("no variant has both alleles and passes --maf and --geno in these samples")
            for sample, (values, counts) in zip(samples[first:end], band.rows(), strict=True):
                if not counts[-1]:
                    name = shown(source.samples.individual[sample].as_py())
                    raise InputError(f"sample {name} has no call at any of the variants used: --remove it")
                yield values, counts
    log.info(f"{band.variants:,} of {len(locators):,} autosomal variants pass --maf and --geno")


def _check_disk(files: GrmFiles, count: int) -> None:
    folder = next(parent for parent in files.paths[0].resolve().parents if parent.exists())
    needed, free = 4 * count * (count + 1), shutil.disk_usage(folder).free
    if files.cutoff is None and needed > free:
        raise InputError(
            f"a dense matrix of {count:,} samples takes {format_bytes(needed)}, and {folder} has "
            f"{format_bytes(free)} free: use --sparse 0.05"
        )


def grm(**keywords: Any) -> Path:
    """Write a genetic relationship matrix, and give the path to pass as `grm` to a scan.

    The keywords are the command's options: `grm(bfile="cohort", sparse=0.05, out="kinship")`.
    """
    refuse_unknown(keywords, *GRM_GROUPS)
    options, common = GrmOptions.among(keywords), CommonOptions.among(keywords)
    genotypes, threads = GenotypeOptions.among(keywords), common.threads or allowed_cpus()
    files = GrmFiles(options.out, options.sparse)
    files.check_replaceable(common.overwrite)
    with messages(common.quiet), thread_limit(threads, threads), open_genotypes(genotypes, threads) as source:
        samples = np.flatnonzero(select_samples(source.samples, SampleOptions.among(keywords)))
        refuse_duplicates(ids := source.samples.take(samples))
        _check_disk(files, len(samples))
        locators = _autosomal_locators(
            source, VariantSelection.read(VariantOptions.among(keywords)), options.not_chr
        )
        filters = QualityOptions(maf=options.maf, geno=options.geno)
        pairs = files.write(ids, _rows(source, samples, locators, filters, common.quiet))
        log.info(f"Wrote {files.paths[0]}: {len(samples):,} samples and {pairs:,} pairs")
        if files.cutoff is not None and pairs > 100 * len(samples):
            log.warning("over 100 pairs a sample pass --sparse: use more variants, or a higher cutoff")
    return files.paths[0]
