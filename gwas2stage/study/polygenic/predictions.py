"""`--pred`: the leave-one-chromosome-out predictions of REGENIE's step 1."""

from pathlib import Path

import numpy as np

from gwas2stage.arrays import Floats, texts
from gwas2stage.errors import InputError
from gwas2stage.models.polygenic.relatives import Relatives
from gwas2stage.models.polygenic.shifts import Shifts
from gwas2stage.progress import log
from gwas2stage.record import PolygenicRecord
from gwas2stage.samples.ids import SampleIds, unsexed
from gwas2stage.samples.matching import match_samples
from gwas2stage.study.fitting import Autosomal
from gwas2stage.study.polygenic.scores import outcome_of
from gwas2stage.text.lines import TextFile, shown


def prediction_files(listing: Path) -> dict[str, Path]:
    """Each trait's file. REGENIE writes whole paths, so one that has moved is looked for beside the list."""
    files = {}
    for number, line in TextFile(listing).lines():
        if len(cells := line.split(maxsplit=1)) != 2:
            raise InputError(f"{listing}, line {number}: not a trait's name and the path of its .loco file")
        path = Path(cells[1].strip())
        files[cells[0]] = path if path.exists() else listing.parent / path.name
    return files


def _read(path: Path, ids: SampleIds) -> dict[str, Floats]:
    """By the chromosome left out, a prediction for each of `ids`, or NaN."""
    lines = TextFile(path).lines()
    first, *names = next(lines, (0, ""))[1].split() or [""]
    if first != "FID_IID":
        raise InputError(f"{path}, line 1: not one of REGENIE's .loco files, which start with FID_IID")
    places, predictions = match_samples(ids, unsexed(str(path), None, texts(names))), {}
    for number, line in lines:
        chromosome, *cells = line.replace("NA", "nan").split()
        try:
            values = np.array(cells, float).reshape(len(names))
        except ValueError:
            raise InputError(f"{path}, line {number}: not a chromosome and {len(names):,} numbers") from None
        predictions[chromosome] = np.where(
            (places >= 0) & np.isfinite(values[places]), values[places], np.nan
        )
    return predictions


def predicted_shifts(
    autosomal: Autosomal, listing: Path, relatives: Relatives
) -> tuple[dict[str, Shifts], dict[str, int]]:
    """Each trait's shifts, and the number of each chromosome among them."""
    files, shifts, genome = prediction_files(listing), {}, autosomal.source.genome
    names = [str(number) for number in range(1, genome.autosomes + 2)]  # REGENIE's last is X.
    for model in autosomal.models:
        trait = model.record.stratum.trait if model.record.stratum else model.trait
        if trait not in files:
            raise InputError(f"{listing} has no line for the trait {shown(trait)}")
        by_name = _read(files[trait], autosomal.cohort.ids.take(model.design.rows))
        if absent := [name for name in names if name not in by_name]:
            raise InputError(f"{files[trait]} has no line for chromosome {absent[0]}")
        predictions = np.transpose([by_name[name] for name in names])
        places = np.flatnonzero(~np.isnan(predictions).any(axis=1))
        if (lacking := len(predictions) - len(places)) > len(places):
            raise InputError(f"{files[trait]} lacks {lacking:,} of the trait's {len(predictions):,} samples")
        if lacking:
            log.warning(
                f"{files[trait]} has no prediction for {lacking:,} samples, who get no polygenic score"
            )
        outcome = outcome_of(autosomal, model, relatives)
        shifts[model.trait] = found = outcome.shifts(places, outcome.less(places, predictions[places]), False)
        pairs = len(outcome.relatives.pairs)
        model.record.polygenic = PolygenicRecord(
            "REGENIE's predictions", 0, None, found.gain, found.used, pairs
        )
    return shifts, {name: number for number, name in enumerate(names[:-1])}
