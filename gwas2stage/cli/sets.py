from typing import Any

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.options.study import COMMAND_GROUPS


@command(
    *COMMAND_GROUPS["sets"],
    example="gwas2stage sets --bfile wgs --pheno p.tsv --covar c.tsv --window 5000,50000 --out results",
)
def sets(**options: Any) -> None:
    """Test windows or named sets by SKAT and burden."""
    gwas2stage.sets(**options)
