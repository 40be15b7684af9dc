"""Landmarks from a TBI or CSI index.

cyvcf2's region queries end without an error at a corrupt block, so the index serves only to find where to
start reading.
"""

import gzip
import struct
import zlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

import numpy as np

from gwas2stage.genotypes.sites import Contig, StaleIndexError

_TABIX_FIELDS = 28  # Bytes before the names.


def _numbers(stream: BytesIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _chunks(stream: BytesIO, is_tbi: bool, shift: int, depth: int) -> list[tuple[int, int, int]]:
    """One chromosome's runs of records, as their two offsets and the last position of their bin."""
    found = []
    for _ in range(*_numbers(stream, "<I")):
        number, count = _numbers(stream, "<II" if is_tbi else "<I8xI")
        runs = struct.iter_unpack("<qq", stream.read(16 * count))
        level = ((7 * number + 1).bit_length() - 1) // 3
        if level <= depth:  # A bin past the last level holds statistics.
            bound = (number - (8**level - 1) // 7 + 1) << shift + 3 * (depth - level)
            found += [(start, end, bound) for start, end in runs]
    if is_tbi:
        stream.read(8 * _numbers(stream, "<I")[0])
    return sorted(found)


def _parse(stream: BytesIO, names: Mapping[int, str]) -> tuple[list[Contig], int]:
    magic = stream.read(4)
    if is_tbi := magic == b"TBI\x01":
        shift, depth, (count, length) = 14, 5, _numbers(stream, "<I24xI")
        listed = stream.read(length)
    elif magic == b"CSI\x01":
        shift, depth, length = _numbers(stream, "<BxxxBxxxI")
        listed, (count,) = stream.read(length)[_TABIX_FIELDS:], _numbers(stream, "<I")
    else:
        raise StaleIndexError
    names = dict(enumerate(listed.decode().split("\0"))) if listed else names
    contigs, end = [], 0
    for number in range(count):
        if chunks := _chunks(stream, is_tbi, shift, depth):
            starts, ends, bounds = np.array(chunks, np.int64).T
            # The records are sorted, so a later bound holds for an earlier record too.
            contigs.append(Contig(names[number], starts, np.minimum.accumulate(bounds[::-1])[::-1]))
            end = max(end, int(ends.max()))
    return sorted(contigs, key=lambda contig: contig.offsets[0]), end


def read_index(path: Path, names: Mapping[int, str]) -> tuple[list[Contig], int]:
    """The contigs and the offset past the last record. A BCF's index takes its `names` from the header."""
    try:
        with gzip.open(path) as file:
            return _parse(BytesIO(file.read()), names)
    except (OSError, EOFError, zlib.error, struct.error, ValueError, KeyError, OverflowError):
        raise StaleIndexError from None
