"""Numbers that stand for a missing value, as -999 does: those declared, and those that a column betrays."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gwas2stage.arrays import Floats, Ints

_MOST_CODES = 6  # At one end of a column.
_TAIL_VALUES = 20
_SPELT_AS_CODE = re.compile(r"([6-9])\1+|9{2,}[0-9]")  # Its digits, as in 99, -888, 9998 and 99.9.
_CHANCE_IF_CODE_LIKE, _CHANCE_OTHERWISE = 1e-3, 1e-4


@dataclass(frozen=True)
class MissingCodes:
    """What `--missing-code` says of one column."""

    numbers: tuple[float, ...] = ()
    complete: bool = False  # Every other number is a value.

    @classmethod
    def of(cls, column: str, declared: Iterable[str]) -> "MissingCodes":
        entries = (entry.rpartition("=") for entry in declared)
        words = [word for name, _, word in entries if name in ("", column)]
        return cls(tuple(float(word) for word in words if word != "none"), "none" in words)


def is_spelt_as_code(value: float) -> bool:
    return _SPELT_AS_CODE.fullmatch(f"{abs(value):.12g}".replace(".", "")) is not None and abs(value) > 10


def could_be_code(value: float) -> bool:
    return value.is_integer() or abs(value) == np.inf or is_spelt_as_code(value)


def _chance_of_gap(distances: Floats, counts: Ints, beyond: int, step: float) -> float:
    """The chance that a tail would leave the gap after its first `beyond` values, were they a ceiling.

    `distances` from the median descend. In a Pareto tail, which is heavier than most, the gap between the
    logarithms of the i-th and the next, times i, is exponential. So the gap is compared with the next
    ones by an F test. Rounding to `step` is resolved in the ceiling's favour.
    """
    outside, inside = counts[:beyond].sum(), counts[beyond:]
    inside = inside[: np.searchsorted(inside.cumsum(), _TAIL_VALUES) + 1]
    tail = np.maximum(distances[beyond : beyond + len(inside)], 0) + 2 * step
    spacings = np.log(tail / (tail[-1] - step))
    gap = outside * np.log((distances[beyond - 1] + step) / tail[0])
    return float((1 + max(gap, 0) / (inside @ spacings + outside * spacings[0])) ** -float(inside.sum()))


def _unlike_negative_tail(levels: Floats, counts: Ints, beyond: int, step: float) -> bool:
    """Whether a column's few negative values, which come first, cannot be the end of its tail.

    A tail leaves no wide gap, does not go from -1 to -3 without -2, and repeats no value where it is sparse.
    """
    codes, rest = levels[:beyond], levels[beyond:]
    is_apart = rest[0] - codes[-1] > max(3 * step, np.ptp(rest) / 3)
    skips = beyond > 1 and counts[:beyond].min() > 2 and np.diff(codes).min() > step
    piles_up = len(rest) > _TAIL_VALUES and rest[_TAIL_VALUES] - codes[-1] > 20 * _TAIL_VALUES * step
    return bool(is_apart or skips or piles_up)


def _codes_at_end(levels: Floats, counts: Ints) -> Floats:
    """The codes among the first of a column's distinct values, which are sorted in either direction."""
    for beyond in range(1, min(_MOST_CODES, len(levels) - 2) + 1):
        codes, rest = levels[:beyond], levels[beyond:]
        if counts[:beyond].max() < 2 or not all(map(could_be_code, codes)):
            continue
        step, sizes = np.abs(np.diff(rest)).min(), counts[beyond:].cumsum()
        median = rest[np.searchsorted(sizes, sizes[-1] / 2)]
        distances = (levels - median) * np.sign(levels[0] - median)
        chance = _chance_of_gap(distances, counts, beyond, step)
        is_far = len(rest) >= 10 and abs(codes[-1] - rest[0]) > np.ptp(rest)
        only_negatives = codes.max() < 0 <= rest.min()
        if (
            (is_far and chance < _CHANCE_OTHERWISE)
            or (chance < _CHANCE_IF_CODE_LIKE and (only_negatives or all(map(is_spelt_as_code, codes))))
            or (only_negatives and _unlike_negative_tail(levels, counts, beyond, step))
        ):
            return np.append(codes, _codes_at_end(rest, counts[beyond:]))
    return levels[:0]


def suspected_codes(values: Floats) -> list[float]:
    """The repeated values that stand apart from the rest of a column. A floor or a ceiling adjoins it."""
    ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if ends[0] > ends[1] or not any(map(could_be_code, ends)):  # Most measurements are spared the sorting.
        return []
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    low = _codes_at_end(levels, counts)
    high = _codes_at_end(levels[len(low) :][::-1], counts[len(low) :][::-1])
    return sorted([*low.tolist(), *high.tolist()])
