"""`simulate`: run a grid of cells, and write its rates and figures."""

import csv
import math
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from gwas2stage.approaches import APPROACHES
from gwas2stage.commands.simulate.batches import Batch, batch_sizes
from gwas2stage.commands.simulate.draws import TraitModel, VariantModel, family
from gwas2stage.commands.simulate.figures import FIGURES
from gwas2stage.commands.simulate.options import (
    NULL_REPLICATES,
    POWER_REPLICATES,
    GridOptions,
    SimulationOptions,
)
from gwas2stage.commands.simulate.rates import Cell, Findings, Row, rate_rows
from gwas2stage.errors import InputError, UsageError
from gwas2stage.files import refuse_existing, replacing
from gwas2stage.options.declare import refuse_unknown
from gwas2stage.options.run import CommonOptions
from gwas2stage.progress import Progress, log, messages
from gwas2stage.resources import allowed_cpus, allowed_memory

MAX_CELLS = 2_000
_CALIBRATING_REJECTIONS = 100  # Expected under the null, for a threshold good to about a tenth of alpha.
_NULL_TESTS_PER_POWER_TEST = 600  # In cost, roughly.
_THREAD_BYTES = 500e6


def _replicates(grid: GridOptions, options: SimulationOptions) -> dict[float, int]:
    """By beta. Power needs null tests to calibrate it, whether or not their rates are wanted."""
    power = options.power_replicates or min(options.replicates, POWER_REPLICATES)
    counts = {beta: power for beta in grid.beta if beta}
    enough = min(math.ceil(_CALIBRATING_REJECTIONS / options.alpha), NULL_REPLICATES) if counts else 0
    return {0.0: max(options.replicates, enough), **counts}


def _trait_model(errors: str, effect: float | None) -> TraitModel:
    return TraitModel(errors, family(errors).covariate_effect if effect is None else effect)


def _in_order(batches: Iterable[Batch], threads: int) -> Iterator[tuple[Batch, dict[Cell, Findings]]]:
    """Only a few batches are under way at once, however many there are."""
    pending: deque[tuple[Batch, Future[dict[Cell, Findings]]]] = deque()
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        try:
            for batch in batches:
                pending.append((batch, pool.submit(batch.run)))
                if len(pending) > threads:
                    oldest, future = pending.popleft()
                    yield oldest, future.result()
            yield from ((batch, future.result()) for batch, future in pending)
        finally:
            pool.shutdown(cancel_futures=True)


def _cost(tests: int, samples: int, beta: float) -> int:
    return tests * samples * (_NULL_TESTS_PER_POWER_TEST if beta else 1)


def _run(grid: GridOptions, options: SimulationOptions, common: CommonOptions) -> list[Row]:
    traits = [_trait_model(errors, grid.covariate_effect) for errors in grid.errors]
    variants = [VariantModel(*pair) for pair in product(grid.gamma0, grid.gamma_x)]
    approaches = tuple(name for name in APPROACHES if name in (options.approach or APPROACHES))
    replicates, cells = _replicates(grid, options), len(traits) * len(variants) * len(grid.n)
    for beta, count in replicates.items():
        purpose = "" if beta in grid.beta else ", to calibrate power"
        log.info(f"beta {beta:g}: {count:,} tests in each of {cells:,} cells{purpose}")
    parts = [(n, beta, count) for n in grid.n for beta, count in replicates.items()]
    batches = (
        Batch(options.seed, options.alpha, approaches, n, traits, variants, beta, number, tests)
        for n, beta, count in parts
        for number, tests in enumerate(batch_sizes(count, n, beta))
    )
    threads = max(1, min(common.threads or allowed_cpus(), int(allowed_memory() / _THREAD_BYTES)))
    # Progress counts tests, but moves with their cost, so that its estimate of the time left holds.
    total, tests = sum(_cost(count, n, beta) for n, beta, count in parts), sum(replicates.values()) * cells
    findings: dict[Cell, Findings] = {}
    with Progress(tests, "tests", common.quiet) as progress:
        for batch, found in _in_order(batches, threads):
            for cell, part in found.items():
                findings.setdefault(cell, Findings()).add_batch(part)
            progress.advance(_cost(batch.tests, batch.n, batch.beta) * tests // total)
    wanted = product(traits, grid.n, variants, grid.beta)
    return [row for cell in wanted for row in rate_rows(Cell(*cell), findings, options.seed)]


def _text(value: object) -> object:
    if isinstance(value, float):
        return "NA" if math.isnan(value) else f"{value + 0.0:.6g}"
    return value


def _write_table(path: Path, rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> None:
    with replacing(path) as temporary, temporary.open("w", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(map(_text, row.values()) for row in rows)


def _prepare(directory: Path, overwrite: bool) -> None:
    """Fail now, and not after the work."""
    for name in ("rates.tsv", *FIGURES):
        refuse_existing(directory / name, overwrite)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"{directory}: cannot be written as a directory: {error.strerror}") from None


def simulate(**keywords: Any) -> Path:
    """Simulate Type I error and power, with the options of `gwas2stage simulate`. Returns the directory."""
    refuse_unknown(keywords, GridOptions, SimulationOptions, CommonOptions)
    grid, options = GridOptions.among(keywords), SimulationOptions.among(keywords)
    common = CommonOptions.among(keywords)
    cells = math.prod(map(len, (grid.errors, grid.n, grid.gamma0, grid.gamma_x, grid.beta)))
    if cells > MAX_CELLS:
        raise UsageError(f"a grid of {cells:,} cells is past the limit of {MAX_CELLS:,}: split it into runs")
    _prepare(options.out, common.overwrite)
    with messages(common.quiet):
        rows = _run(grid, options, common)
        _write_table(options.out / "rates.tsv", rows, rows[0])
        for name, draw in FIGURES.items():
            (options.out / name).unlink(missing_ok=True)
            draw(rows, options.out / name)
        written = [name for name in ("rates.tsv", *FIGURES) if (options.out / name).exists()]
        log.info(f"Wrote {', '.join(written)} in {options.out}")
    return options.out
