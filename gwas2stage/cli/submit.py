import os
from typing import Any

import click

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.cli.scan import scan
from gwas2stage.cli.sets import sets
from gwas2stage.commands.submit.options import SlurmOptions
from gwas2stage.errors import UsageError
from gwas2stage.options.study import CommonOptions


@command(
    SlurmOptions,
    CommonOptions,
    example="gwas2stage submit --shards 50 --mem 8G -- scan --bfile cohort --pheno pheno.tsv --out results",
)
@click.argument("words", nargs=-1, metavar="-- scan|sets ...")
def submit(words: tuple[str, ...], **options: Any) -> None:
    """Run a scan or sets command line on Slurm: fit, array, merge.

    Prints the ID of the merge job. Submit the same command again to run only what is missing.
    """
    name, *arguments = words[words[:1] == ("gwas2stage",) :] or [""]
    if (inner := {"scan": scan, "sets": sets}.get(name)) is None:
        raise UsageError("after --, give a command line that begins with scan or sets")
    keywords = inner.make_context(f"gwas2stage {name}", arguments).params
    submission = gwas2stage.submit(name, **keywords | {key: value for key, value in options.items() if value})
    click.echo(submission.jobs.get("merge") or os.fsencode("\n".join(submission.commands)))
