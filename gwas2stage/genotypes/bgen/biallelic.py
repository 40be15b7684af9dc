"""A short cut for BGEN's usual records: compressed, biallelic, diploid, unphased, and of 8 or 16 bits.

libdeflate and whole-number sums decode these without the GIL, and sooner than the `bgen` library does. Any
other record, or a damaged one, is left to that library.
"""

import struct
from typing import BinaryIO

import deflate
import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats

_START = struct.Struct("<IHBB")  # Samples, alleles, and least and greatest ploidy.
_DIPLOID, _MISSING = 2, 0x80


def _number(file: BinaryIO, width: int) -> int:
    return int.from_bytes(file.read(width), "little")


def _contents(file: BinaryIO, offset: int, compression: str, samples: int) -> memoryview | None:
    """A usual record's ploidies, phase flag, bit depth and probabilities."""
    file.seek(offset)
    for _ in range(3):  # Two IDs and the chromosome.
        file.seek(_number(file, 2), 1)
    file.seek(4, 1)
    if _number(file, 2) != 2:
        return None
    for _ in range(2):
        file.seek(_number(file, 4), 1)
    stored, size = _number(file, 4) - 4, _number(file, 4)
    bits = {_START.size + samples + 2 + samples * bits // 4: bits for bits in (8, 16)}.get(size)
    if not bits or not 0 < stored < 2 * size + 1000:
        return None
    data = file.read(stored)
    try:
        if compression == "zlib":
            contents = memoryview(deflate.zlib_decompress(data, size))
        else:
            contents = memoryview(pa.decompress(data, size, compression)).cast("B")
    except (deflate.DeflateError, ValueError, OSError):
        return None
    if len(contents) != size or _START.unpack_from(contents) != (samples, 2, _DIPLOID, _DIPLOID):
        return None
    contents = contents[_START.size :]
    return contents if tuple(contents[samples : samples + 2]) == (0, bits) else None


def fill_usual(
    file: BinaryIO, offsets: list[int], compression: str, reference_first: bool, out: Floats
) -> bool:
    """Write the effect allele's dosages, if all the records are usual."""
    samples, records = out.shape[1], list[memoryview]()
    for offset in offsets:
        record = _contents(file, offset, compression, samples)
        if record is None or (records and len(record) != len(records[0])):
            return False
        records.append(record)
    bits = records[0][samples + 1]
    whole = 2**bits - 1
    pairs = np.frombuffer(bytearray().join(record[samples + 2 :] for record in records), f"<u{bits // 4}")
    homozygous = pairs & whole  # For the first allele. The heterozygote's probability follows it.
    pairs >>= bits
    pairs += homozygous
    if pairs.max() > whole:
        return False
    pairs += homozygous
    if reference_first:
        np.subtract(2 * whole, pairs, out=pairs)
    np.divide(pairs.reshape(out.shape), whole, out=out)
    ploidies = np.frombuffer(b"".join(record[:samples] for record in records), np.uint8)
    if ploidies.max() >= _MISSING:
        out[ploidies.reshape(out.shape) >= _MISSING] = np.nan
    return True
