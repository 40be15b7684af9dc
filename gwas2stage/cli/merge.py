from typing import Any

import click

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.options.study import CommonOptions


@command(CommonOptions, example="gwas2stage merge results")
@click.argument("directory", metavar="DIR")
def merge(directory: str, **options: Any) -> None:
    """Check the shards in DIR and finish the run."""
    gwas2stage.merge(directory, **options)
