from typing import Any

import click

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.commands.report.options import ReportOptions


@command(ReportOptions, example="gwas2stage report results")
@click.argument("directory", metavar="DIR")
def report(directory: str, **options: Any) -> None:
    """Write DIR/report.html, and its figures in DIR/figures."""
    gwas2stage.report(directory, **options)
