"""The interface that every genotype format has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gwas2stage.arrays import Bools, Bytes, Ints, evenly_spaced, to_arrow
from gwas2stage.genome import HUMAN, Genome
from gwas2stage.options.genotypes import Region
from gwas2stage.samples.ids import UNKNOWN_SEX, SampleIds

VARIANT_SCHEMA = pa.schema(
    {
        "chromosome": pa.string(),
        "base_pair_location": pa.int64(),
        "id": pa.string(),
        "effect_allele": pa.string(),
        "other_allele": pa.string(),
        # What `Source.read` finds the variant by. It rises through the file and stays below 2**52.
        "locator": pa.int64(),
        # True at a multiallelic site that the format's library cannot split. All its calls read as missing.
        "unreadable": pa.bool_(),
    }
)
NO_VARIANTS = pa.Table.from_batches([], VARIANT_SCHEMA)


def variant_table(columns: Sequence[pa.Array], locators: Ints, unreadable: Bools | None = None) -> pa.Table:
    """Variant records, from the first five columns of `VARIANT_SCHEMA` and the other two."""
    flags = np.zeros(len(locators), bool) if unreadable is None else unreadable
    return pa.Table.from_arrays([*columns, to_arrow(locators), to_arrow(flags)], schema=VARIANT_SCHEMA)


DOSAGE_OF_CODE = np.array([2, np.nan, 1, 0])
_DOSAGES_OF_BYTE = DOSAGE_OF_CODE[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
_MISSING_CODES = np.uint8(0x55)
# Each of a byte's eight flags, as both bits of a call.
_CODE_MASKS = ((np.arange(256)[:, None] >> np.arange(8) & 1) @ (3 * 4 ** np.arange(8))).astype("<u2")


def pack_flags(flags: Bools) -> Bytes:
    """A flag for each sample, eight to a byte."""
    return np.packbits(flags, axis=-1, bitorder="little")


def unpack_flags(packed: Bytes, samples: int) -> Bools:
    return np.unpackbits(packed, axis=-1, count=samples, bitorder="little").view(bool)


@dataclass(eq=False)
class DosageBlock:
    """Effect allele dosages from 0 to 2, NaN where missing. A haploid call is 0 or 2."""

    values: NDArray[np.floating[Any]]  # (variants, samples of the file)
    haploid: Bytes | None = None  # `pack_flags` of the calls that the file gives one allele, if any.

    def __len__(self) -> int:
        return len(self.values)

    def take(self, variants: Ints) -> "DosageBlock":
        return DosageBlock(self.values[variants], None if self.haploid is None else self.haploid[variants])

    def unpacked(self) -> "DosageBlock":
        return self

    def only(self, flags: Bytes) -> "DosageBlock":
        """A copy in which all but the flagged calls are missing."""
        return DosageBlock(np.where(unpack_flags(flags, self.values.shape[1]), self.values, np.nan))


@dataclass(frozen=True)
class PackedBlock:
    """Hard calls in BED's two-bit codes: 0 two effect alleles, 1 missing, 2 one, 3 none."""

    rows: Bytes  # (variants, ceil(samples / 4)), C-contiguous. Bits past the last sample mean nothing.
    samples: int
    haploid: Bytes | None = None  # As in `DosageBlock`.

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, variants: Ints) -> "PackedBlock":
        haploid = None if self.haploid is None else self.haploid[variants]
        return PackedBlock(self.rows[variants], self.samples, haploid)

    def unpacked(self) -> DosageBlock:
        counts = _DOSAGES_OF_BYTE.take(self.rows, axis=0)
        return DosageBlock(counts.reshape(len(self), 4 * self.rows.shape[1])[:, : self.samples], self.haploid)

    def only(self, flags: Bytes) -> "PackedBlock":
        """A copy in which all but the flagged calls are missing."""
        masks = _CODE_MASKS.take(flags).view(np.uint8)[:, : self.rows.shape[1]]
        return PackedBlock(self.rows & masks | _MISSING_CODES & ~masks, self.samples)


