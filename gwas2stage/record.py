"""What run.json holds. All of it is summed or binned over people."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Self, get_args, get_origin, get_type_hints

from gwas2stage.approaches import GENOME_WIDE_P
from gwas2stage.genome import HUMAN, Genome

FORMAT_VERSION = 2
PROGRAM = "gwas2stage"


def _optional() -> Any:
    """A field that the JSON leaves out while it is None."""
    return field(default=None, metadata={"optional": True})


def _to_json(value: Any) -> Any:
    if is_dataclass(value):
        pairs = ((item, getattr(value, item.name)) for item in fields(value))
        return {item.name: _to_json(own) for item, own in pairs if own is not None or not item.metadata}
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    return list(map(_to_json, value)) if isinstance(value, list) else value


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """A function from JSON to a value of this type. It passes over keys that the type no longer has."""
    if isinstance(kind, type) and is_dataclass(kind):
        parts = {name: _reader(part) for name, part in get_type_hints(kind).items()}
        return lambda given: kind(
            **{name: read(given[name]) for name, read in parts.items() if name in given}
        )
    origin = get_origin(kind)
    if origin not in (UnionType, list, dict):
        return lambda given: given
    read = _reader(get_args(kind)[origin is dict])
    if origin is UnionType:
        return lambda given: None if given is None else read(given)
    if origin is list:
        return lambda given: list(map(read, given))
    return lambda given: {key: read(item) for key, item in given.items()}


class _Stored:
    def to_json(self) -> dict[str, Any]:
        return _to_json(self)

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        return _reader(cls)(given)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Estimate:
    """A fixed effect or a variance component. One on its boundary has no standard error."""

    term: str
    estimate: float
    standard_error: float | None


@dataclass(frozen=True, kw_only=True)
class FitRecord(_Stored):
    """One stage's regression. It has a residual variance or, if it is mixed, variance components."""

    beta_unit: str | None = _optional()
    ranked_first: bool | None = _optional()  # For RN-Aligned-Adj, as is the next.
    trait_units_per_beta: float | None = _optional()
    fixed_effects: list[Estimate] = field(default_factory=list)  # Empty if they would give a person's value.
    residual_variance: float | None = _optional()
    variance_components: list[Estimate] | None = _optional()
    converged: bool | None = _optional()
    iterations: int | None = _optional()
    on_boundary: bool | None = _optional()
    reml_log_likelihood: float | None = _optional()


@dataclass(frozen=True)
class Distribution:
    """The shape of some residuals."""

    sd: float
    skewness: float
    excess_kurtosis: float
    histogram: list[int]


@dataclass(frozen=True)
class Residuals:
    """The histograms have equal bins from -`bin_limit` to `bin_limit` SDs, and the outer two are open."""

    bin_limit: float
    largest_tie_share: float
    distinct_values: int
    raw: Distribution
    ranked: Distribution


@dataclass(frozen=True)
class Descriptives:
    """The trait as it was given. Its extremes are left out, since each is one person's value."""

    mean: float
    sd: float
    quartiles: list[float]


@dataclass(frozen=True)
class Stratum:
    """The samples with one level of a column, as a trait of their own."""

    trait: str
    column: str
    level: str


@dataclass(frozen=True)
class Position:
    """With --cis, a trait lies here. The chromosome has its canonical name, and both ends count from 1."""

    chromosome: str
    start: int
    end: int


@dataclass(frozen=True)
class StructureTest:
    """What some common variants say of relatedness or structure that the model leaves out."""

    variants: int
    mean_chi2: float | None
    inflation: float | None  # From structure alone. None if the tests are not inflated, or it cannot be told.


@dataclass(frozen=True)
class PolygenicRecord:
    """A trait's polygenic score, or its exact leave-one-chromosome-out model."""

    method: str
    variants: int
    heritability: float | None
    gain: float  # In effective sample size.
    used: bool
    related_pairs: int | None = None


