"""A finished run's table, read a row group at a time."""

from collections.abc import Container, Iterator, Sequence
from itertools import count

import pyarrow as pa

from gwas2stage.arrays import Bools, to_numpy
from gwas2stage.errors import InputError
from gwas2stage.results.finished import Results
from gwas2stage.results.parts import row_groups


def check_trait(results: Results, trait: str) -> None:
    if trait not in results.record["null_models"]:
        raise InputError(f"{results.directory} has no trait {trait!r}: choose from {list_traits(results)}")


def list_traits(results: Results) -> str:
    traits = list(results.record["null_models"])
    return ", ".join(traits[:10]) + (f" and {len(traits) - 10:,} more" if len(traits) > 10 else "")


def shareable(table: pa.Table, mac: float) -> Bools:
    """The rows with at least `mac` minor alleles. A singleton's beta or p-value gives its carrier's value."""
    return to_numpy(table["minor_allele_count"]) >= mac


def stream(
    results: Results,
    trait: str,
    approach: str,
    columns: Sequence[str] | None = None,
    only: Container[int] | None = None,
) -> Iterator[pa.Table]:
    """The row groups, or `only` those so numbered. A trait's approaches have the same rows in each."""
    numbers = count()
    for path in results.parts(trait, approach):
        try:
            for file, index in row_groups(path):
                if only is None or next(numbers) in only:
                    yield file.read_row_group(index, columns, use_threads=False)
        except (pa.ArrowException, OSError):
            raise InputError(f"{path} is missing or damaged: copy it again, or repeat the run") from None
