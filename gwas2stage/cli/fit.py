from typing import Any

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.commands.submit.options import FIT_GROUPS


@command(
    *FIT_GROUPS, example="gwas2stage fit --bfile cohort --pheno pheno.tsv --covar covar.tsv --out null.zip"
)
def fit(**options: Any) -> None:
    """Fit the null models once and save them, for scan --null and sets --null."""
    gwas2stage.fit(**options)