@dataclass(kw_only=True)
class TraitRecord(_Stored):
    """One trait's null models."""

    n: int
    covariates: list[str]
    dropped_covariates: list[str]
    recommended: str | None  # None where structure that the model leaves out inflates every approach.
    reason: str  # Why RN-Resid-Adj may be inflated, if it may.
    descriptives: Descriptives | None = _optional()
    stratum: Stratum | None = _optional()
    position: Position | None = _optional()
    structure: StructureTest | None = _optional()
    polygenic: PolygenicRecord | None = _optional()
    residuals: Residuals
    stage_1: FitRecord
    approaches: dict[str, FitRecord]


@dataclass(frozen=True)
class SampleCount:
    """The samples of a file, or those that were dropped for a reason."""

    samples: int
    path: str | None = _optional()
    reason: str | None = _optional()


@dataclass(frozen=True)
class Accounting:
    """What became of every sample."""

    files: list[SampleCount]
    dropped: list[SampleCount]
    traits: dict[str, int]
    covariates: dict[str, str]  # How each was read.


@dataclass(kw_only=True)
class StudyRecord(_Stored):
    """What the null models are, and whom they were fitted on."""

    conventions: dict[str, Any]  # Settings, by the names that the report shows.
    genome: Genome = HUMAN
    samples: Accounting
    null_models: dict[str, TraitRecord]
    chromosome_x_null_models: dict[str, TraitRecord] = field(default_factory=dict)  # Those that differ.
    chromosome_y_null_models: dict[str, TraitRecord] = field(default_factory=dict)
    skipped_traits: dict[str, str] = field(default_factory=dict)  # With the cause.
    saved_null_models: dict[str, Any] | None = _optional()  # How `fit` made them.

    @property
    def groups(self) -> list[tuple[str, str]]:
        """The traits and their approaches, in the order of the results."""
        return [(trait, name) for trait, model in self.null_models.items() for name in model.approaches]

    @property
    def permutation_seed(self) -> int | None:
        return self.conventions["permutation_seed"]


@dataclass(frozen=True)
class Resources:
    """What a run took, over all its shards."""

    shards: int
    threads: int
    seconds: float
    peak_memory_bytes: int


@dataclass(frozen=True)
class JoinedRun:
    """This run of `scan` or `sets` is one of those that `merge` joined."""

    command: str
    inputs: list[dict[str, Any]]
    saved_null_models: dict[str, Any] | None
    traits: list[str]
    chromosomes: list[str]


@dataclass(kw_only=True)
class RunRecord(StudyRecord):
    """A run of `scan` or `sets`. The fields from `finished` on are filled in when it finishes."""

    program: str = PROGRAM
    format_version: int = FORMAT_VERSION
    command: str
    versions: dict[str, str]
    fingerprint: str
    inputs: list[dict[str, Any]]
    table: str
    windows: list[int | None] | None = _optional()  # For `sets`. None stands for the named sets.
    chromosomes: list[str] = field(default_factory=list)  # The canonical names of those that were read.
    joined: list[JoinedRun] | None = _optional()
    finished: str = ""
    warnings: dict[str, int] = field(default_factory=dict)
    resources: Resources = Resources(1, 0, 0.0, 0)
    parts: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # Beside the table, run.json and the three of every run.

    @property
    def max_p(self) -> float | None:
        return self.conventions.get("max_p")

    @property
    def hit_threshold(self) -> float:
        return self.conventions.get("hit_threshold", GENOME_WIDE_P)

    @property
    def cis_window(self) -> int | None:
        return self.conventions.get("cis_window")

    @property
    def genetic_model(self) -> str:
        return self.conventions.get("genetic_model", "additive")

    @property
    def interaction(self) -> str | None:
        return self.conventions.get("interaction")

    def to_text(self) -> str:
        """Return run.json. It has a line for each setting and each trait, so it stays small with many."""
        return _lines(self.to_json(), 2) + "\n"


def _lines(value: Any, depth: int, margin: str = "\n") -> str:
    """Return JSON with a line for each entry of the dictionaries down to this depth."""
    if not (depth and isinstance(value, dict) and value):
        return json.dumps(value)
    inner = margin + " "
    entries = (f"{inner}{json.dumps(key)}: {_lines(item, depth - 1, inner)}" for key, item in value.items())
    return "{" + ",".join(entries) + margin + "}"
