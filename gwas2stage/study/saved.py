"""The file that `fit` writes: a zip of `study.json` and NumPy arrays, with no pickle.

The JSON names each array's member, and lists the samples in the order of the covariates' rows.
Every later release must read every earlier FORMAT_VERSION.
"""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gwas2stage.arrays import Ints, texts
from gwas2stage.errors import InputError
from gwas2stage.files import replacing
from gwas2stage.genome import Genome
from gwas2stage.models.design import Covariates, Design
from gwas2stage.models.null import NullModel
from gwas2stage.models.polygenic.shifts import ShiftedFit
from gwas2stage.models.regression import Fit, MixedProjection, Precision
from gwas2stage.record import FitRecord, StudyRecord, TraitRecord
from gwas2stage.samples.ids import UNKNOWN_SEX, SampleIds
from gwas2stage.study.fitting import Study

FORMAT, FORMAT_VERSION = "gwas2stage null models", 2
_MANIFEST, _PRECISIONS = "study.json", "precisions/"
_OWNER_ONLY = 0o600


class _Packer:
    """Models as JSON that names their arrays. What they share is listed once."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self._names: dict[int, str] = {}
        self.covariates: list[Covariates] = []
        self.precisions: list[Precision] = []

    def array(self, values: NDArray[Any]) -> str:
        name = self._names.setdefault(id(values), f"arrays/{len(self.arrays)}")
        self.arrays[name] = values
        return name

    def fit(self, fit: Fit) -> dict[str, Any]:
        if isinstance(fit, ShiftedFit):
            own = {"shift": self.array(fit.shift), "slope": fit.slope, "outcome_squares": fit.outcome_squares}
            return self.fit(fit.base) | own
        mixed = None
        if fit.mixed:
            basis, record = self.array(fit.mixed.basis), fit.mixed.record.to_json()
            mixed = {"precision": len(self.precisions), "basis": basis, "record": record}
            self.precisions.append(fit.mixed.precision)
        return {
            "projected": self.array(fit.projected),
            "outcome_squares": fit.outcome_squares,
            "coefficients": self.array(fit.coefficients),
            "coefficient_covariance": self.array(fit.coefficient_covariance),
            "mixed": mixed,
        }

    def model(self, model: NullModel) -> dict[str, Any]:
        design = model.design
        if design.covariates not in self.covariates:
            self.covariates.append(design.covariates)
        return {
            "trait": model.trait,
            "covariates": self.covariates.index(design.covariates),
            "rows": self.array(design.rows),
            "columns": design.columns,
            "means": self.array(design.means),
            "transform": self.array(design.transform),
            "fits": {approach: self.fit(fit) for approach, fit in model.fits.items()},
            "record": model.record.to_json(),
        }


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # Its date is fixed, so that equal models give equal bytes.
    member.external_attr = _OWNER_ONLY << 16
    return member


def save_study(path: Path, study: Study, ids: SampleIds, origin: dict[str, Any], lines: list[str]) -> None:
    """`ids` are those of the genotypes. `origin` and the log's `lines` say how the models were made."""
    packer, samples = _Packer(), study.models[0].design.covariates.samples
    used, sex = ids.take(samples), study.sex[samples]
    models = list(dict.fromkeys(chain(study.models, *study.own_models.values())))
    places = {model: place for place, model in enumerate(models)}
    own = {name: [places[model] for model in listed] for name, listed in study.own_models.items()}
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "origin": origin,
        "log": lines,
        "record": study.record.to_json(),
        "family": None if used.family is None else used.family.to_pylist(),
        "individual": used.individual.to_pylist(),
        "sex": sex.tolist(),
        "sex_in_doubt": np.flatnonzero((sex == UNKNOWN_SEX) & (used.sex != UNKNOWN_SEX)).tolist(),
        "models": [packer.model(model) for model in models],
        "autosomes": [places[model] for model in study.models],
        "chromosome_x": own.pop("X", None),
        "other_chromosomes": own,
    }
    manifest["covariates"] = [
        {"names": item.names, "matrix": packer.array(item.matrix)} for item in packer.covariates
    ]
    if packer.precisions:
        from gwas2stage.models.mixed import pack_precisions

        packer.arrays |= {_PRECISIONS + key: item for key, item in pack_precisions(packer.precisions).items()}
    with replacing(path) as temporary:
        temporary.touch(_OWNER_ONLY)
        with zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr(_member(_MANIFEST), json.dumps(manifest))
            for name, values in packer.arrays.items():
                with archive.open(_member(f"{name}.npy"), "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, values, allow_pickle=False)


def _read_array(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as stream:
        values = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):  # The checksum is compared only at a member's end.
            raise zipfile.BadZipFile
    return values


def _fit(saved: dict[str, Any], arrays: Mapping[str, NDArray[Any]], precisions: list[Precision]) -> Fit:
    mixed = saved["mixed"]
    fit = Fit(
        projected=arrays[saved["projected"]],
        outcome_squares=saved["outcome_squares"],
        coefficients=arrays[saved["coefficients"]],
        coefficient_covariance=arrays[saved["coefficient_covariance"]],
        mixed=mixed
        and MixedProjection(
            precisions[mixed["precision"]], arrays[mixed["basis"]], FitRecord.from_json(mixed["record"])
        ),
    )
    return (
        ShiftedFit(fit, arrays[saved["shift"]], saved["slope"], fit.outcome_squares)
        if "shift" in saved
        else fit
    )


def _precisions(arrays: Mapping[str, NDArray[Any]]) -> list[Precision]:
    packed = {name.removeprefix(_PRECISIONS): arrays[name] for name in arrays if name.startswith(_PRECISIONS)}
    if not packed:
        return []
    from gwas2stage.models.mixed import unpack_precisions

    return unpack_precisions(packed)


class SavedStudy:
    """Opening one reads only its JSON."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._archive() as archive:
            self._manifest = manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != FORMAT:
                raise zipfile.BadZipFile
            if manifest["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a later gwas2stage: upgrade to read it")
            self.origin: dict[str, Any] = manifest["origin"]
            self.log: list[str] = manifest["log"]
            self.record = StudyRecord.from_json(manifest.pop("record"))
            self.genome = self.record.genome
            # Files of 0.2.0 have neither "other_chromosomes" nor "sex_in_doubt".
            own = {"X": manifest["chromosome_x"], **manifest.get("other_chromosomes", {})}
            self.own_models = {name: places for name, places in own.items() if places}
            self.sex_in_doubt: list[int] = manifest.get("sex_in_doubt", [])
            family, individual = manifest.pop("family"), texts(manifest.pop("individual"))
            self.ids = SampleIds(str(path), family and texts(family), individual, np.array(manifest["sex"]))

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        with self.path.open("rb") as stream:
            try:
                with zipfile.ZipFile(stream) as archive:
                    yield archive
            except (InputError, MemoryError):
                raise
            except Exception:  # Damage reaches zipfile, json and NumPy as errors of a dozen kinds.
                raise InputError(f"{self.path} is damaged, or is not a file that `fit` wrote") from None

    def load(self, samples: Ints, genome: Genome, sex: Ints) -> Study:
        """`samples` are the ascending positions of `ids` among the genotypes. `sex` covers all of those."""
        manifest, models, designs = self._manifest, [], dict[str, Design]()
        with self._archive() as archive:
            members = [name for name in archive.namelist() if name != _MANIFEST]
            arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in members}
            precisions = _precisions(arrays)
            covariates = [
                Covariates(samples, tuple(item["names"]), arrays[item["matrix"]])
                for item in manifest["covariates"]
            ]
            for saved in manifest["models"]:
                rows, means, transform = (arrays[saved[key]] for key in ("rows", "means", "transform"))
                design = Design(
                    covariates[saved["covariates"]], rows, tuple(saved["columns"]), means, transform
                )
                design = designs.setdefault(saved["transform"], design)  # The chromosomes' models share one.
                fits = {approach: _fit(fit, arrays, precisions) for approach, fit in saved["fits"].items()}
                models.append(NullModel(design, fits, saved["trait"], TraitRecord.from_json(saved["record"])))
        return Study(
            tuple(models[place] for place in manifest["autosomes"]),
            {name: tuple(models[place] for place in places) for name, places in self.own_models.items()},
            genome,
            sex,
            replace(self.record, genome=genome, saved_null_models=self.origin),
        )
