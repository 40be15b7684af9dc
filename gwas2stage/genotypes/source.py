"""The interface that every genotype format has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.options.study import Region
from gwas2stage.samples.ids import SampleIds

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

DOSAGE_OF_CODE = np.array([2, np.nan, 1, 0])
_DOSAGES_OF_BYTE = DOSAGE_OF_CODE[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]


@dataclass(frozen=True)
class DosageBlock:
    """Effect allele dosages from 0 to 2, NaN where missing. A haploid call is 0 or 2."""

    values: NDArray[np.floating[Any]]  # (variants, samples of the file)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, variants: Ints) -> "DosageBlock":
        return DosageBlock(self.values[variants])

    def unpacked(self) -> "DosageBlock":
        return self


@dataclass(frozen=True)
class PackedBlock:
    """Hard calls in BED's two-bit codes: 0 two effect alleles, 1 missing, 2 one, 3 none."""

    rows: Bytes  # (variants, ceil(samples / 4)), C-contiguous. Bits past the last sample mean nothing.
    samples: int

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, variants: Ints) -> "PackedBlock":
        return PackedBlock(self.rows[variants], self.samples)

    def unpacked(self) -> DosageBlock:
        counts = _DOSAGES_OF_BYTE.take(self.rows, axis=0)
        return DosageBlock(counts.reshape(len(self), 4 * self.rows.shape[1])[:, : self.samples])


Block = DosageBlock | PackedBlock


class Source(ABC):
    """One genotype file or fileset. Opening it checks all that can be checked without reading genotypes."""

    samples: SampleIds
    files: list[Path]  # All that the results depend on.
    has_dosages: bool  # Results then have `info`.
    has_packed: bool  # `read` gives packed blocks.

    @abstractmethod
    def variants(self, regions: Sequence[Region] | None = None) -> Iterator[pa.Table]:
        """The variant records in file order, as `VARIANT_SCHEMA` tables of a few MB.

        `regions` are a hint for an index, under any spelling of the chromosomes: the caller filters.
        """

    @abstractmethod
    def read(self, locators: Ints) -> Block:
        """The genotypes at ascending `locators`, in memory that the caller may change. Thread-safe."""

    def read_dosages(self, locators: Ints) -> DosageBlock:
        return self.read(locators).unpacked()

    def split(self, parts: int) -> list[list[Region]] | None:
        """Regions of about equal work that cover the file in order, where listing it all would be slow."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release files and worker processes."""
