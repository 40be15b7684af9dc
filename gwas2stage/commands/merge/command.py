"""`merge`: finish a sharded run, or join finished ones."""

import shlex
from os import PathLike
from typing import Any

from gwas2stage.commands.merge.options import MergeOptions
from gwas2stage.commands.merge.runs import join_runs
from gwas2stage.commands.merge.shards import merge_shards
from gwas2stage.engine.workspace import Workspace
from gwas2stage.errors import UsageError
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.options.run import CommonOptions
from gwas2stage.progress import messages, transcript
from gwas2stage.resources import allowed_cpus, thread_limit
from gwas2stage.results.finished import Results

Directory = str | PathLike[str] | Results


def merge(directory: Directory, *others: Directory, **keywords: Any) -> Results:
    """Finish a sharded run or, with `out`, join finished runs of different chromosomes or traits."""
    refuse_unknown(keywords, MergeOptions, CommonOptions)
    out, common = MergeOptions.among(keywords).out, CommonOptions.among(keywords)
    runs = [item if isinstance(item, Results) else Results(item) for item in (directory, *others)]
    if others and not out:
        raise UsageError("give --out for the result of joining several runs")
    threads, workspace = common.threads or allowed_cpus(), Workspace(out or runs[0].directory)
    with messages(common.quiet), transcript() as lines, thread_limit(threads):
        if out:
            words = ["gwas2stage", "merge", *(str(run.directory) for run in runs), "--out", str(out)]
            join_runs(runs, workspace, shlex.join(words), common.overwrite, lines)
        else:
            merge_shards(workspace, common.overwrite, threads, lines)
    return Results(workspace.directory)
