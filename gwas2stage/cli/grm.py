from typing import Any

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.commands.grm.options import GRM_GROUPS


@command(*GRM_GROUPS, example="gwas2stage grm --bfile cohort --sparse 0.05 --out kinship")
def grm(**options: Any) -> None:
    """Compute a genetic relationship matrix from the autosomes."""
    gwas2stage.grm(**options)
