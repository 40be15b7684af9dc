"""How each record of a PGEN file is stored, which pgenlib does not tell."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.errors import InputError

# A record's type: how its calls are stored, and what follows them.
CALL_BITS, PLAIN_CALLS, LISTED_CARRIERS = 0x0F, 0, 4
MULTIALLELIC_BIT, DOSAGE_BITS = 0x08, 0x60

_START = struct.Struct("<2sBIIB")
_MAGIC, _BED_MODE = b"\x6c\x1b", 0x01
_FIXED_MODES = {0x02: (0x00, 0), 0x03: (0x40, 2), 0x04: (0xC0, 4)}  # Record type, and dosage bytes a sample.
_VARIABLE_MODES = 0x10, 0x11
_GROUP = 2**16  # Records that the header describes together.


@dataclass(frozen=True)
class PgenHeader:
    """The header gives each record's type and place in the file."""

    samples: int
    types: Bytes
    offsets: Ints  # Of each record, and of the end of the last.


def _take(file: BinaryIO, count: int) -> Bytes:
    return np.frombuffer(file.read(count), np.uint8, count)


def _variable_records(file: BinaryIO, variants: int, control: int) -> tuple[Bytes, Ints]:
    group_offsets = _take(file, 8 * -(-variants // _GROUP)).view("<i8")
    width, types, lengths = 1 + (control & 3), [], [group_offsets[:1]]
    for first in range(0, variants, _GROUP):
        count = min(_GROUP, variants - first)
        if control & 4:
            types.append(_take(file, count))
        else:
            pairs = _take(file, -(-count // 2))
            types.append(np.column_stack([pairs & 15, pairs >> 4]).ravel()[:count])
        lengths.append(_take(file, count * width).reshape(count, width) @ 256 ** np.arange(width))
        allele_counts, reference_flags = count * (control >> 4 & 3), -(-count // 8) * (control >> 6 == 3)
        file.seek(allele_counts + reference_flags, 1)
    offsets = np.cumsum(np.concatenate(lengths))
    if offsets[0] < file.tell() or not np.array_equal(offsets[:-1:_GROUP], group_offsets):
        raise ValueError
    return np.concatenate(types), offsets


def read_header(path: Path) -> PgenHeader:
    size, damaged = path.stat().st_size, InputError(f"{path} is truncated or corrupt")
    with path.open("rb") as file:
        magic, mode, variants, samples, control = _START.unpack(file.read(_START.size).ljust(_START.size))
        if magic != _MAGIC:
            raise InputError(f"{path} is not a PGEN file")
        if mode == _BED_MODE:
            raise InputError(f"{path} is a PLINK 1 BED file: give it with --bfile")
        if not (variants and samples) or variants > size:
            raise damaged
        if mode in _FIXED_MODES:
            kind, dosage_bytes = _FIXED_MODES[mode]
            first = _START.size + -(-variants // 8) * (control >> 6 == 3)
            types = np.full(variants, kind, np.uint8)
            offsets = first + np.arange(variants + 1) * (-(-samples // 4) + dosage_bytes * samples)
        elif mode in _VARIABLE_MODES and not control & 8:
            try:
                types, offsets = _variable_records(file, variants, control)
            except ValueError:
                raise damaged from None
        else:
            raise InputError(f"{path} has an unusual storage mode: rewrite it with plink2 --make-pgen")
    plain_lengths = np.diff(offsets)[types & 7 == PLAIN_CALLS]
    if offsets[-1] > size or (plain_lengths < -(-samples // 4)).any():
        raise damaged
    return PgenHeader(samples, types, offsets)
