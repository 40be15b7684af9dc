"""The choice between the packed and the dosage kernel."""

from importlib import import_module
from types import ModuleType

from gwas2stage.arrays import Ints
from gwas2stage.errors import UsageError
from gwas2stage.genotypes.source import Block, Source
from gwas2stage.products import dosage

_SMALL_CALLS = 3e7  # Fewer take no longer in float64, and then need less to be compiled.


def choose_kernel(source: Source, choice: str, variants: int) -> ModuleType:
    if choice == "packed" and not source.has_packed:
        raise UsageError("--kernel packed needs hard calls, and these genotypes are read as dosages")
    small = choice == "auto" and variants * len(source.samples) < _SMALL_CALLS
    if choice == "dosage" or small or not source.has_packed:
        return dosage
    return import_module("gwas2stage.products.packed.panels")


def read_for(kernel: ModuleType, source: Source, locators: Ints) -> Block:
    return source.read_dosages(locators) if kernel is dosage else source.read(locators)
