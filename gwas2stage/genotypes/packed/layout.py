"""The shapes that the compiled kernels and their callers agree on."""

import math

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Bools, Bytes, Ints

STRIDE_BYTES = 128  # Kernels read rows in steps of this size, so up to this much past a row's end.
STRIDE_SAMPLES = 4 * STRIDE_BYTES

LANES = 16  # Variants in a vector.
TILE_VARIANTS = 32  # A dense product takes rows this many at a time.
GROUP_SAMPLES = 16  # Samples whose weights are summed in 16 bits.
GROUP_TERMS = 8  # A sample's weights are read this many at a time.

# BED's codes. A listing names the samples that differ from a baseline code, or only those that are missing.
TWO_COPIES, MISSING, ONE_COPY, NO_COPY = range(4)
CENTRED_CALLS = (1, 0, 0, -1)  # Of each code: the effect allele count less one, and 0 if it is missing.


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array that starts on a cache line, as Arrow's buffers do, and may be read one line past its end."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, pa.allocate_buffer(size + 64))


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def filled(values: np.ndarray, multiple: int) -> np.ndarray:
    """With the last value repeated, up to a multiple in length."""
    if not len(values) % multiple:
        return values
    return np.append(values, np.repeat(values[-1:], -len(values) % multiple))


def sample_mask(samples: Ints, file_samples: int) -> Bytes:
    """A packed row with the low bit of each of `samples` set."""
    bits = np.zeros(2 * padded(file_samples, STRIDE_SAMPLES), bool)
    bits[2 * samples] = True
    return np.packbits(bits, bitorder="little")


class Rows:
    """These are the addresses of packed rows that may each be read `STRIDE_BYTES` past their end."""

    def __init__(self, addresses: Ints, owners: object) -> None:
        self.addresses, self._owners = addresses, owners

    @classmethod
    def of(cls, packed: Bytes) -> "Rows":
        count, width = packed.shape
        addresses = packed.ctypes.data + np.arange(count) * packed.strides[0]
        exposed = min(count, -(-STRIDE_BYTES // width))
        last_rows = np.zeros((exposed, width + STRIDE_BYTES), np.uint8)
        last_rows[:, :width] = packed[count - exposed :]
        addresses[count - exposed :] = last_rows.ctypes.data + np.arange(exposed) * last_rows.strides[0]
        return cls(addresses, (packed, last_rows))

    def __len__(self) -> int:
        return len(self.addresses)

    def take(self, variants: Ints | Bools) -> "Rows":
        return Rows(self.addresses[variants], self._owners)

    def after(self, byte: int) -> "Rows":
        return Rows(self.addresses + byte, self._owners)
