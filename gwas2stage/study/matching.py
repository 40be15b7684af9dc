"""Saved null models on genotypes that may have more samples, another order or no sex."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from gwas2stage.arrays import Ints
from gwas2stage.errors import InputError
from gwas2stage.genome import Genome
from gwas2stage.genotypes.joined import Arranged
from gwas2stage.genotypes.source import Source
from gwas2stage.options.declare import flag_name
from gwas2stage.progress import log
from gwas2stage.samples.ids import UNKNOWN_SEX, SampleIds
from gwas2stage.samples.matching import match_samples
from gwas2stage.study.fitting import SEX_CHROMOSOMES, Study, depends_on_sex, refuse_unfitted
from gwas2stage.study.saved import SavedStudy
from gwas2stage.text.lines import shown


def _find(saved: SampleIds, ids: SampleIds) -> Ints:
    positions = match_samples(saved, ids)
    if (absent := np.flatnonzero(positions < 0)).size:
        raise InputError(
            f"{ids.source} lacks {len(absent):,} of the {len(saved):,} samples of {saved.source}, such as"
            f" {shown(saved.individual[absent[0]].as_py())}: fit the models on these genotypes"
        )
    return positions


def _shared_genome(saved: SavedStudy, given: Genome) -> Genome:
    """What the fit was told need not be said again, and may not be contradicted."""
    merged = {}
    for name, fitted in vars(saved.genome).items():
        if len({fitted, stated := getattr(given, name)} - {None}) > 1:
            raise InputError(f"{saved.path} was fitted with {flag_name(name)} {fitted}, and not {stated}")
        merged[name] = fitted or stated
    return Genome(**merged)


class MatchedStudy:
    """`source` is to be read in place of the genotypes."""

    def __init__(self, path: Path, source: Source) -> None:
        self._saved = SavedStudy(path)
        if (genome := _shared_genome(self._saved, source.genome)) != source.genome:
            source.use_genome(genome)
        ids = source.samples
        positions, sex = _find(self._saved.ids, ids), ids.sex.copy()
        source.refuse_lacking(positions)
        sex[positions] = np.where(sex[positions] == UNKNOWN_SEX, self._saved.ids.sex, sex[positions])
        sex[positions[self._saved.sex_in_doubt]] = UNKNOWN_SEX
        self._other_sex = np.flatnonzero(sex[positions] != self._saved.ids.sex)
        in_order = (np.diff(positions) > 0).all()  # The kernels need that.
        self.source: Source = Arranged(source, replace(ids, sex=sex), None if in_order else positions)
        self._positions = positions if in_order else np.arange(len(positions))

    @property
    def suits_all(self) -> bool:
        return set(SEX_CHROMOSOMES) <= set(self._saved.own_models) and not self._other_sex.size

    def check(self, chromosomes: Collection[str]) -> None:
        saved = self._saved
        for name in depends_on_sex(self.source.genome, chromosomes):
            if name not in saved.own_models:
                refuse_unfitted(name, saved.ids.sex, saved.path)
            if self._other_sex.size:
                sample = shown(saved.ids.individual[self._other_sex[0]].as_py())
                raise InputError(
                    f"{self.source.samples.source} gives sample {sample} another sex than {saved.path} was"
                    f" fitted with: for chromosome {name}, fit the models on these genotypes"
                )

    def load(self, chromosomes: Collection[str]) -> Study:
        self.check(chromosomes)
        log.info(f"Null models from {self._saved.path}: {self._saved.origin['command']}")
        for line in self._saved.log:
            log.info(f"  {line}")
        return self._saved.load(self._positions, self.source.genome, self.source.samples.sex)
