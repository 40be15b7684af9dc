"""The options of `merge`."""

from dataclasses import dataclass
from pathlib import Path

from gwas2stage.options.declare import Options, option, path


@dataclass(frozen=True, kw_only=True)
class MergeOptions(Options):
    """With `out`, finished runs are joined. Without it, the shards of one run are."""

    title = "Finished runs"
    out: Path | None = option("DIR", "Join runs of different chromosomes or traits into this folder.", path)
