"""One locus: its signals, and each variant's statistics at each conditioning step, as rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gwas2stage.arrays import Floats, Ints, to_arrow
from gwas2stage.commands.loci.genotypes import TraitGenotypes, Variants
from gwas2stage.results.schema import numbers
from gwas2stage.results.tables.loci import STATISTICS, STEPS, VARIANT
from gwas2stage.stats.signals import Tests, credible_set, posteriors, select_signals


@dataclass(frozen=True)
class Locus:
    """These are a locus's rows, before it has a number or genes."""

    signals: list[dict[str, Any]]
    steps: pa.Table
    leads: pa.Table  # The signals' records.


def _statistics(tests: Tests, variant: int, prefix: str = "") -> dict[str, float]:
    return {prefix + name: float(getattr(tests, name)[variant]) for name in STATISTICS}


def _label(variant: dict[str, Any]) -> str:
    """A variant without an ID is named by its place and alleles."""
    parts = ("chromosome", "base_pair_location", "other_allele", "effect_allele")
    return variant["id"] if variant["id"] not in ("", ".") else ":".join(str(variant[part]) for part in parts)


def _step(stretch: Variants, signals: list[int], step: int, probabilities: list[Floats]) -> pa.Table:
    """The tests beside the first `step` signals, with the LD and the credible set of the next."""
    tests, variants = stretch.sums.given(signals[:step]), np.arange(len(stretch.locators))
    r2 = posterior = np.full(len(variants), np.nan)
    credible: Ints = variants[:0]
    if step < len(signals):
        r2, posterior = stretch.linkage(signals[step]).r2, probabilities[step]
        credible = credible_set(posterior)
    columns = {name: stretch.records[name] for name in VARIANT}
    columns |= {name: numbers(getattr(tests, name)) for name in STATISTICS}
    columns |= {
        "step": to_arrow(np.full(len(variants), step)),
        "minor_allele_count": numbers(stretch.minor_counts),
        "r2": numbers(r2),
        "posterior": numbers(posterior),
        "in_credible_set": to_arrow(np.isin(variants, credible)),
        "is_lead": to_arrow(np.isin(variants, signals[step : step + 1])),
    }
    return pa.table(columns).select(STEPS.names[2:])


def resolve(
    genotypes: TraitGenotypes, records: pa.Table, threshold: float, most_signals: int
) -> Locus | None:
    """Find the signals among a locus's variants. Rounding may leave a hit at the threshold with none."""
    stretch = Variants(genotypes, records)
    if not (signals := select_signals(stretch.sums, threshold, most_signals)):
        return None
    probabilities = [
        posteriors(tests, stretch.outcome_sd) for tests in stretch.sums.given_the_others(signals)
    ]
    exact, rows = genotypes.exact_sums(stretch.locators[signals]), []
    marginal, joint = exact.given([]), exact.given_the_others(range(len(signals)))
    for place, (signal, posterior) in enumerate(zip(signals, probabilities, strict=True)):
        credible = stretch.records.take(to_arrow(credible_set(posterior))).to_pylist()
        rows.append(
            {
                "signal": place + 1,
                "approach": genotypes.approach,
                **stretch.records.slice(signal, 1).select(list(VARIANT)).to_pylist()[0],
                "n": len(genotypes.model.design.rows),
                "effect_allele_frequency": float(stretch.frequencies[signal]),
                "minor_allele_count": float(stretch.minor_counts[signal]),
                **_statistics(marginal, place),
                **_statistics(joint[place], place, "conditional_"),
                "posterior": float(posterior[signal]),
                "credible_set_size": len(credible),
                "credible_set": ",".join(map(_label, credible)),
            }
        )
    steps = [_step(stretch, signals, step, probabilities) for step in range(len(signals) + 1)]
    return Locus(rows, pa.concat_tables(steps), stretch.records.take(signals))
