"""The optional libraries behind PGEN, BGEN and VCF."""

from importlib.util import find_spec

from gwas2stage.errors import InputError


def require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"reading {extra.upper()} needs an extra: pip install 'gwas2stage[{extra}]'")
