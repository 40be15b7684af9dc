"""The command line: each module here parses one command and makes one library call."""

from importlib import import_module

import click

from gwas2stage import __version__

_COMMANDS = ("scan", "sets", "fit", "merge", "submit", "grm", "simulate", "report", "export")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(import_module(f"gwas2stage.cli.{cmd_name}"), cmd_name)


@click.group(
    name="gwas2stage",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="\b\nExample:\n  gwas2stage scan --bfile cohort --pheno pheno.tsv --covar covar.tsv --out results",
)
@click.version_option(__version__)
def main() -> None:
    """Quantitative-trait GWAS under every two-stage rank-normalisation approach, in one pass."""
