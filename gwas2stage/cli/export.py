from typing import Any

import click

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.commands.export.options import ExportOptions


@command(ExportOptions, example="gwas2stage export results --trait height --format metal --out height.tsv.gz")
@click.argument("directory", metavar="DIR")
def export(directory: str, **options: Any) -> None:
    """Write one trait and approach as text for other tools."""
    gwas2stage.export(directory, **options)
