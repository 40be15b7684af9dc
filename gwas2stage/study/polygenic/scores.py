"""Fitting the traits' polygenic scores, a few traits at a time, with checkpoints."""

import hashlib
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gwas2stage import __version__
from gwas2stage.arrays import Floats, Ints
from gwas2stage.files import replacing
from gwas2stage.models.design import build_design
from gwas2stage.models.null import NullModel
from gwas2stage.models.polygenic.relatives import Relatives
from gwas2stage.models.polygenic.shifts import Outcome, Shifts
from gwas2stage.models.polygenic.solver import Chain, Solver, Target
from gwas2stage.models.polygenic.variants import AdjustedVariants, ModelCalls
from gwas2stage.progress import Progress, log
from gwas2stage.record import PolygenicRecord
from gwas2stage.results.schema import UNFINISHED
from gwas2stage.samples.cohort import Covariates
from gwas2stage.study.fitting import Autosomal

_TRAITS_AT_ONCE = 8
_COLUMNS_AT_ONCE, _CELLS_AT_ONCE = 100, 2**24  # When each trait has a column for each chromosome.
SECONDS_BETWEEN_CHECKPOINTS = 30.0


@dataclass(frozen=True)
class Genotyped:
    """The model variants' calls, and whose they are."""

    calls: ModelCalls
    rows: Ints  # Of the cohort, in the order of the calls.
    numbers: dict[str, int]  # The chromosome in `calls` of each canonical name.

    def basis(self, covariates: Covariates) -> Floats:
        """An orthonormal basis of the covariates, less the intercept."""
        matrix = covariates.matrix[self.rows]
        own = Covariates(self.rows, covariates.names, matrix)
        return build_design(own, np.arange(len(matrix)), range(matrix.shape[1])).basis()

    def places(self, model: NullModel) -> Ints:
        """For each person in the calls, their row in the model, or -1."""
        places = np.full(len(model.design.covariates.samples), -1)
        places[model.design.rows] = np.arange(len(model.design.rows))
        return places[self.rows]


def outcome_of(autosomal: Autosomal, model: NullModel, relatives: Relatives) -> Outcome:
    return Outcome.of(autosomal.cohort, model, autosomal.options.approach, relatives)


def _target(outcome: Outcome, places: Ints) -> Target:
    present, values = places >= 0, np.zeros((len(places), 1))
    values[present, 0] = outcome.aligned[places[present]]
    basis = outcome.basis[places[present]]
    if len(basis) < len(outcome.basis):
        basis = np.linalg.qr(basis - basis.mean(axis=0))[0]
    target = Target(values[:, 0], present, basis)
    target.adjust(values)
    return target


class _Checkpoints:
    """Each chain's latest state, under a name that says what it was fitted to."""

    def __init__(self, folder: Path, variants: AdjustedVariants) -> None:
        self._folder, self._saved_at = folder, time.monotonic()
        self._digest = hashlib.sha256(__version__.encode() + variants.calls.means.tobytes())
        self._digest.update(variants.calls.chromosomes.tobytes() + variants.sds.tobytes())

    def _path(self, target: Target, chain: Chain) -> Path:
        digest = self._digest.copy()
        digest.update(target.values.astype(np.float32).tobytes())
        return self._folder / f"polygenic-{digest.hexdigest()[:20]}-{chain.effects.shape[1]}.npz"

    def _restored(self, target: Target, chain: Chain) -> Chain:
        # A checkpoint that is absent or damaged costs only time.
        with (
            suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
            np.load(self._path(target, chain)) as file,
        ):
            chain = Chain(**{name: file[name][()] for name in vars(chain)})
            log.info(f"Resuming a polygenic fit after pass {chain.passes}")
        return chain

    def converge(self, solver: Solver, targets: Sequence[Target], chains: Sequence[Chain]) -> list[Chain]:
        chains, unsaved = list(map(self._restored, targets, chains)), set()
        while moving := [index for index, chain in enumerate(chains) if not chain.settled]:
            solver.advance([targets[index] for index in moving], [chains[index] for index in moving])
            unsaved.update(moving)
            if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                self._folder.mkdir(parents=True, exist_ok=True)
                log.info(f"Polygenic fit: pass {max(chain.passes for chain in chains)} is done, and saved")
                while unsaved:
                    index = unsaved.pop()
                    with replacing(self._path(targets[index], chains[index])) as temporary:
                        temporary.touch(0o600)
                        with temporary.open("wb") as file:
                            np.savez(file, **vars(chains[index]))
                self._saved_at = time.monotonic()
        return chains


def remove_checkpoints(out: Path) -> None:
    """Remove those in the work area of `out`, and then that area and `out` if they hold nothing else."""
    for path in (out / UNFINISHED).glob("polygenic-*.npz"):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        (out / UNFINISHED).rmdir()
        out.rmdir()


def fitted_shifts(
    autosomal: Autosomal,
    genotyped: Genotyped,
    relatives: Relatives,
    related: bool,
    scratch: Path,
    quiet: bool,
) -> dict[str, Shifts]:
    """Fit each trait's score, and add it to the trait's record. `related` means that relatedness pervades."""
    calls, shifts = genotyped.calls, {}
    alike: dict[Covariates, list[NullModel]] = {}
    for model in autosomal.models:
        alike.setdefault(model.design.covariates, []).append(model)
    columns = min(_COLUMNS_AT_ONCE, _CELLS_AT_ONCE // max(calls.people, len(calls.means)))
    step = max(columns // (calls.chromosomes[-1] + 1), 1)

    def finish(model: NullModel, outcome: Outcome, target: Target, fits: tuple[Chain, ...]) -> None:
        whole, places = fits[-1], genotyped.places(model)[target.present]
        left = np.hstack([chain.residuals for chain in fits])[target.present]
        shifts[model.trait] = found = outcome.shifts(places, left, related)
        explained = 1 - whole.residuals[:, 0] @ target.values / (target.values @ target.values)
        model.record.polygenic = PolygenicRecord(
            "sparse-effects score",
            len(calls.means),
            max(float(explained), 0.0),
            found.gain,
            found.used,
            len(outcome.relatives.pairs),
        )

    with Progress(len(autosomal.models), "polygenic scores", quiet) as progress:
        for covariates, models in alike.items():
            solver = Solver(AdjustedVariants.of(calls, genotyped.basis(covariates)))
            checkpoints = _Checkpoints(scratch, solver.variants)
            for first in range(0, len(models), _TRAITS_AT_ONCE):
                batch = models[first : first + _TRAITS_AT_ONCE]
                outcomes = list(calls.map(lambda model: outcome_of(autosomal, model, relatives), batch))
                targets = list(map(_target, outcomes, map(genotyped.places, batch)))
                wholes = checkpoints.converge(solver, targets, list(map(solver.start, targets)))
                for part in (slice(start, start + step) for start in range(0, len(batch), step)):
                    starts = solver.without_each_chromosome(targets[part], wholes[part])
                    fits = zip(checkpoints.converge(solver, targets[part], starts), wholes[part], strict=True)
                    list(calls.map(finish, batch[part], outcomes[part], targets[part], fits))
                    progress.advance(len(starts))
    return shifts
