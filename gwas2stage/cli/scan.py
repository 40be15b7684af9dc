from typing import Any

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.options.study import COMMAND_GROUPS


@command(
    *COMMAND_GROUPS["scan"],
    example="gwas2stage scan --bfile cohort --pheno pheno.tsv --covar covar.tsv --out results",
)
def scan(**options: Any) -> None:
    """Test each variant, under every approach in one pass."""
    gwas2stage.scan(**options)
