"""Telling, without decompressing it, that a BGZF member holds no line break.

A biobank's record spans many members, and listing the sites needs only its first. A member that is one
DEFLATE block with codes of its own starts with the lengths of those codes, and a byte with no code cannot be
in it (RFC 1951, section 3.2.7).
"""

import numpy as np

from gwas2stage.arrays import Bytes, Ints
from gwas2stage.compiled.jit import inline, kernel

_HEADER_BYTES, _SIZE_AT = 18, 16
_LOOKED_AT = 48  # Bytes of a member: its header, and the most that the first eleven lengths can take.
_LAST_WITH_OWN_CODES = 0b101
_NEWLINE = 10
# The lengths are themselves in a code, of 19 symbols. Its own lengths are stored in this order.
_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15])
_REPEAT, _FEW_ZEROS, _MANY_ZEROS = 16, 17, 18


@inline
def _bits(raw: Bytes, bit: int, count: int) -> int:
    """Up to eight of them."""
    return int(np.int64(raw[bit >> 3]) | np.int64(raw[(bit >> 3) + 1]) << 8) >> (bit & 7) & (1 << count) - 1


@inline
def _symbol(raw: Bytes, bit: int, lengths: int) -> tuple[int, int]:
    """The next symbol or -1, and the bit after it. `lengths` has an octal digit for each symbol's code."""
    read = code = 0
    for length in range(1, 8):
        read, code = 2 * read + _bits(raw, bit + length - 1, 1), 2 * code
        for symbol in range(len(_ORDER)):
            if lengths >> 3 * symbol & 7 == length:
                if code == read:
                    return symbol, bit + length
                code += 1
    return -1, bit


@inline
def _lacks_newline(raw: Bytes, bit: int) -> bool:
    if _bits(raw, bit, 3) != _LAST_WITH_OWN_CODES:
        return False
    stored, lengths = 4 + _bits(raw, bit + 13, 4), 0
    for index in range(stored):
        lengths |= _bits(raw, bit + 17 + 3 * index, 3) << 3 * _ORDER[index]
    bit, byte, length = bit + 17 + 3 * stored, 0, -1
    while byte <= _NEWLINE:
        symbol, bit = _symbol(raw, bit, lengths)
        if symbol < _REPEAT:
            byte, length = byte + 1, symbol
        else:
            extra = 2 if symbol == _REPEAT else 3 if symbol == _FEW_ZEROS else 7
            byte += (11 if symbol == _MANY_ZEROS else 3) + _bits(raw, bit, extra)
            bit, length = bit + extra, length if symbol == _REPEAT else 0
    return length == 0


@kernel()
def _skip(raw: Bytes, place: Ints) -> None:
    while place[0] + _LOOKED_AT < len(raw) and raw[place[0] + 12] == 66 and raw[place[0] + 13] == 67:  # "BC"
        end = place[0] + _bits(raw, 8 * (place[0] + _SIZE_AT), 8) + 256 * raw[place[0] + _SIZE_AT + 1] + 1
        if end >= len(raw) or not _lacks_newline(raw, 8 * (place[0] + _HEADER_BYTES)):
            return
        place[0] = end


def unbroken_bytes(raw: bytes, start: int) -> int:
    """The stored size of the members from `start` on that surely hold no line break."""
    _skip(np.frombuffer(raw, np.uint8), place := np.array([start]))
    return int(place[0]) - start
