"""Blocks of genotypes times columns of weights, by the packed or the dosage kernel. No I/O."""

from gwas2stage.errors import UsageError
from gwas2stage.genotypes.source import Source
from gwas2stage.products import dosage
from gwas2stage.products.interface import Kernel

_SMALL_CALLS = 3e7  # Fewer take no longer in float64, and then need less to be compiled.


def choose_kernel(source: Source, choice: str, variants: int) -> Kernel:
    if choice == "packed" and not source.has_packed:
        raise UsageError("--kernel packed needs hard calls, and these genotypes are read as dosages")
    small = choice == "auto" and variants * len(source.samples) < _SMALL_CALLS
    if choice == "dosage" or small or not source.has_packed:
        return dosage
    from gwas2stage.products.packed import panels

    return panels
