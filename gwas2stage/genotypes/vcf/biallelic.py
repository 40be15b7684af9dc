"""A short cut for the simple records of a text VCF: one ALT allele, diploid calls, and DS as a plain decimal.

It needs no worker process, and is several times faster than htslib. Any other record, or a damaged one, is
left to that library.
"""

import numpy as np

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.compiled.jit import inline, kernel
from gwas2stage.genotypes.vcf.decoding import DOSAGE_FIELDS, STEPS

_TAB, _NEWLINE, _RETURN, _COLON, _DOT, _ZERO, _SLASH, _BAR = b"\t\n\r:.0/|"
_ALT, _FORMAT = 4, 8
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


@kernel()
def _parse(text: Bytes, fields: int, dosage_field: int, absent: float, out: np.ndarray, done: Ints) -> None:
    """`text` has the samples' columns, each with GT first. `dosage_field` is 0 if they have no DS."""
    place = done[0] = 0
    for sample in range(len(out)):
        steps, place, field = _call(text, place), place + 3, 0
        while steps != _OTHER and _byte(text, place) == _COLON:
            place, field = place + 1, field + 1
            if field == dosage_field:
                stated, place = _dosage(text, place)
                steps = steps if stated == _ABSENT else stated
            while not _ends_field(_byte(text, place)):
                place += 1
        if steps == _OTHER or field >= fields or (_byte(text, place) == _TAB) != (sample + 1 < len(out)):
            return
        out[sample], place = absent if steps == _ABSENT else steps / STEPS, place + 1
    done[0] = 1


def fill_simple(record: bytes, out: np.ndarray) -> bool:
    """Write a simple record's dosages into floats with NaN for missing, or its calls into int8 with -1."""
    *site, columns = record.split(b"\t", _FORMAT + 1)
    keys, with_dosages = site[_FORMAT].split(b":") if len(site) > _FORMAT else [b""], out.dtype != np.int8
    if keys[0] != b"GT" or len(set(keys)) < len(keys) or site[_ALT] == b"." or b"," in site[_ALT]:
        return False
    if with_dosages and b"DS" not in keys and any(name.encode() in keys for name in DOSAGE_FIELDS):
        return False
    dosage_field, done = keys.index(b"DS") if with_dosages and b"DS" in keys else 0, np.empty(1, np.int64)
    _parse(
        np.frombuffer(columns, np.uint8), len(keys), dosage_field, np.nan if with_dosages else -1.0, out, done
    )
    return bool(done[0])
