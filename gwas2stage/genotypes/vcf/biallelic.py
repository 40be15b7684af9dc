"""A short cut for the simple records of a text VCF: one ALT allele, diploid calls, and DS as a plain decimal.

It needs no worker process, and is several times faster than htslib. Any other record, or a damaged one, is
left to that library.
"""

import re

import numpy as np
from llvmlite import ir

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.compiled.vectors import I8, Emitter, Value, at, emitted, lowest_bit
from gwas2stage.genotypes.vcf.decoding import DOSAGE_FIELDS, STEPS

_TAB, _NEWLINE, _RETURN, _COLON, _DOT, _ZERO, _SLASH, _BAR = b"\t\n\r:.0/|"
_SITE = re.compile(rb"(?:[^\t]*\t){4}(?P<alt>[^\t]*)\t(?:[^\t]*\t){3}(?P<format>[^\t]*)\t")
_COMPARED_BYTES = 32
_ABSENT, _OTHER = -1, -2


@inline
def _byte(text: Bytes, place: int) -> int:
    """The line break at the end stands for all that is past it."""
    return int(text[np.uint64(min(place, len(text) - 1))])


@inline
def _ends_field(byte: int) -> bool:
    return (byte == _COLON) | (byte <= _RETURN)


@inline
def _call(text: Bytes, place: int) -> int:
    """In STEPS."""
    first, mark, second = _byte(text, place), _byte(text, place + 1), _byte(text, place + 2)
    if not (((mark == _SLASH) | (mark == _BAR)) & _ends_field(_byte(text, place + 3))):
        return _OTHER
    if (first | 1 == _ZERO + 1) & (second | 1 == _ZERO + 1):
        return (first + second - 2 * _ZERO) * STEPS
    return _ABSENT if first == second == _DOT else _OTHER


@inline
def _dosage(text: Bytes, place: int) -> tuple[int, int]:
    """In STEPS, and the place after it."""
    first, place = _byte(text, place), place + 1
    steps, worth = (first - _ZERO) * STEPS, STEPS
    if _byte(text, place) == _DOT and first != _DOT:
        place += 1
        while worth > 1 and 0 <= _byte(text, place) - _ZERO <= 9:
            worth //= 10
            steps += (_byte(text, place) - _ZERO) * worth
            place += 1
    if not _ends_field(_byte(text, place)):
        return _OTHER, place
    return _ABSENT if first == _DOT else steps if first >= _ZERO and steps <= 2 * STEPS else _OTHER, place


@emitted
def _unequal(e: Emitter, left: Value, right: Value) -> Value:
    """A bit for each of the bytes at one address that differs from its partner at the other."""
    kind = ir.VectorType(I8, _COMPARED_BYTES)
    return e.bits_of(e.icmp_unsigned("!=", e.read(kind, left), e.read(kind, right)))


@kernel()
def _parse(
    text: Bytes, fields: int, dosage_field: int, absent: float, unit: float, out: np.ndarray, done: Ints
) -> None:
    """`text` has the samples' columns, each with GT first. `dosage_field` is 0 if they have no DS."""
    place = sample = done[0] = 0
    while sample < len(out):
        start, steps, place, field = place, _call(text, place), place + 3, 0
        while steps != _OTHER and _byte(text, place) == _COLON:
            place, field = place + 1, field + 1
            if field == dosage_field:
                stated, place = _dosage(text, place)
                steps = steps if stated == _ABSENT else stated
            while not _ends_field(_byte(text, place)):
                place += 1
        if steps == _OTHER or field >= fields or (_byte(text, place) == _TAB) != (sample + 1 < len(out)):
            return
        value, place = absent if steps == _ABSENT else steps / unit, place + 1
        # At a rare variant, most cells repeat the one before and need not be parsed.
        same, length, flags = 0, place - start, 0
        while not flags and place + same + _COMPARED_BYTES <= len(text):
            flags = _unequal(at(text, place + same), at(text, start + same))
            same += lowest_bit(flags) if flags else _COMPARED_BYTES
        copies = min(same // length, len(out) - sample - 2) if same >= length and sample + 2 < len(out) else 0
        for alike in range(sample, sample + copies + 1):
            out[np.uint64(alike)] = value
        sample, place = sample + copies + 1, place + copies * length
    done[0] = 1


def fill_simple(record: bytes, out: np.ndarray) -> bool:
    """Write a simple record's `STEPS` into floats with NaN for missing, or its calls into int8 with -1."""
    if not (site := _SITE.match(record)):
        return False
    keys, with_dosages = site["format"].split(b":"), out.dtype != np.int8
    if keys[0] != b"GT" or len(set(keys)) < len(keys) or site["alt"] == b"." or b"," in site["alt"]:
        return False
    if with_dosages and b"DS" not in keys and any(name.encode() in keys for name in DOSAGE_FIELDS):
        return False
    dosage_field, done = keys.index(b"DS") if with_dosages and b"DS" in keys else 0, np.empty(1, np.int64)
    absent, unit = (np.nan, 1.0) if with_dosages else (-1.0, float(STEPS))
    _parse(
        np.frombuffer(record, np.uint8, offset=site.end()), len(keys), dosage_field, absent, unit, out, done
    )
    return bool(done[0])