Block = DosageBlock | PackedBlock


def gather_flags(pieces: Sequence[tuple[Ints | slice, Bytes | None]], variants: int) -> Bytes | None:
    """A block's `haploid`, from that of some of its rows."""
    gathered = None
    for rows, flags in pieces:
        if flags is not None:
            gathered = np.zeros((variants, flags.shape[1]), np.uint8) if gathered is None else gathered
            gathered[rows] = flags
    return gathered


class Stretch(NamedTuple):
    """A shard has covered `first` to `end` of something that runs from `start` to `stop`."""

    of: str  # The bytes of a file, or the run's variants or sets.
    first: int
    end: int
    start: int
    stop: int


class Source(ABC):
    """One genotype file or fileset. Opening it checks all that can be checked without reading genotypes."""

    samples: SampleIds
    files: list[Path]  # All that the results depend on.
    has_dosages: bool  # Results then have `info`.
    has_packed: bool  # `read` gives packed blocks.
    has_lists = False  # `read` gives dosages as lists of carriers.
    genome: Genome = HUMAN
    stated_chr_set: int | None = None  # By the file's own header.
    record_count: int | None = None  # Where `numbered` can find records by their places in the file.
    _covered: tuple[Stretch, ...] = ()

    def use_genome(self, genome: Genome) -> None:
        """Say what the chromosomes' names mean, before any variant is read."""
        self.genome = genome

    def indexed_chromosomes(self) -> list[str]:
        """The names that are known without listing the variants."""
        return []

    def sex_by_ploidy(self) -> Ints:
        """It is unknown throughout unless the file writes males' calls on X as haploid."""
        return np.full(len(self.samples), UNKNOWN_SEX)

    @abstractmethod
    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        """The variant records in file order, as `VARIANT_SCHEMA` tables of a few MB.

        `regions` are a hint for an index, under any spelling of the chromosomes: the caller filters.
        """

    def numbered(self, numbers: Ints) -> Iterator[pa.Table]:
        """The variants of some ascending records below `record_count`, for much less than listing all."""
        raise NotImplementedError

    @abstractmethod
    def read(self, locators: Ints) -> Block:
        """The genotypes at ascending `locators`, in memory that the caller may change. Thread-safe."""

    def read_dosages(self, locators: Ints) -> DosageBlock:
        return self.read(locators).unpacked()

    def spread(self, count: int) -> pa.Table:
        """The records of up to `count` variants, spread through the file. No filter or index changes them."""
        kept, step, seen = NO_VARIANTS, 1, 0
        total = self.record_count
        for table in self.numbered(evenly_spaced(total, count)) if total else self.variants():
            kept = pa.concat_tables([kept, table.take(to_arrow(np.arange(-seen % step, len(table), step)))])
            seen += len(table)
            while len(kept) > 8 * count:
                kept, step = kept.take(to_arrow(np.arange(0, len(kept), 2))), 2 * step
        return kept.take(to_arrow(evenly_spaced(len(kept), count)))

    def lacking(self, chromosome: str) -> Bools:
        """The samples that are in none of the filesets of a chromosome, by its canonical name."""
        return np.zeros(len(self.samples), bool)

    def refuse_lacking(self, samples: Ints) -> None:  # noqa: B027
        """Stop if a fileset lacks too many of these samples for their calls to count as missing."""

    def split(self, parts: int) -> list[list[Region]] | None:
        """Regions of about equal work that cover the file in order, where listing it all would be slow."""
        return None

    def claim(self, regions: Sequence[Region]) -> None:
        """From now on, the records that are listed in these regions of `split` count as covered."""
        raise NotImplementedError

    def cover(self, stretch: Stretch) -> None:
        """Note the share of a shard that is cut by counting, and not by `split`."""
        self._covered += (stretch,)

    def coverage(self) -> list[Stretch]:
        """What this shard has covered, for `merge` to fit together."""
        return list(self._covered)

    def close(self) -> None:  # noqa: B027
        """Release files and worker processes."""
