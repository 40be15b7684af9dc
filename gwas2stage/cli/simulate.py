from typing import Any

import gwas2stage
from gwas2stage.cli.commands import command
from gwas2stage.commands.simulate.options import GridOptions, SimulationOptions
from gwas2stage.options.study import CommonOptions


@command(
    GridOptions,
    SimulationOptions,
    CommonOptions,
    example="gwas2stage simulate --errors non-normal --beta 0 --replicates 1e6 --out rates",
)
def simulate(**keywords: Any) -> None:
    """Simulate each approach's Type I error and power.

    The defaults are the study of Sofer et al. (2019). Writes DIR/rates.tsv and its figures.
    """
    gwas2stage.simulate(**keywords)
